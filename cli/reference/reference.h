// The manual page and the shells' completions, written from the commands and the table of flags so
// that they say what the parser does.
#ifndef CLI_REFERENCE_H
#define CLI_REFERENCE_H

#include "command.h"

#define REFERENCE_KINDS "man|bash|zsh|fish"

// Prints the one of REFERENCE_KINDS that `kind`, which may be NULL, names.
outcome write_reference(const char *kind, const command *const *commands, size_t count);

void write_manual(const command *const *commands, size_t count);

#endif
