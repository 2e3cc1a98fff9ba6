#include "support/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void check_failed(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void check_refused(ingot_status got, ingot_status status, const char *words, const char *file,
                   int line) {
    if (got != status || !strstr(ingot_error_message(), words))
        check_failed(file, line, "wanted status %d with \"%s\", got %d with \"%s\"", status, words,
                     got, got ? ingot_error_message() : "");
}

void check_close(const char *what, const float *got, const double *want, size_t count,
                 double tolerance, const char *file, int line) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(want[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabs(got[i] - want[i]) <= tolerance * largest))
            check_failed(file, line, "%s: element %zu of %zu is %.9g, not %.9g within %.3g", what,
                         i, count, got[i], want[i], tolerance * largest);
}
