// The most that Ingot gets out of a device, measured on the spot, to judge kernels by.
#ifndef CLI_CEILINGS_H
#define CLI_CEILINGS_H

#include "ingot/device.h"
#include "output.h"

typedef struct ceilings {
    double bytes_per_second; // read and written, by scaling an array far larger than the caches
    double flops_per_second; // of the fastest square product
} ceilings;

// The size of an array that no cache holds, and that the device has room for.
uint64_t large_bytes(ingot_device *device);
// The first of the two alone.
outcome measure_copy(ingot_device *device, double *bytes_per_second);
outcome measure_ceilings(ingot_device *device, ingot_dtype compute_dtype, ceilings *found);

#endif
