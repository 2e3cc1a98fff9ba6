// Rounding matrices to FP8 (e4m3). Four codes lie in each word of an i32 tensor, the first in its
// lowest byte. A `scale` is two floats: the power of two that the codes are to be multiplied by,
// and its inverse. 16 divides the length of every row.

// The tile of a kernel that writes the transpose.
#define FP8_TILE_ROWS 128u
#define FP8_TILE_COLUMNS 64u
// That of one that does not.
#define FP8_FLAT_ROWS 32u
#define FP8_FLAT_COLUMNS 512u
// The numbers in a run of NF4 codes, which must share a block.
#define FP8_NF4_RUN 64u
// The runs that a group takes: in a line, or four across in each row of a tile.
#define FP8_NF4_RUNS 512u

// The largest magnitude in each tile.
ARGS(fp8_maxima) {
    reads x;
    writes maxima;
    uint rows, columns, tile_rows, tile_columns, stride;
};

// The largest of each `span` block scales of an NF4 tensor. No level's magnitude is above 1.
ARGS(fp8_nf4_maxima) {
    reads packed, levels;
    writes maxima;
    uint blocks, span, scales_at, mean_at;
};

// The least scale that brings all of the maxima within e4m3's range, or NaN if one is infinite.
ARGS(fp8_scale) {
    reads maxima;
    writes scale;
    uint count;
};

// Rounds x / scale, and writes it as dense rows, or transposed, or both. The rows of the transpose
// lie `transposed_stride` words apart, and are padded with zeros to a multiple of 16 codes.
ARGS(fp8_round) {
    reads x, scale;
    writes codes, transposed;
    uint rows, columns, tile_rows, tile_columns, transposed_stride, stride;
};

// The same for an NF4 matrix, whose rows are whole runs. This one takes it as one long row,
ARGS(fp8_round_nf4) {
    reads packed, levels, scale;
    writes codes;
    uint count, block_shift, low_first, scales_at, mean_at;
};

// and this one writes its transpose. 16 divides the number of rows.
ARGS(fp8_transpose_nf4) {
    reads packed, levels, scale;
    writes transposed;
    uint rows, columns, tile_rows, tile_columns, transposed_stride;
    uint block_shift, low_first, scales_at, mean_at;
};

// y = codes * scale, for a dense matrix as one long row.
ARGS(fp8_widen) {
    reads codes, scale;
    writes y;
    uint rows, columns, tile_rows, tile_columns;
};

#ifdef KERNEL
#include "device/kernel_math.h"
#include "ops/nf4_codes.h"

// e4m3 has a sign, four bits of exponent with a bias of 7, and three of significand. It has no
// infinity, and its largest number is 448.
#define E4M3_NAN 127u
#define E4M3_REBIAS ((127u - 7u) << 3)

#ifndef NATIVE_E4M3
// Rounds to nearest even, and saturates.
FUNCTION uint e4m3_code(float x) {
    uint bits = float_to_bits(x) & 0x7fffffffu;
    uint limited = min_uint(bits, float_to_bits(448.0f));
    uint normal = ((limited + 0x7ffffu + (limited >> 20 & 1u)) >> 20) - E4M3_REBIAS;
    // Floats from 2^14 on are 2^-9 apart, as subnormal codes are, so the addition rounds for us.
    uint subnormal = float_to_bits(fabsf(x) + 16384.0f) & 15u;
    uint code = bits < float_to_bits(1.0f / 64.0f) ? subnormal : normal;
    return (bits > 0x7f800000u ? E4M3_NAN : code) | (float_to_bits(x) >> 24 & 128u);
}

FUNCTION uint e4m3_word(float a, float b, float c, float d) {
    return e4m3_code(a) | e4m3_code(b) << 8 | e4m3_code(c) << 16 | e4m3_code(d) << 24;
}

FUNCTION void store_e4m3(tensor t, uint word, floats v) {
    for (uint i = 0u; i < WIDTH; i += 4u)
        store_int(t, word + i / 4u,
                  to_int(e4m3_word(element_of(v, i), element_of(v, i + 1u), element_of(v, i + 2u),
                                   element_of(v, i + 3u))));
}
#endif

// Of the code in the lowest byte.
FUNCTION float e4m3_value(uint code) {
    uint magnitude = code & 127u;
    uint subnormal = float_to_bits(to_float(magnitude) * (1.0f / 512.0f));
    uint bits = magnitude < 8u ? subnormal : (magnitude + E4M3_REBIAS) << 20;
    return float_from_bits((magnitude == E4M3_NAN ? 0x7fc00000u : bits) | (code & 128u) << 24);
}

