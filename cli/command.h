// What a command is, and how its line is read.
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "session.h"

typedef struct command {
    const char *name;
    unsigned bit;        // in the table of flags
    const char *operand; // what the help calls the word that it needs besides flags; usually NULL
    const char *summary;
    const char *details; // optional
    const char *example; // what follows its name
    outcome (*run)(session *);
    const char *(*choice)(size_t index); // of the operand, for completion; NULL past the last
} command;

extern const command bench_command, chat_command, demo_command, devices_command, embed_command,
    eval_command, export_command, generate_command, plan_command, predict_command, tokenize_command,
    train_command;

#define EACH_FLAG(row, command)                                                                    \
    for (const flag *(row) = flags; (row) < flags + flag_count; (row)++)                           \
        if ((row)->commands & (command)->bit)

// Reads the words after the command's name. With --help among them, nothing else is checked.
outcome parse_options(const command *chosen, int count, char **words, options *parsed);

// `ingot devices --check`: a self-test of devices, with what a bug report needs.

// Tests the device that --device names, or else each in the list that is not emulated.
outcome check_devices(session *run, const ingot_device_list *list);

// The manual page and the shells' completions, written from the commands and the table of flags so
// that they say what the parser does.

#define REFERENCE_KINDS "man|bash|zsh|fish"

// Prints the one of REFERENCE_KINDS that `kind`, which may be NULL, names.
outcome write_reference(const char *kind, const command *const *commands, size_t count);

void write_manual(const command *const *commands, size_t count);

// Finds, among the words offered, the one that the user most likely meant. Set only `typed`.
typedef struct guess {
    const char *typed;
    const char *best; // NULL while none is near
    size_t distance;
} guess;

void offer(guess *search, const char *word);

#endif
