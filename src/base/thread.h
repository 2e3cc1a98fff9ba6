// Threads and locks, so that nothing outside this folder names the system's own.
#ifndef IG_BASE_THREAD_H
#define IG_BASE_THREAD_H

#include "ingot/core.h"

#include <pthread.h>

typedef pthread_mutex_t ig_mutex;
#define IG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

void ig_mutex_init(ig_mutex *mutex);
void ig_mutex_destroy(ig_mutex *mutex);
void ig_lock(ig_mutex *mutex);
void ig_unlock(ig_mutex *mutex);

typedef pthread_cond_t ig_condition;

void ig_condition_init(ig_condition *condition);
void ig_condition_destroy(ig_condition *condition);
// Either wait may end early, so call it in a loop.
void ig_condition_wait(ig_condition *condition, ig_mutex *mutex);
void ig_condition_wait_for(ig_condition *condition, ig_mutex *mutex, double seconds);
void ig_condition_wake_all(ig_condition *condition);

typedef pthread_t ig_thread;

ingot_status ig_thread_start(ig_thread *thread, void *(*run)(void *), void *context);
void ig_thread_join(ig_thread thread);
void ig_thread_yield(void);

#endif
