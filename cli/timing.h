// Samples of a time or a speed.
#ifndef CLI_TIMING_H
#define CLI_TIMING_H

#include <stddef.h>

// A GPU's clocks rise only under load, so nothing is timed before this much work.
#define WARM_UP_SECONDS 0.5

// Sorts the values, of which there is at least one.
double median(double *values, size_t count);

#endif
