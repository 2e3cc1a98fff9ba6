#include "base/thread.h"

#include "base/memory.h"
#include "base/windows/win32.h"

#include <process.h>
#include <stdlib.h>

_Static_assert(sizeof(ig_mutex) == sizeof(SRWLOCK) &&
                   sizeof(ig_condition) == sizeof(CONDITION_VARIABLE),
               "thread.h's types must have room for the system's");

void ig_mutex_init(ig_mutex *mutex) {
    InitializeSRWLock((SRWLOCK *)mutex);
}

void ig_mutex_destroy(ig_mutex *mutex) {
    (void)mutex;
}

void ig_lock(ig_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void ig_unlock(ig_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void ig_condition_init(ig_condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}

void ig_condition_destroy(ig_condition *condition) {
    (void)condition;
}

void ig_condition_wait(ig_condition *condition, ig_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void ig_condition_wait_for(ig_condition *condition, ig_mutex *mutex, double seconds) {
    // Rounded up, or a caller would spin through the last millisecond.
    DWORD milliseconds = seconds > 0 ? (DWORD)((seconds < 3600 ? seconds : 3600) * 1e3) + 1 : 0;
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, milliseconds, 0);
}

void ig_condition_wake_all(ig_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

typedef struct errand {
    void *(*run)(void *);
    void *context;
} errand;

static unsigned __stdcall run_errand(void *given) {
    errand own = *(errand *)given;
    free(given);
    own.run(own.context);
    return 0;
}

ingot_status ig_thread_start(ig_thread *thread, void *(*run)(void *), void *context) {
    errand *given = ig_duplicate(&(errand){run, context}, sizeof(errand));
    if (!given)
        return INGOT_ERROR_MEMORY;
    *thread = _beginthreadex(NULL, IG_STACK_BYTES, run_errand, given,
                             STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (*thread)
        return INGOT_OK;
    ig_error_set("cannot start a thread: %s; ask for fewer threads", strerror(errno));
    free(given);
    return INGOT_ERROR_MEMORY;
}

void ig_thread_join(ig_thread thread) {
    WaitForSingleObject((HANDLE)thread, INFINITE);
    CloseHandle((HANDLE)thread);
}

void ig_thread_yield(void) {
    SwitchToThread();
}
