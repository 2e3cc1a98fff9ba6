// The demo's task: a date as people write it, and the same date as ISO 8601 writes it.
#ifndef CLI_DATES_H
#define CLI_DATES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct date_example {
    char written[40]; // "March 3rd, 1987"
    char iso[16];     // "1987-03-03"
} date_example;

// A random date from 1900 to 2099 in a random style. A tenth of the days are held out: they come,
// in any style, only if `held_out`, and then no others do.
date_example draw_date(uint64_t *state, bool held_out);

#endif
