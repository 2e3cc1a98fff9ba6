// A child process that this one talks to through its standard input and output. It is started
// without a shell, shares this one's standard error, and does not get the terminal's Ctrl-C.
#ifndef IG_BASE_PROCESS_H
#define IG_BASE_PROCESS_H

#include "ingot/core.h"

typedef struct ig_process ig_process;

// `words` are the program, which is looked for in PATH, and its arguments. They end in NULL.
ingot_status ig_process_start(const char *const *words, ig_process **process);

typedef struct ig_exchange {
    const char *input; // with `input_bytes`, moves past what is written
    size_t input_bytes;
    char output[4096];
    size_t output_bytes; // that were read
    bool closed;         // the child has closed its output, as it does when it ends
} ig_exchange;

// Waits up to `seconds` until some bytes can move either way, and moves them. It may return early
// with none. Doing both at once keeps either process from blocking on a full pipe.
ingot_status ig_process_exchange(ig_process *process, double seconds, ig_exchange *exchange);

// Closes the child's input, kills it unless it ends within `seconds`, and frees `process`, which
// may be NULL. Gives its exit status, or 128 plus the signal that ended it, or -1 if it had to be
// killed.
int ig_process_end(ig_process *process, double seconds);

#endif
