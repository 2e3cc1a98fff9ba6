// What the examples share: flags, failing, and a little randomness.
#ifndef EXAMPLES_SUPPORT_H
#define EXAMPLES_SUPPORT_H

#include "ingot/ingot.h"

// Exits, printing `usage`, unless that names every flag on the command line.
void check_flags(int argc, char **argv, const char *usage);
// The value after `flag` on the command line, or else `otherwise`.
const char *text_flag(char **argv, const char *flag, const char *otherwise);
// The same for a positive number.
int number_flag(char **argv, const char *flag, int otherwise);

// Both print the reason and exit.
_Noreturn void die(const char *format, ...);
void check(ingot_status status);

// Zeroed; exits if there is none.
void *allocate(size_t count, size_t size);

// A store on the device that --device names, or the best one.
ingot_params *open_store(char **argv);

double seconds_now(void);
// From 0 to below `bound`, and the same on every run.
uint32_t random_below(uint32_t bound);

#endif
