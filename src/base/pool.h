// A pool of threads that share out the indices of a loop.
#ifndef IG_BASE_POOL_H
#define IG_BASE_POOL_H

#include "ingot/core.h"

typedef struct ig_pool ig_pool;

// `threads` counts the caller of ig_pool_run, so 1 starts none; 0 is one a core.
ingot_status ig_pool_new(int threads, ig_pool **pool);
void ig_pool_free(ig_pool *pool);
int ig_pool_threads(const ig_pool *pool);

// `thread` is below ig_pool_threads, and no two calls run at once with the same one.
typedef void (*ig_task)(void *context, size_t index, int thread);

// Calls `task` for every index below `count`, in any order, and returns when all have ended.
// One thread at a time may call it, and not from a task.
void ig_pool_run(ig_pool *pool, size_t count, ig_task task, void *context);

#endif
