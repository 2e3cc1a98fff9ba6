// What `generate` and `chat` share.
#ifndef CLI_SAMPLING_H
#define CLI_SAMPLING_H

#include "session.h"

// Draws as the flags say, and streams the text to standard output unless --json is given. An
// interrupt that was caught stops it.
ingot_generate_desc sampling_from_flags(const options *given, int64_t usual_max_tokens);

#endif
