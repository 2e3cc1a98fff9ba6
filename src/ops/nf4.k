// Quantizing to NF4, expanding it and multiplying by it.
#include "ops/nf4_codes.h"

#define NF4_LANE_BLOCK 256u // the longest block that one lane takes alone
#define MXFP4_BLOCK 32u
#define NF4_SPAN 256u  // blocks, words or sums in a group of lanes
#define NF4_OUTPUTS 4u // that a group of nf4_product computes

// The largest |x - mean| of each block, or NaN if it holds any. `mean` is optional.
ARGS(nf4_scales) {
    reads x, mean;
    writes scales;
    uint count, block_size, blocks;
};

// Packs the nearest of the 2^bits levels from `first_level` on to each (x - mean) / scale. Element
// i of a word goes to its place i ^ flip.
ARGS(nf4_encode) {
    reads x, mean, scales, levels;
    writes codes;
    uint count, block_size, total_words, bits, first_level, flip;
};

// Writes every word of x in MXFP4, given the `largest` magnitude of each block.
ARGS(mxfp4_encode) {
    reads x, largest, levels;
    writes packed;
    uint count, blocks, scales_at, mean_at, total_words;
};

// Sums each NF4_GROUP terms in order, so that every device gets the same bits.
ARGS(nf4_sum) {
    reads x;
    writes sums;
    uint count, total_sums;
    float factor;
};

// A group expands `span` elements. `block_shift` is 0 unless every vector lies in one block, whose
// size it then gives as a power of two.
ARGS(nf4_expand) {
    reads packed, levels;
    writes y;
    uint count, span, block_size, block_shift, low_first, scales_at, mean_at;
};

// y = x W' + bias, or y += that, for a few rows and the packed W [outputs, depth], whose rows are
// whole vectors that each lie in one block. With `places`, those are the rows to take, and
// `choices` has the expert whose W and bias each of them takes.
ARGS(nf4_product) {
    reads x, packed, levels, bias, places, choices;
    updates y;
    uint rows, experts, outputs, depth, x_stride, y_stride, accumulate;
    uint block_shift, low_first, scales_at, mean_at;
};

#ifdef KERNEL
#include "device/kernel_math.h"

FUNCTION float nf4_larger(float largest, float x) {
    return fabsf(x) > largest || is_nan(x) ? fabsf(x) : largest;
}

KERNEL(nf4_scales) {
    float mean = present(args.mean) ? load_one(args.mean, 0u) : 0.0f;
    if (args.block_size > NF4_LANE_BLOCK) {
        uint start = GROUP * args.block_size;
        float largest = 0.0f;
        FOR_EACH(i, min_uint(args.block_size, args.count - start)) {
            largest = nf4_larger(largest, load_one(args.x, start + i) - mean);
        }
        float faults = group_sum(is_nan(largest) ? 1.0f : 0.0f);
        float scale = group_max(largest);
        if (LANE == 0u)
            store_one(args.scales, GROUP, faults > 0.0f ? KERNEL_NAN : scale);
        return;
    }
    FOR_EACH(i, min_uint(NF4_SPAN, args.blocks - GROUP * NF4_SPAN)) {
        uint block = GROUP * NF4_SPAN + i;
        uint end = min_uint((block + 1u) * args.block_size, args.count);
        float largest = 0.0f;
        for (uint at = block * args.block_size; at < end; at++)
            largest = nf4_larger(largest, load_one(args.x, at) - mean);
        store_one(args.scales, block, largest);
    }
}

// bitsandbytes multiplies by the correctly rounded 1 / scale, and a GPU's division is not that. So
// the quotient for the scale's significand, from 1/4 to 1/2, is put right by its remainder.
FUNCTION float nf4_inverse_significand(uint scale_bits) {
    uint significand = (scale_bits & 0x7fffffu) | 0x800000u;
    uint quotient = to_uint(140737488355328.0f / to_float(significand)) - 8u; // of 2^47, too low
    quotient += (significand / 2u - quotient * significand) / significand;
    return to_float(quotient) * (1.0f / 33554432.0f);
}

// The rest of 1 / scale; 0 for a scale too small to have an exponent.
FUNCTION float nf4_inverse_power(uint scale_bits) {
    uint exponent = scale_bits >> 23 & 255u;
    return exponent == 0u ? 0.0f : float_from_bits((255u - exponent) << 23);
}

