// What every test starts with: cmocka, and assertions about statuses and numbers.
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ingot/core.h"

// Fails the test. Unlike cmocka's own fail(), static analysis knows that it does not return.
_Noreturn void check_failed(const char *file, int line, const char *format, ...);

#define require(condition, ...)                                                                    \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, __VA_ARGS__))

#define assert_ok(call) require((call) == INGOT_OK, "%s: %s", #call, ingot_error_message())

// The call fails with `status`, and its message holds `words`: so the right rule refused it.
#define assert_refused(call, status, words) check_refused(call, status, words, __FILE__, __LINE__)
void check_refused(ingot_status got, ingot_status status, const char *words, const char *file,
                   int line);

// Each |got - want| is at most `tolerance` times the largest |want|. NaN never passes.
#define assert_close(what, got, want, count, tolerance)                                            \
    check_close(what, got, want, count, tolerance, __FILE__, __LINE__)
void check_close(const char *what, const float *got, const double *want, size_t count,
                 double tolerance, const char *file, int line);

#endif
