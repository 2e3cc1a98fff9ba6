#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void check_flags(int argc, char **argv, const char *usage) {
    for (int i = 1; i < argc; i += 2) {
        char word[64];
        snprintf(word, sizeof word, "%s ", argv[i]);
        if (strncmp(word, "--", 2) != 0 || !strstr(usage, word))
            die("usage: %s", usage);
    }
}

const char *text_flag(char **argv, const char *flag, const char *otherwise) {
    for (int i = 1; argv[i]; i++) {
        if (strcmp(argv[i], flag) != 0)
            continue;
        if (!argv[i + 1])
            die("%s needs a value", flag);
        return argv[i + 1];
    }
    return otherwise;
}

int number_flag(char **argv, const char *flag, int otherwise) {
    const char *text = text_flag(argv, flag, NULL);
    if (!text)
        return otherwise;
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > 1000000000)
        die("%s takes a positive number, not \"%s\"", flag, text);
    return (int)number;
}

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

void check(ingot_status status) {
    if (status != INGOT_OK)
        die("%s", ingot_error_message());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        die("out of memory");
    return memory;
}

ingot_params *open_store(char **argv) {
    ingot_device *device;
    ingot_params *params;
    check(ingot_device_open(&(ingot_device_desc){.name = text_flag(argv, "--device", NULL)},
                            &device));
    check(ingot_params_new(device, NULL, &params));
    fprintf(stderr, "on %s\n", ingot_device_get_info(device)->name);
    ingot_device_close(device); // the store holds it now
    return params;
}

double seconds_now(void) {
#ifndef TIME_UTC // MinGW, whose clock() tells the time that has passed
    return (double)clock() / CLOCKS_PER_SEC;
#else
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
#endif
}

uint32_t random_below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((state >> 32) * bound >> 32);
}