// A tie goes to the lower one.
FUNCTION uint nf4_nearest(tensor levels, uint first, uint bits, float x) {
    uint code = 0u;
    for (uint leap = 1u << (bits - 1u); leap > 0u; leap /= 2u) {
        uint above = first + code + leap;
        code += x > 0.5f * (nf4_float(levels, above - 1u) + nf4_float(levels, above)) ? leap : 0u;
    }
    return code;
}

KERNEL(nf4_encode) {
    float mean = present(args.mean) ? load_one(args.mean, 0u) : 0.0f;
    uint in_word = 32u / args.bits;
    FOR_EACH(i, min_uint(NF4_SPAN, args.total_words - GROUP * NF4_SPAN)) {
        uint word = 0u;
        uint block_end = 0u;
        float power = 0.0f;
        float inverse = 0.0f;
        for (uint place = 0u; place < in_word; place++) {
            uint at = (GROUP * NF4_SPAN + i) * in_word + place;
            if (at >= block_end && at < args.count) {
                uint block = at / args.block_size;
                uint scale_bits = to_uint(load_int(args.scales, block));
                block_end = (block + 1u) * args.block_size;
                power = nf4_inverse_power(scale_bits);
                inverse = nf4_inverse_significand(scale_bits);
            }
            float x = load_one(args.x, min_uint(at, args.count - 1u)) - mean;
            uint code = nf4_nearest(args.levels, args.first_level, args.bits,
                                    at < args.count ? x * power * inverse : 0.0f);
            word |= code << ((place ^ args.flip) * args.bits);
        }
        store_int(args.codes, GROUP * NF4_SPAN + i, to_int(word));
    }
}

// The code of the power of two that leaves a block's largest magnitude from 4 to below 8, or of
// NaN. A GPU may take the lowest power for 0, so that one is never used.
FUNCTION uint mxfp4_scale_code(tensor largest, uint block) {
    uint exponent = to_uint(load_int(largest, block)) >> 23 & 255u;
    return exponent == 255u ? 255u : max_uint(exponent, 3u) - 2u;
}

// A tie goes to the even code.
FUNCTION uint mxfp4_nearest(tensor levels, float x) {
    uint code = 0u;
    for (uint above = 1u; above < 8u; above++) {
        float boundary = 0.5f * (nf4_float(levels, above - 1u) + nf4_float(levels, above));
        code += fabsf(x) > boundary || (fabsf(x) == boundary && above % 2u == 0u) ? 1u : 0u;
    }
    return code + (x < 0.0f ? 8u : 0u);
}

KERNEL(mxfp4_encode) {
    FOR_EACH(i, min_uint(NF4_SPAN, args.total_words - GROUP * NF4_SPAN)) {
        uint place = GROUP * NF4_SPAN + i;
        uint word = place > args.mean_at ? float_to_bits(1.0f) : 0u;
        if (place < args.scales_at) {
            uint code = mxfp4_scale_code(args.largest, place / (MXFP4_BLOCK / 8u));
            float inverse = float_from_bits((254u - min_uint(code, 254u)) << 23);
            for (uint at = 8u * place; at < min_uint(8u * place + 8u, args.count); at++)
                word |= mxfp4_nearest(args.levels, load_one(args.x, at) * inverse) << at % 8u * 4u;
        } else if (place < args.mean_at) {
            uint first = 4u * (place - args.scales_at);
            for (uint block = first; block < min_uint(first + 4u, args.blocks); block++)
                word |= mxfp4_scale_code(args.largest, block) << block % 4u * 8u;
        }
        store_int(args.packed, place, to_int(word));
    }
}

KERNEL(nf4_sum) {
    FOR_EACH(i, min_uint(NF4_SPAN, args.total_sums - GROUP * NF4_SPAN)) {
        uint part = GROUP * NF4_SPAN + i;
        uint end = min_uint((part + 1u) * NF4_GROUP, args.count);
        float sum = 0.0f;
        for (uint at = part * NF4_GROUP; at < end; at++)
            sum += load_one(args.x, at);
        store_one(args.sums, part, sum * args.factor);
    }
}

// The levels of a vector's elements from `at` on, whose first `codes` are given. On a GPU the
// selections cost nothing.
FUNCTION floats nf4_levels(tensor packed, tensor levels, uint low_first, uint at, uint codes) {
    floats result = splat(0.0f);
    UNROLL
    for (uint i = 0u; i < WIDTH; i++) {
        codes = i == 8u ? nf4_codes(packed, low_first, at + i) : codes;
        floats level = splat(nf4_float(levels, codes >> (i % 8u * 4u) & 15u));
        result = vselect(vequal(iota(), splat(to_float(i))), level, result);
    }
    return result;
}

