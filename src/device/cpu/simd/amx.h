// Intel's Advanced Matrix Extensions: eight tile registers, here each of 16 rows of 16 words. Tiles
// are named by literal digits, and strides count floats. tests/device/amx has a model of this file.
#ifndef IG_CPU_AMX_H
#define IG_CPU_AMX_H

#include <stddef.h>
#include <stdint.h>

static inline void tiles_configure(void) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

// The system need not save the 8 KiB of a thread that has released its tiles.
#define tiles_release() __asm__ volatile("tilerelease")

#define TILE_MOVE(instruction, at, stride)                                                         \
    __asm__ volatile("" instruction : : "r"(at), "r"((size_t)(stride)) : "memory")

#define tile_zero(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define tile_load(tile, from, stride) TILE_MOVE("tileloadd (%0,%1,4), %%tmm" #tile, from, stride)
// For what will not be read again before it leaves the first cache.
#define tile_stream(tile, from, stride)                                                            \
    TILE_MOVE("tileloaddt1 (%0,%1,4), %%tmm" #tile, from, stride)
#define tile_store(tile, to, stride) TILE_MOVE("tilestored %%tmm" #tile ", (%0,%1,4)", to, stride)
// sums[r][c] += the dot products of the pairs a[r][k] and b[k][c], for every k.
#define tile_multiply(sums, a, b)                                                                  \
    __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

#endif
