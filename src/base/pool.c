#include "base/pool.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

// Loops follow each other within microseconds, so a waiting thread spins before it sleeps. It does
// not yield: on a busy machine that gives its core away for milliseconds.
static const double SPIN_SECONDS = 100e-6;

typedef struct worker {
    ig_pool *pool;
    ig_thread thread;
    int number;
} worker;

// Where threads sleep until something has happened.
typedef struct event {
    ig_condition condition;
    atomic_int sleepers;
} event;

struct ig_pool {
    ig_task task;
    void *context;
    size_t count;
    atomic_size_t next;
    char apart[64];     // so that spinning on the next two does not slow the taking of indices
    atomic_uint loop;   // odd while a loop is open; workers that come late find it closed
    atomic_int helping; // workers that may be reading the fields above
    atomic_bool stopping;
    double spin_seconds;
    ig_mutex lock;
    event news, all_left;
    int threads;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__) && defined(__GNUC__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) && defined(__GNUC__)
    __asm__ volatile("yield");
#endif
}

// Whoever makes `happened` true must then call announce.
static void await(ig_pool *pool, event *awaited, bool (*happened)(const ig_pool *, unsigned),
                  unsigned seen) {
    if (happened(pool, seen))
        return;
    for (double until = ig_seconds() + pool->spin_seconds; ig_seconds() < until; relax())
        if (happened(pool, seen))
            return;
    ig_lock(&pool->lock);
    awaited->sleepers++;
    while (!happened(pool, seen))
        ig_condition_wait(&awaited->condition, &pool->lock);
    awaited->sleepers--;
    ig_unlock(&pool->lock);
}

static void announce(ig_pool *pool, event *happened) {
    if (!happened->sleepers)
        return;
    ig_lock(&pool->lock); // waits for a thread that is on its way to sleep
    ig_unlock(&pool->lock);
    ig_condition_wake_all(&happened->condition);
}

static bool has_news(const ig_pool *pool, unsigned seen) {
    unsigned loop = pool->loop;
    return (loop != seen && loop % 2) || pool->stopping;
}

static bool have_all_left(const ig_pool *pool, unsigned unused) {
    (void)unused;
    return pool->helping == 0;
}

static void take_indices(ig_pool *pool, int thread) {
    for (size_t index = pool->next++; index < pool->count; index = pool->next++)
        pool->task(pool->context, index, thread);
}

static void *work(void *context) {
    worker *self = context;
    ig_pool *pool = self->pool;
    while (!pool->stopping) {
        pool->helping++;
        unsigned seen = pool->loop;
        if (seen % 2)
            take_indices(pool, self->number);
        if (--pool->helping == 0)
            announce(pool, &pool->all_left);
        await(pool, &pool->news, has_news, seen);
    }
    return NULL;
}

ingot_status ig_pool_new(int threads, ig_pool **pool) {
    *pool = NULL;
    int cores = ig_core_count();
    threads = threads > 0 ? threads : cores;
    ig_pool *made = ig_allocate(1, sizeof *made + (size_t)threads * sizeof(worker));
    if (!made)
        return INGOT_ERROR_MEMORY;
    made->spin_seconds = threads <= cores ? SPIN_SECONDS : 0; // or it would hold up another
    ig_mutex_init(&made->lock);
    ig_condition_init(&made->news.condition);
    ig_condition_init(&made->all_left.condition);
    for (made->threads = 1; made->threads < threads; made->threads++) {
        worker *next = &made->workers[made->threads];
        *next = (worker){.pool = made, .number = made->threads};
        ingot_status status = ig_thread_start(&next->thread, work, next);
        if (status != INGOT_OK) {
            ig_pool_free(made);
            return status;
        }
    }
    *pool = made;
    return INGOT_OK;
}

void ig_pool_free(ig_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    announce(pool, &pool->news);
    for (int i = 1; i < pool->threads; i++)
        ig_thread_join(pool->workers[i].thread);
    ig_condition_destroy(&pool->all_left.condition);
    ig_condition_destroy(&pool->news.condition);
    ig_mutex_destroy(&pool->lock);
    free(pool);
}

int ig_pool_threads(const ig_pool *pool) {
    return pool->threads;
}

void ig_pool_run(ig_pool *pool, size_t count, ig_task task, void *context) {
    if (count <= 1 || pool->threads == 1) {
        for (size_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    pool->next = 0;
    pool->loop++;
    announce(pool, &pool->news);
    take_indices(pool, 0);
    pool->loop++;
    await(pool, &pool->all_left, have_all_left, 0);
}
