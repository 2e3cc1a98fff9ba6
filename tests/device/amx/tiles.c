// Linked into a test of the cpu back end, this sends its bf16 matmuls through the code for AMX and
// a model of the instructions. That checks packing and indexing on processors without AMX.
#include "tiles.h"

#include "base/dtype.h"
#include "device/cpu/step.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 16, SKIPPED = 77 };

typedef union tile_row {
    float sums[SIDE];
    uint16_t pairs[SIDE][2];
} tile_row;

static _Thread_local tile_row tiles[8][SIDE];
static _Thread_local bool configured;
static atomic_bool used;

// The processor faults on tiles that are not configured.
static tile_row *rows_of(int tile) {
    if (!configured)
        abort();
    return tiles[tile];
}

void tiles_configure(void) {
    memset(tiles, 0, sizeof tiles);
    configured = true;
    used = true;
}

void tiles_release(void) {
    configured = false;
}

void tile_zero(int tile) {
    memset(rows_of(tile), 0, sizeof tiles[tile]);
}

void tile_load(int tile, const float *from, size_t stride) {
    for (size_t r = 0; r < SIDE; r++)
        memcpy(&rows_of(tile)[r], from + r * stride, sizeof(tile_row));
}

void tile_store(int tile, float *to, size_t stride) {
    for (size_t r = 0; r < SIDE; r++)
        memcpy(to + r * stride, &rows_of(tile)[r], sizeof(tile_row));
}

void tile_multiply(int sums, int a, int b) {
    tile_row *to = rows_of(sums);
    const tile_row *left = rows_of(a), *right = rows_of(b);
    for (size_t r = 0; r < SIDE; r++)
        for (size_t k = 0; k < SIDE; k++)
            for (size_t half = 0; half < 2; half++)
                for (size_t c = 0; c < SIDE; c++)
                    to[r].sums[c] += ig_bf16_to_float(left[r].pairs[k][half]) *
                                     ig_bf16_to_float(right[k].pairs[c][half]);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
ig_cpu_bf16 __wrap_ig_cpu_bf16_of(const ig_cpu_set *set);
int __wrap_main(void);
int __real_main(void);

ig_cpu_bf16 __wrap_ig_cpu_bf16_of(const ig_cpu_set *set) {
    return set->bf16 == IG_CPU_BF16_WIDENED ? set->bf16 : IG_CPU_BF16_AMX;
}

int __wrap_main(void) {
    const ig_cpu_set *set;
    if (ig_cpu_choose_set(&set) == INGOT_OK && set->bf16 == IG_CPU_BF16_WIDENED) {
        puts("Skipped: the code around AMX's instructions needs AVX-512 BF16.");
        return SKIPPED;
    }
    setenv("INGOT_TEST_DEVICES", "cpu", 1);
    int failures = __real_main();
    if (!used)
        puts("No matmul used the tiles.");
    return failures || !used;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
