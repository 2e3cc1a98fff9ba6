#include "base/pool.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

// Loops follow each other within microseconds, so a worker looks for the next before it sleeps.
static const double SPIN_SECONDS = 200e-6;

typedef struct worker {
    ig_pool *pool;
    ig_thread thread;
    int number;
} worker;

struct ig_pool {
    ig_task task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_uint loop;   // odd while a loop is open; workers that come late find it closed
    atomic_int helping; // workers that may be reading the fields above
    atomic_int sleeping;
    atomic_bool stopping;
    ig_mutex lock;
    ig_condition wake;
    int threads;
    worker workers[];
};

static void take_indices(ig_pool *pool, int thread) {
    for (size_t index = pool->next++; index < pool->count; index = pool->next++)
        pool->task(pool->context, index, thread);
}

static bool has_news(ig_pool *pool, unsigned seen) {
    return pool->loop != seen || pool->stopping;
}

static void await_news(ig_pool *pool, unsigned seen) {
    double until = ig_seconds() + SPIN_SECONDS;
    while (!has_news(pool, seen) && ig_seconds() < until)
        ig_thread_yield();
    if (has_news(pool, seen))
        return;
    ig_lock(&pool->lock);
    pool->sleeping++;
    while (!has_news(pool, seen))
        ig_condition_wait(&pool->wake, &pool->lock);
    pool->sleeping--;
    ig_unlock(&pool->lock);
}

static void *work(void *context) {
    worker *self = context;
    ig_pool *pool = self->pool;
    while (!pool->stopping) {
        pool->helping++;
        unsigned seen = pool->loop;
        if (seen % 2)
            take_indices(pool, self->number);
        pool->helping--;
        await_news(pool, seen);
    }
    return NULL;
}

static void wake_workers(ig_pool *pool) {
    ig_lock(&pool->lock);
    ig_condition_wake_all(&pool->wake);
    ig_unlock(&pool->lock);
}

ingot_status ig_pool_new(int threads, ig_pool **made) {
    *made = NULL;
    threads = threads > 0 ? threads : ig_core_count();
    ig_pool *pool = ig_allocate(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool)
        return INGOT_ERROR_MEMORY;
    ig_mutex_init(&pool->lock);
    ig_condition_init(&pool->wake);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        worker *next = &pool->workers[pool->threads];
        *next = (worker){.pool = pool, .number = pool->threads};
        ingot_status status = ig_thread_start(&next->thread, work, next);
        if (status != INGOT_OK) {
            ig_pool_free(pool);
            return status;
        }
    }
    *made = pool;
    return INGOT_OK;
}

void ig_pool_free(ig_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    wake_workers(pool);
    for (int i = 1; i < pool->threads; i++)
        ig_thread_join(pool->workers[i].thread);
    ig_condition_destroy(&pool->wake);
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
    if (pool->sleeping)
        wake_workers(pool);
    take_indices(pool, 0);
    pool->loop++;
    while (pool->helping)
        ig_thread_yield();
}
