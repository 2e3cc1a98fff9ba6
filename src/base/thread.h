// Threads and locks, so that nothing outside this folder names the system's own.
#ifndef IG_BASE_THREAD_H
#define IG_BASE_THREAD_H

#include "ingot/core.h"

#ifdef _WIN32
// An SRWLOCK and a CONDITION_VARIABLE, spelt out to keep windows.h and its macros from other files.
typedef struct ig_mutex {
    void *state;
} ig_mutex;
typedef struct ig_condition {
    void *state;
} ig_condition;
typedef uintptr_t ig_thread;
// clang-format off
#define IG_MUTEX_INIT {NULL}
// clang-format on
#else
#include <pthread.h>
typedef pthread_mutex_t ig_mutex;
typedef pthread_cond_t ig_condition;
typedef pthread_t ig_thread;
#define IG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#endif

void ig_mutex_init(ig_mutex *mutex);
void ig_mutex_destroy(ig_mutex *mutex);
void ig_lock(ig_mutex *mutex);
void ig_unlock(ig_mutex *mutex);

void ig_condition_init(ig_condition *condition);
void ig_condition_destroy(ig_condition *condition);
// Either wait may end early, so call it in a loop.
void ig_condition_wait(ig_condition *condition, ig_mutex *mutex);
void ig_condition_wait_for(ig_condition *condition, ig_mutex *mutex, double seconds);
void ig_condition_wake_all(ig_condition *condition);

// Every thread's, as on Linux with glibc. Other systems' defaults go down to 128 KiB.
enum { IG_STACK_BYTES = 8 << 20 };

ingot_status ig_thread_start(ig_thread *thread, void *(*run)(void *), void *context);
void ig_thread_join(ig_thread thread);
void ig_thread_yield(void);

#endif
