// Failing with a message, and logging.
#ifndef IG_BASE_ERROR_H
#define IG_BASE_ERROR_H

#include "ingot/core.h"

#include <stdarg.h>

#if defined(__MINGW32__) && !defined(__clang__) // where `printf` means a Windows one without %zu
#define IG_PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#elif defined(__GNUC__)
#define IG_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define IG_PRINTF(string, first)
#endif

enum { IG_MESSAGE_SIZE = 1024 };

void ig_error_set(const char *format, ...) IG_PRINTF(1, 2);
void ig_error_set_list(const char *format, va_list arguments) IG_PRINTF(1, 0);
void ig_error_prefix(const char *format, ...) IG_PRINTF(1, 2);

// Sets this thread's message and gives `status`. A message starts in lower case, has no final
// stop, and says what is wrong, where, and what to do about it. These are macros so that static
// analysis sees the status.
#define ig_fail(status, ...) (ig_error_set(__VA_ARGS__), (ingot_status)(status))
// Puts "context: " before the message of a failure on its way up, and gives `status`.
#define ig_fail_in(status, ...) (ig_error_prefix(__VA_ARGS__), (ingot_status)(status))
#define ig_fail_memory() ig_fail(INGOT_ERROR_MEMORY, "out of host memory")

// Returns from the calling function if `call` fails.
#define IG_TRY(call)                                                                               \
    do {                                                                                           \
        ingot_status tried_ = (call);                                                              \
        if (tried_ != INGOT_OK)                                                                    \
            return tried_;                                                                         \
    } while (0)

// Refuses a desc, which may be NULL, whose `reserved` words are not zero.
#define IG_CHECK_RESERVED(type, desc)                                                              \
    ig_check_reserved(desc, offsetof(type, reserved), sizeof(desc)->reserved, #type)
ingot_status ig_check_reserved(const void *desc, size_t offset, size_t bytes, const char *name);

void ig_log(ingot_log_level level, const char *format, ...) IG_PRINTF(2, 3);

typedef struct ig_logger {
    ingot_log_fn log;
    void *user;
} ig_logger;

// No part of the API. They are exported so that both shared libraries use one message and one log.
INGOT_API char *ingot_private_message(void);
INGOT_API const ig_logger *ingot_private_logger(void);

#endif
