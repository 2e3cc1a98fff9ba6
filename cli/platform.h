// All that the command asks of the operating system beyond standard C.
#ifndef CLI_PLATFORM_H
#define CLI_PLATFORM_H

#include <stdbool.h>
#include <stdio.h>

// Since the first call, which main makes.
double seconds_running(void);

// Whether `stream` is a terminal that can redraw a line.
bool is_terminal(FILE *stream);
bool has_colour(FILE *stream);
bool has_unicode(void);
// Of the terminal on standard error.
int terminal_columns(void);

// Makes the next Ctrl-C or SIGTERM set a flag in place of ending the program, and clears the flag.
// One more after that ends it.
void catch_interrupt(void);
void release_interrupt(void);
bool interrupted(void);

#endif
