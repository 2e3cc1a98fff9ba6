#include "base/error.h"

#include <stdio.h>
#include <string.h>

void ig_error_set_list(const char *format, va_list arguments) {
    char text[IG_MESSAGE_SIZE]; // an argument may be the old message
    vsnprintf(text, sizeof text, format, arguments);
    memcpy(ingot_private_message(), text, strlen(text) + 1);
}

void ig_error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ig_error_set_list(format, arguments);
    va_end(arguments);
}

void ig_error_prefix(const char *format, ...) {
    char context[IG_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    ig_error_set("%s: %s", context, ingot_error_message());
}

void ig_log(ingot_log_level level, const char *format, ...) {
    const ig_logger *logger = ingot_private_logger();
    if (!logger->log)
        return;
    char text[IG_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    logger->log(logger->user, level, text);
}

ingot_status ig_check_reserved(const void *desc, size_t offset, size_t bytes, const char *name) {
    for (size_t i = 0; desc && i < bytes; i++)
        if (((const char *)desc)[offset + i])
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "an %s sets a field that Ingot " INGOT_VERSION " does not have; start "
                           "it from zeros, or use the release that the program was built with",
                           name);
    return INGOT_OK;
}
