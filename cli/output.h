// Results, messages and failures. Text from files and models goes out through here, so that its
// control characters are shown and not obeyed.
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "ingot/core.h"

#include <jansson.h>
#include <stdio.h>

#if defined(__MINGW32__) && !defined(__clang__) // where `printf` means a Windows one without %zu
#define PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#elif defined(__GNUC__)
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define PRINTF(string, first)
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The exit status. Whoever gives one of the last two has said why.
typedef enum outcome {
    SUCCESS = 0,
    FAILURE = 1,
    MISUSE = 2, // a wrong command line
} outcome;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        outcome tried_ = (call);                                                                   \
        if (tried_ != SUCCESS)                                                                     \
            return tried_;                                                                         \
    } while (0)

// Keeps line feeds and tabs; spells out other control characters, and bytes that are not UTF-8.
void write_text(FILE *stream, const char *text, size_t bytes);
// A line on standard output.
void print(const char *format, ...) PRINTF(1, 2);
// A line on standard error, above any progress bar.
void note(const char *format, ...) PRINTF(1, 2);
void complain(const char *format, ...) PRINTF(1, 2);
// A labelled text on standard error, with its later lines indented to the first. With `only_end`, a
// long one loses its start. One that is `cut` ends in dots.
void show_passage(const char *label, const char *text, bool only_end, bool cut);
// For a rank that leaves the reporting to another: writes nothing more, and keeps its complaint.
void hold_output(void);
bool output_is_held(void);
void release_complaint(int rank);
// Shows the library's messages from now on.
void show_log(bool verbose);

// The library's messages name the fields of its descs, in backticks. The user knows them as flags.

typedef struct spelled {
    char text[4096];
} spelled;

// `message` with each field that has a flag spelled as that flag.
spelled with_flags(const char *message);

#define fail(...) (complain(__VA_ARGS__), FAILURE)
#define misuse(...) (complain(__VA_ARGS__), MISUSE)

static inline outcome check(ingot_status status) {
    return status == INGOT_OK ? SUCCESS : fail("%s", with_flags(ingot_error_message()).text);
}

// Prints `value` and frees it. NULL, from a json_pack that failed, is a failure.
outcome print_json(json_t *value);
// null if `value` is not finite, which JSON cannot say.
json_t *json_finite(double value);

typedef struct shell_word {
    char text[2 * FILENAME_MAX];
} shell_word;

// `text` for a command that the user is to copy, in quotes if a shell needs them.
shell_word quoted(const char *text);

// Returned by value, so that `bytes_text(size).text` can be an argument.
typedef struct phrase {
    char text[64];
} phrase;

phrase phrase_of(const char *format, ...) PRINTF(1, 2);
phrase bytes_text(uint64_t bytes);                 // "1.25 GiB"
phrase number_text(uint64_t number);               // "12,345"
phrase counted(uint64_t number, const char *noun); // "1 step", "1,200 steps"
phrase duration_text(double seconds);              // "8.2 s", "3 min 05 s", "2 h 10 min"

#endif
