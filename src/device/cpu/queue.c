#include "device/cpu/queue.h"

#include "base/memory.h"
#include "base/pages.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    COMMANDS = 1024,
    STAGING_BYTES = 8 << 20,
    LARGEST_STAGED = STAGING_BYTES / 4,
    COPY_PIECE = 2 << 20,
};

typedef struct command {
    const ig_cpu_program *program; // or else it is a copy
    char *to;
    const char *from;
    size_t bytes;
    uint64_t staged_before; // ig_cpu_queue.staged, before this command's own bytes
} command;

struct ig_cpu_queue {
    const ig_cpu_workers *workers;
    bool threaded;
    ig_thread thread;

    // The command with ticket t + 1 is commands[t % COMMANDS].
    command commands[COMMANDS];
    _Atomic ig_ticket queued, finished;
    // A ring that holds the data of writes until their turn. `staged` counts the bytes ever used.
    char *staging;
    uint64_t staged;

    ig_mutex lock;
    ig_condition work_came, ticket_reached;
    ig_ticket awaited; // the first that a thread sleeps until; 0 if none does
    bool stopping;
};

static void copy_piece(void *context, size_t piece, int thread) {
    (void)thread;
    const command *copy = context;
    size_t start = piece * COPY_PIECE;
    memcpy(copy->to + start, copy->from + start, IG_MIN(copy->bytes - start, (size_t)COPY_PIECE));
}

static void carry_out(const ig_cpu_queue *queue, command *next) {
    if (next->program)
        ig_cpu_program_run(next->program, queue->workers);
    else
        ig_pool_run(queue->workers->pool, ig_divide_up(next->bytes, COPY_PIECE), copy_piece, next);
}

static bool is_idle(const ig_cpu_queue *queue) {
    return queue->finished == queue->queued;
}

// False once the queue is being freed.
static bool await_work(ig_cpu_queue *queue) {
    ig_lock(&queue->lock);
    while (is_idle(queue) && !queue->stopping)
        ig_condition_wait(&queue->work_came, &queue->lock);
    ig_unlock(&queue->lock);
    return !is_idle(queue);
}

static void *serve(void *context) {
    ig_cpu_queue *queue = context;
    while (await_work(queue)) {
        carry_out(queue, &queue->commands[queue->finished % COMMANDS]);
        ig_lock(&queue->lock);
        bool reached = ++queue->finished == queue->awaited;
        queue->awaited = reached ? 0 : queue->awaited;
        ig_unlock(&queue->lock);
        if (reached)
            ig_condition_wake_all(&queue->ticket_reached);
    }
    return NULL;
}

ingot_status ig_cpu_queue_new(const ig_cpu_workers *workers, ig_cpu_queue **queue) {
    ig_cpu_queue *made = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    made->workers = workers;
    ig_mutex_init(&made->lock);
    ig_condition_init(&made->work_came);
    ig_condition_init(&made->ticket_reached);
    if (ig_pool_threads(workers->pool) > 1) {
        made->staging = ig_pages_new(STAGING_BYTES);
        ingot_status status =
            made->staging ? ig_thread_start(&made->thread, serve, made) : INGOT_ERROR_MEMORY;
        if (status != INGOT_OK) {
            ig_cpu_queue_free(made);
            return status;
        }
        made->threaded = true;
    }
    *queue = made;
    return INGOT_OK;
}

void ig_cpu_queue_free(ig_cpu_queue *queue) {
    if (!queue)
        return;
    if (queue->threaded) {
        ig_lock(&queue->lock);
        queue->stopping = true;
        ig_unlock(&queue->lock);
        ig_condition_wake_all(&queue->work_came);
        ig_thread_join(queue->thread);
    }
    ig_condition_destroy(&queue->ticket_reached);
    ig_condition_destroy(&queue->work_came);
    ig_mutex_destroy(&queue->lock);
    ig_pages_free(queue->staging, STAGING_BYTES);
    free(queue);
}

ig_ticket ig_cpu_queue_mark(const ig_cpu_queue *queue) {
    return queue->queued;
}

bool ig_cpu_queue_wait(ig_cpu_queue *queue, ig_ticket ticket, double seconds) {
    if (queue->finished >= ticket)
        return true;
    double start = ig_seconds();
    ig_lock(&queue->lock);
    while (queue->finished < ticket) {
        queue->awaited = queue->awaited ? IG_MIN(queue->awaited, ticket) : ticket;
        double left = start + seconds - ig_seconds();
        if (!(left > 0))
            break;
        ig_condition_wait_for(&queue->ticket_reached, &queue->lock, left);
    }
    ig_unlock(&queue->lock);
    return queue->finished >= ticket;
}

void ig_cpu_queue_drain(ig_cpu_queue *queue) {
    ig_cpu_queue_wait(queue, queue->queued, INFINITY);
}

static void enqueue(ig_cpu_queue *queue, command next) {
    if (queue->queued >= COMMANDS)
        ig_cpu_queue_wait(queue, queue->queued - COMMANDS + 1, INFINITY);
    next.staged_before = queue->staged;
    queue->commands[queue->queued % COMMANDS] = next;
    ig_lock(&queue->lock);
    queue->queued++;
    ig_unlock(&queue->lock);
    ig_condition_wake_all(&queue->work_came);
}

// Where `bytes` fit in the staging ring in one piece, once earlier commands have left that place.
static uint64_t await_staging(ig_cpu_queue *queue, size_t bytes) {
    uint64_t start = queue->staged;
    if (start % STAGING_BYTES + bytes > STAGING_BYTES)
        start = ig_round_up(start, STAGING_BYTES);
    for (ig_ticket oldest = queue->finished; oldest < queue->queued; oldest++) {
        if (start + bytes - queue->commands[oldest % COMMANDS].staged_before <= STAGING_BYTES)
            break;
        ig_cpu_queue_wait(queue, oldest + 1, INFINITY);
    }
    return start;
}

void ig_cpu_queue_write(ig_cpu_queue *queue, void *to, const void *from, size_t bytes) {
    command copy = {.to = to, .from = from, .bytes = bytes};
    if (is_idle(queue) || bytes > LARGEST_STAGED) {
        ig_cpu_queue_drain(queue);
        // The ring starts over, so that small writes keep to its first pages.
        queue->staged = ig_round_up(queue->staged, STAGING_BYTES);
        carry_out(queue, &copy);
        return;
    }
    uint64_t start = await_staging(queue, bytes);
    copy.from = memcpy(queue->staging + start % STAGING_BYTES, from, bytes);
    enqueue(queue, copy);
    queue->staged = start + bytes;
}

void ig_cpu_queue_read(ig_cpu_queue *queue, void *to, const void *from, size_t bytes) {
    command copy = {.to = to, .from = from, .bytes = bytes};
    if (is_idle(queue))
        carry_out(queue, &copy);
    else
        enqueue(queue, copy);
}

void ig_cpu_queue_run(ig_cpu_queue *queue, const ig_cpu_program *program) {
    command run = {.program = program};
    if (queue->threaded)
        enqueue(queue, run);
    else
        carry_out(queue, &run);
}
