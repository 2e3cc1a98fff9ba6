// A model of the AMX instructions in plain C, which takes the place of simd/amx.h.
#ifndef IG_CPU_AMX_H
#define IG_CPU_AMX_H

#include <stddef.h>

void tiles_configure(void);
void tiles_release(void);
void tile_zero(int tile);
void tile_load(int tile, const float *from, size_t stride);
void tile_store(int tile, float *to, size_t stride);
void tile_multiply(int sums, int a, int b);

#define tile_stream tile_load

#endif