KERNEL(nf4_expand) {
    uint start = GROUP * args.span;
    uint count = min_uint(args.span, args.count - start);
    if (args.block_shift != 0u) {
        FOR_ROW(c, count) {
            uint block = (start + c) >> args.block_shift;
            uint word = nf4_scale_word(args.packed, args.scales_at, args.mean_at, block);
            uint codes = nf4_codes(args.packed, args.low_first, start + c);
            floats levels = nf4_levels(args.packed, args.levels, args.low_first, start + c, codes);
            store(args.y, start + c,
                  levels * nf4_scale(args.packed, args.levels, args.mean_at, block, word));
        }
        return;
    }
    FOR_EACH(i, count) {
        uint block = (start + i) / args.block_size;
        uint word = nf4_scale_word(args.packed, args.scales_at, args.mean_at, block);
        float scale = nf4_scale(args.packed, args.levels, args.mean_at, block, word);
        uint code = nf4_codes(args.packed, args.low_first, start + i) & 15u;
        store_one(args.y, start + i, nf4_float(args.levels, code) * scale);
    }
}

// A product has little else to do for each element, so it looks the levels up in shared memory.
GROUP_ARRAY(float, nf4_table, NF4_LEVELS);

FUNCTION floats nf4_from_table(tensor packed, uint low_first, uint at, uint codes) {
    floats result = splat(0.0f);
    UNROLL
    for (uint i = 0u; i < WIDTH; i++) {
        codes = i == 8u ? nf4_codes(packed, low_first, at + i) : codes;
        element_of(result, i) = nf4_table[codes >> (i % 8u * 4u) & 15u];
    }
    return result;
}

KERNEL(nf4_product) {
    FOR_EACH(i, NF4_LEVELS) {
        nf4_table[i] = nf4_float(args.levels, i);
    }
    uint row = GROUP % args.rows;
    uint earlier = 0u; // the outputs of the experts before its own
    if (present(args.places)) {
        earlier = min_uint(to_uint(load_int(args.choices, row)), args.experts - 1u) * args.outputs;
        row = to_uint(load_int(args.places, row));
    }
    uint first = GROUP / args.rows * NF4_OUTPUTS;
    floats sums[NF4_OUTPUTS];
    UNROLL
    for (uint i = 0u; i < NF4_OUTPUTS; i++)
        sums[i] = splat(0.0f);
    group_barrier();
    FOR_ROW(c, args.depth) {
        uint places[NF4_OUTPUTS], codes[NF4_OUTPUTS], scale_words[NF4_OUTPUTS];
        UNROLL
        for (uint i = 0u; i < NF4_OUTPUTS; i++) {
            places[i] = (earlier + min_uint(first + i, args.outputs - 1u)) * args.depth + c;
            codes[i] = nf4_codes(args.packed, args.low_first, places[i]);
            scale_words[i] = nf4_scale_word(args.packed, args.scales_at, args.mean_at,
                                            places[i] >> args.block_shift);
        }
        floats x = load(args.x, row * args.x_stride + c);
        UNROLL
        for (uint i = 0u; i < NF4_OUTPUTS; i++) {
            float scale = nf4_scale(args.packed, args.levels, args.mean_at,
                                    places[i] >> args.block_shift, scale_words[i]);
            sums[i] += x * nf4_from_table(args.packed, args.low_first, places[i], codes[i]) * scale;
        }
    }
    float totals[NF4_OUTPUTS];
    UNROLL
    for (uint i = 0u; i < NF4_OUTPUTS; i++)
        totals[i] = group_sum(sum_of(sums[i]));
    FOR_EACH(i, min_uint(NF4_OUTPUTS, args.outputs - first)) {
        float total = 0.0f;
        UNROLL
        for (uint j = 0u; j < NF4_OUTPUTS; j++)
            total = i == j ? totals[j] : total;
        if (present(args.bias))
            total += load_one(args.bias, earlier + first + i);
        if (args.accumulate != 0u)
            total += load_one(args.y, row * args.y_stride + first + i);
        store_one(args.y, row * args.y_stride + first + i, total);
    }
}
#endif