KERNEL(fp8_maxima) {
    TILE_OF_GROUP(row, column, height, width);
    float largest = 0.0f;
    // Four rows at a time, so that four loads are in flight.
    FOR_TILE(quad, c, (height + 3u) / 4u, width) {
        UNROLL
        for (uint i = 0u; i < 4u; i++) {
            uint r = row + min_uint(4u * quad + i, height - 1u);
            largest = larger_magnitude(largest, load(args.x, r * args.stride + column + c));
        }
    }
    STORE_GROUP_MAX(args.maxima, largest);
}

KERNEL(fp8_nf4_maxima) {
    float largest = 0.0f;
    FOR_EACH(i, min_uint(args.span, args.blocks - GROUP * args.span)) {
        uint block = GROUP * args.span + i;
        uint word = nf4_scale_word(args.packed, args.scales_at, args.mean_at, block);
        float scale = nf4_scale(args.packed, args.levels, args.mean_at, block, word);
        largest = larger_magnitude(largest, splat(scale));
    }
    STORE_GROUP_MAX(args.maxima, largest);
}

KERNEL(fp8_scale) {
    float largest = 0.0f;
    FOR_ROW(c, args.count) {
        largest = fmaxf(largest, max_of(load(args.maxima, c)));
    }
    float most = group_max(largest);
    // 448 is 1.75 * 2^8, and the addition carries a significand above 1.75 into the exponent.
    uint exponent = max_uint((float_to_bits(most) + 0x1fffffu) >> 23, 9u) - 8u;
    if (LANE == 0u) {
        bool finite = is_finite(most);
        store_one(args.scale, 0u, finite ? float_from_bits(exponent << 23) : KERNEL_NAN);
        store_one(args.scale, 1u, finite ? float_from_bits((254u - exponent) << 23) : KERNEL_NAN);
    }
}

// The words of a transposed tile. A spare word in each row spreads a column over the memory's
// banks.
#define FP8_QUADS (FP8_TILE_ROWS / 4u)
#define FP8_PITCH (FP8_QUADS + 1u)
GROUP_ARRAY(uint, fp8_tile, FP8_TILE_COLUMNS *FP8_PITCH);

// Neighbouring lanes write neighbouring words, and each lane a word in each of eight rows.
FUNCTION void store_tile(tensor to, uint first, uint stride, uint rows, uint quad_count) {
    group_barrier();
    FOR_EACH(i, rows / 8u * FP8_QUADS) {
        uint row = i / FP8_QUADS * 8u;
        uint quad = i % FP8_QUADS;
        if (quad < quad_count) {
            UNROLL
            for (uint r = 0u; r < 8u; r++)
                store_int(to, first + (row + r) * stride + quad,
                          to_int(fp8_tile[(row + r) * FP8_PITCH + quad]));
        }
    }
}

// Puts a vector from each of four rows in the tile. `kept` has the bytes of the rows that exist.
#define PUT_QUAD(v, quad, c, kept)                                                                 \
    UNROLL                                                                                         \
    for (uint i_ = 0u; i_ < WIDTH; i_++)                                                           \
    fp8_tile[((c) + i_) * FP8_PITCH + (quad)] = (kept)&e4m3_word(                                  \
        element_of(v[0], i_), element_of(v[1], i_), element_of(v[2], i_), element_of(v[3], i_))

// A lane takes a vector from each of four rows, which gives whole words in both layouts.
KERNEL(fp8_round) {
    TILE_OF_GROUP(row, column, height, width);
    float inverse = load_one(args.scale, 1u);
    uint quad_count = (height + 15u) / 16u * 4u;
    FOR_TILE(quad, c, quad_count, width) {
        floats v[4];
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            v[i] = load(args.x,
                        (row + min_uint(4u * quad + i, height - 1u)) * args.stride + column + c) *
                   inverse;
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            if (present(args.codes) && 4u * quad + i < height)
                store_e4m3(args.codes,
                           (row + 4u * quad + i) * (args.columns / 4u) + (column + c) / 4u, v[i]);
        if (present(args.transposed)) {
            uint kept = 4u * quad < height
                            ? 0xffffffffu >> 8u * (4u - min_uint(height - 4u * quad, 4u))
                            : 0u;
            PUT_QUAD(v, quad, c, kept);
        }
    }
    if (present(args.transposed))
        store_tile(args.transposed, column * args.transposed_stride + row / 4u,
                   args.transposed_stride, width, quad_count);
}

