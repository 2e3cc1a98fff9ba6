// The few POSIX calls that tests use and MinGW lacks. On Windows the build puts this before each
// test's source.
#ifndef TESTS_SUPPORT_MINGW_H
#define TESTS_SUPPORT_MINGW_H

#include <direct.h>
#include <io.h>
#include <stdlib.h>

static inline int setenv(const char *name, const char *value, int overwrite) {
    return overwrite || !getenv(name) ? _putenv_s(name, value) : 0;
}

static inline int unsetenv(const char *name) {
    return _putenv_s(name, "");
}

static inline char *mkdtemp(char *pattern) {
    return _mktemp(pattern) && _mkdir(pattern) == 0 ? pattern : NULL;
}

#endif
