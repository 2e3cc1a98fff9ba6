#include "base/thread.h"

#include "base/error.h"

#include <sched.h>
#include <string.h>
#include <time.h>

void ig_mutex_init(ig_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void ig_mutex_destroy(ig_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}

void ig_lock(ig_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void ig_unlock(ig_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void ig_condition_init(ig_condition *condition) {
    pthread_cond_init(condition, NULL);
}

void ig_condition_destroy(ig_condition *condition) {
    pthread_cond_destroy(condition);
}

void ig_condition_wait(ig_condition *condition, ig_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}

void ig_condition_wait_for(ig_condition *condition, ig_mutex *mutex, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + (int64_t)((seconds < 3600 ? seconds : 3600) * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(condition, mutex, &until);
}

void ig_condition_wake_all(ig_condition *condition) {
    pthread_cond_broadcast(condition);
}

ingot_status ig_thread_start(ig_thread *thread, void *(*run)(void *), void *context) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (!error) {
        pthread_attr_setstacksize(&attributes, IG_STACK_BYTES);
        error = pthread_create(thread, &attributes, run, context);
        pthread_attr_destroy(&attributes);
    }
    if (error)
        return ig_fail(INGOT_ERROR_MEMORY, "cannot start a thread: %s; ask for fewer threads",
                       strerror(error));
    return INGOT_OK;
}

void ig_thread_join(ig_thread thread) {
    pthread_join(thread, NULL);
}

void ig_thread_yield(void) {
    sched_yield();
}