// Instructions limit the NF4 kernels, not memory. So a group takes many elements, and first puts
// the levels and its runs' scales in shared memory. That leaves a look-up and a multiplication for
// each.
GROUP_ARRAY(float, fp8_levels, NF4_LEVELS);
GROUP_ARRAY(float, fp8_run_scales, FP8_NF4_RUNS);

// `start` gives the first element of run i.
#define PREPARE_RUNS(count, start)                                                                 \
    FOR_EACH(i, NF4_LEVELS) {                                                                      \
        fp8_levels[i] = nf4_float(args.levels, i);                                                 \
    }                                                                                              \
    FOR_EACH(i, count) {                                                                           \
        uint block = (start) >> args.block_shift;                                                  \
        uint word = nf4_scale_word(args.packed, args.scales_at, args.mean_at, block);              \
        fp8_run_scales[i] = nf4_scale(args.packed, args.levels, args.mean_at, block, word) *       \
                            load_one(args.scale, 1u);                                              \
    }

FUNCTION floats fp8_levels_at(tensor packed, uint low_first, uint at) {
    floats result = splat(0.0f);
    uint codes = nf4_codes(packed, low_first, at / WIDTH * WIDTH);
    UNROLL
    for (uint i = 0u; i < WIDTH; i++) {
        codes = i == 8u ? nf4_codes(packed, low_first, at + i) : codes;
        element_of(result, i) = fp8_levels[codes >> (i % 8u * 4u) & 15u];
    }
    return result;
}

KERNEL(fp8_round_nf4) {
    uint first = GROUP * FP8_NF4_RUNS * FP8_NF4_RUN;
    uint count = min_uint(FP8_NF4_RUNS * FP8_NF4_RUN, args.count - first);
    PREPARE_RUNS(count / FP8_NF4_RUN, first + i * FP8_NF4_RUN);
    group_barrier();
    FOR_ROW(c, count / 4u) {
        floats v[4];
        UNROLL
        for (uint i = 0u; i < 4u; i++) {
            uint at = i * (count / 4u) + c;
            v[i] = fp8_levels_at(args.packed, args.low_first, first + at) *
                   fp8_run_scales[at / FP8_NF4_RUN];
        }
        UNROLL
        for (uint i = 0u; i < 4u; i++)
            store_e4m3(args.codes, (first + i * (count / 4u) + c) / 4u, v[i]);
    }
}

#define FP8_RUNS_ACROSS (FP8_NF4_RUNS / FP8_TILE_ROWS)

KERNEL(fp8_transpose_nf4) {
    TILE_OF_GROUP(row, column, height, width);
    uint corner = row * args.columns + column;
    PREPARE_RUNS(height * FP8_RUNS_ACROSS,
                 corner + i / FP8_RUNS_ACROSS * args.columns +
                     min_uint(i % FP8_RUNS_ACROSS * FP8_NF4_RUN, width - 1u));
    for (uint run = 0u; run < width / FP8_NF4_RUN; run++) {
        group_barrier();
        FOR_TILE(quad, c, height / 4u, FP8_NF4_RUN) {
            floats v[4];
            UNROLL
            for (uint i = 0u; i < 4u; i++) {
                uint r = 4u * quad + i;
                v[i] = fp8_levels_at(args.packed, args.low_first,
                                     corner + r * args.columns + run * FP8_NF4_RUN + c) *
                       fp8_run_scales[r * FP8_RUNS_ACROSS + run];
            }
            PUT_QUAD(v, quad, c, 0xffffffffu);
        }
        store_tile(args.transposed,
                   (column + run * FP8_NF4_RUN) * args.transposed_stride + row / 4u,
                   args.transposed_stride, FP8_NF4_RUN, height / 4u);
    }
}

KERNEL(fp8_widen) {
    TILE_OF_GROUP(row, column, height, width);
    float scale = load_one(args.scale, 0u);
    FOR_TILE(r, c, height, width) {
        uint at = (row + r) * args.columns + column + c;
        floats y = splat(0.0f);
        UNROLL
        for (uint i = 0u; i < WIDTH; i++) {
            uint word = to_uint(load_int(args.codes, at / 4u + i / 4u));
            element_of(y, i) = e4m3_value(word >> (i % 4u * 8u));
        }
        store(args.y, at, y * scale);
    }
}
#endif
