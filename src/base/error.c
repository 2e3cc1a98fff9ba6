#include "base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char message[IG_MESSAGE_SIZE];
static ingot_log_fn log_function;
static void *log_user;

const char *ingot_version(void) {
    return INGOT_VERSION;
}

const char *ingot_error_message(void) {
    return message;
}

void ig_error_set_list(const char *format, va_list arguments) {
    char text[IG_MESSAGE_SIZE]; // an argument may be the old message
    vsnprintf(text, sizeof text, format, arguments);
    memcpy(message, text, strlen(text) + 1);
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
    ig_error_set("%s: %s", context, message);
}

void ingot_log_set(ingot_log_fn log, void *user) {
    log_function = log;
    log_user = user;
}

void ig_log(ingot_log_level level, const char *format, ...) {
    if (!log_function)
        return;
    char text[IG_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_function(log_user, level, text);
}
