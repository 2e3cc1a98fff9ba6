#define SKIPPED_LABEL (-100)
#define TARGET_BLOCK 128u
#define CLASS_RUN 262144u

// What a row's entry in `losses` is: its loss, that over the count of targets, or its negative.
#define FORM_SUM 0u
#define FORM_MEAN 1u
#define FORM_LOG_PROBABILITIES 2u

// How many of each `block` labels count.
ARGS(count_targets) {
    reads labels;
    writes counts;
    uint rows, block;
};

// Writes the `total` of the counts. With `sources`, it also moves the rows that count to the front,
// in order, a group for each TARGET_BLOCK: sources[place] is a place's row, places[row] a row's
// place, and both are -1 for a row that does not count.
ARGS(order_targets) {
    reads labels, counts;
    writes total, sources, places;
    uint rows, blocks;
};

// A group for each row of logits, which is row `first` + GROUP of `losses`, and of `labels` or
// through `sources`. With `upstream`, it writes the gradient too, which may replace the logits.
// `upstream` is one number, or one for each label with FORM_LOG_PROBABILITIES.
ARGS(cross_entropy) {
    reads logits, labels, sources, total, upstream;
    writes losses, d_logits;
    uint first, classes, stride, d_stride, form;
};

#ifdef KERNEL
#include "device/kernel_math.h"

KERNEL(count_targets) {
    uint start = GROUP * args.block;
    uint size = min_uint(args.block, args.rows - start);
    uint apart = (size + 7u) / 8u; // eight loads are in flight at once
    int count = 0;
    FOR_EACH(i, apart) {
        UNROLL
        for (uint k = 0u; k < 8u; k++) {
            int label = load_int(args.labels, start + min_uint(i + k * apart, size - 1u));
            count += (i + k * apart < size ? 1 : 0) & (label != SKIPPED_LABEL ? 1 : 0);
        }
    }
    float sum = group_sum(to_float(count));
    if (LANE == 0u)
        store_int(args.counts, GROUP, to_int(sum));
}

// Floats count exactly only to 2^24, so a sum over the group goes in two parts.
#define GROUP_COUNT(n)                                                                             \
    (to_int(group_sum(to_float((n) >> 12))) * 4096 + to_int(group_sum(to_float((n)&4095))))

KERNEL(order_targets) {
    int own_before = 0;
    int own_total = 0;
    FOR_EACH(block, args.blocks) {
        int count = load_int(args.counts, block);
        own_before += block < GROUP ? count : 0;
        own_total += count;
    }
    int before = GROUP_COUNT(own_before);
    int total = GROUP_COUNT(own_total);
    if (GROUP == 0u && LANE == 0u)
        store_int(args.total, 0u, total);
    if (!present(args.sources))
        return;
    uint start = GROUP * TARGET_BLOCK;
    FOR_EACH(i, min_uint(TARGET_BLOCK, args.rows - start)) {
        int place = before;
        for (uint j = 0u; j < i; j++)
            place += load_int(args.labels, start + j) != SKIPPED_LABEL ? 1 : 0;
        int row = to_int(start + i);
        bool counts = load_int(args.labels, start + i) != SKIPPED_LABEL;
        store_int(args.places, start + i, counts ? place : -1);
        store_int(args.sources, to_uint(counts ? place : total + row - place), counts ? row : -1);
    }
}

KERNEL(cross_entropy) {
    uint own = args.first + GROUP;
    int source = present(args.sources) ? load_int(args.sources, own) : to_int(own);
    int label = source >= 0 ? load_int(args.labels, to_uint(source)) : SKIPPED_LABEL;
    uint row = GROUP * args.stride;
    uint d_row = GROUP * args.d_stride;
    uint d_classes = present(args.d_logits) ? args.classes : 0u;
    if (label == SKIPPED_LABEL) {
        FOR_ROW(c, d_classes) {
            store(args.d_logits, d_row + c, splat(0.0f));
        }
        if (LANE == 0u)
            store_one(args.losses, own, 0.0f);
        return;
    }
    bool known = to_uint(label) < args.classes;
    float target = known ? load_one(args.logits, row + to_uint(label)) : KERNEL_NAN;

    // One pass finds the largest logit and the sum together. Of the two exponentials that rescale
    // the sum and add to it, one is always exp(0).
    floats highest = splat(KERNEL_LOWEST);
    floats sums = splat(0.0f);
    FOR_ROW(c, args.classes) {
        floats x = in_row(load(args.logits, row + c), -KERNEL_INFINITY);
        prefetch(args.logits, row + c + 32u * WIDTH);
        floats e = vexp(-vabs(x - highest));
        sums = vselect(vless(highest, x), sums * e + 1.0f, sums + e);
        highest = vmax(highest, x);
    }
    float top = group_max(max_of(highest));
    float share = sum_of(sums * vexp(highest - top));
    // Beside a very long sum, small terms vanish. So such a row is summed again, in runs. Doing
    // that in the pass above would take registers that slow every shorter row by a fifth.
    if (args.classes > CLASS_RUN) {
        share = 0.0f;
        for (uint start = 0u; start < args.classes; start += CLASS_RUN) {
            floats run = splat(0.0f);
            FOR_ROW(c, min_uint(CLASS_RUN, args.classes - start)) {
                run += in_row(vexp(load(args.logits, row + start + c) - top), 0.0f);
            }
            share += sum_of(run);
        }
    }
    float sum = group_sum(share);
    bool per_token = args.form == FORM_LOG_PROBABILITIES;
    float weight = per_token ? -1.0f : 1.0f;
    if (args.form == FORM_MEAN)
        weight = 1.0f / to_float(load_int(args.total, 0u));
    if (LANE == 0u)
        store_one(args.losses, own, (logf(sum) + (top - target)) * weight);

    if (present(args.upstream))
        weight *= known ? load_one(args.upstream, per_token ? to_uint(source) : 0u) : KERNEL_NAN;
    float factor = weight / sum;
    FOR_ROW(c, d_classes) {
        prefetch(args.logits, row + args.stride + c);
        floats d = vexp(load(args.logits, row + c) - top) * factor;
        mask hit = vequal(iota(), splat(to_float(label - to_int(c))));
        store(args.d_logits, d_row + c, vselect(hit, d - weight, d));
    }
}
#endif
