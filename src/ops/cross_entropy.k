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
// place, and both are -1 for a row that does not count. `ordered` takes the labels in their places.
ARGS(order_targets) {
    reads labels, counts;
    writes total, sources, places, ordered;
    uint rows, blocks;
};

// A group for each row of logits, which is row `first` + GROUP of `losses` and `labels`. With
// `upstream`, it writes the gradient too, which may replace the logits. `upstream` is one number,
// or with FORM_LOG_PROBABILITIES one for each row, through any `sources`.
ARGS(cross_entropy) {
    reads logits, labels, sources, total, upstream;
    writes losses, d_logits;
    uint first, classes, stride, d_stride, form;
};

// The same, from what a matmul's IG_EXPONENTIALS leaves. It gives the gradient as the row of
// `exponentials` times the row's number in `factors`, so it mostly has just one element to change.
ARGS(cross_entropy_of_runs) {
    reads runs, targets, labels, sources, total, upstream;
    updates exponentials;
    writes losses, factors;
    uint first, classes, stride, form, run, run_count;
};

// capped = cap * tanh(logits), a row a group, as in cross_entropy. Going `back`, it takes `capped`
// for the gradient of that, and replaces the logits with theirs.
ARGS(cap_logits) {
    reads labels;
    updates logits, capped;
    uint first, classes, stride, back;
    float cap;
};

// y = x times each row's factor.
ARGS(scale_rows) {
    reads x, factors;
    writes y;
    uint rows, columns, tile_rows, tile_columns, x_stride, y_stride;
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
        int label = load_int(args.labels, start + i);
        bool counts = label != SKIPPED_LABEL;
        uint to = to_uint(counts ? place : total + row - place);
        store_int(args.places, start + i, counts ? place : -1);
        store_int(args.sources, to, counts ? row : -1);
        store_int(args.ordered, to, label);
    }
}

// What a row's loss is multiplied by,
FUNCTION float loss_weight(uint form, tensor total) {
    if (form == FORM_MEAN)
        return 1.0f / to_float(load_int(total, 0u));
    return form == FORM_LOG_PROBABILITIES ? -1.0f : 1.0f;
}

// and what its gradient is multiplied by besides.
FUNCTION float upstream_of(uint form, tensor upstream, tensor sources, uint row) {
    if (form != FORM_LOG_PROBABILITIES)
        return load_one(upstream, 0u);
    return load_one(upstream, present(sources) ? to_uint(load_int(sources, row)) : row);
}

KERNEL(cross_entropy) {
    uint own = args.first + GROUP;
    int label = load_int(args.labels, own);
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
    float weight = loss_weight(args.form, args.total);
    if (LANE == 0u)
        store_one(args.losses, own, (logf(sum) + (top - target)) * weight);

    if (present(args.upstream))
        weight *= known ? upstream_of(args.form, args.upstream, args.sources, own) : KERNEL_NAN;
    float factor = weight / sum;
    FOR_ROW(c, d_classes) {
        prefetch(args.logits, row + args.stride + c);
        floats d = vexp(load(args.logits, row + c) - top) * factor;
        mask hit = vequal(iota(), splat(to_float(label - to_int(c))));
        store(args.d_logits, d_row + c, vselect(hit, d - weight, d));
    }
}

FUNCTION float exp_of(float x) {
    return x == x ? max_of(vexp(splat(x))) : x;
}

KERNEL(cross_entropy_of_runs) {
    uint own = args.first + GROUP;
    int label = load_int(args.labels, own);
    if (label == SKIPPED_LABEL) {
        if (LANE == 0u) {
            store_one(args.losses, own, 0.0f);
            store_one(args.factors, GROUP, 0.0f);
        }
        return;
    }
    uint runs = GROUP * args.run_count * 2u;
    float highest = KERNEL_LOWEST;
    float lowest = -KERNEL_LOWEST;
    FOR_EACH(i, args.run_count) {
        highest = fmaxf(highest, load_one(args.runs, runs + 2u * i));
        lowest = fminf(lowest, load_one(args.runs, runs + 2u * i));
    }
    float shift = group_max(highest);
    bool uneven = group_max(-lowest) != -shift;
    float share = 0.0f;
    FOR_EACH(i, args.run_count) {
        share += load_one(args.runs, runs + 2u * i + 1u) *
                 exp_of(load_one(args.runs, runs + 2u * i) - shift);
    }
    float sum = group_sum(share);
    bool known = to_uint(label) < args.classes;
    float target = known ? load_one(args.targets, GROUP) - shift : KERNEL_NAN;
    float weight = loss_weight(args.form, args.total);
    float loss = logf(sum) - target;
    if (LANE == 0u)
        store_one(args.losses, own, (loss < 0.0f ? 0.0f : loss) * weight);
    if (!present(args.upstream))
        return;

    uint row = GROUP * args.stride;
    // The label's element is the largest, so the factor makes up for its rounding to bf16.
    float exact = exp_of(target) - sum;
    float at_label = float_from_bits((float_to_bits(exact) + 0x8000u) & 0xffff0000u);
    weight *= known ? upstream_of(args.form, args.upstream, args.sources, own) : KERNEL_NAN;
    if (LANE == 0u) {
        store_one(args.factors, GROUP, weight / sum * (at_label != 0.0f ? exact / at_label : 1.0f));
        if (known && !uneven)
            store_one(args.exponentials, row + to_uint(label), at_label);
    }
    // Runs with a lower shift than the row's are brought to it.
    FOR_ROW(c, uneven ? args.classes : 0u) {
        float lower = load_one(args.runs, runs + c / args.run * 2u) - shift;
        floats e = load(args.exponentials, row + c) * exp_of(lower);
        mask hit = vequal(iota(), splat(to_float(label - to_int(c))));
        store(args.exponentials, row + c, vselect(hit, splat(at_label), e));
    }
}

KERNEL(cap_logits) {
    bool skipped = load_int(args.labels, args.first + GROUP) == SKIPPED_LABEL;
    FOR_ROW(c, args.classes) {
        uint at = GROUP * args.stride + c;
        if (!skipped) {
            floats squashed = vtanh(load(args.logits, at));
            if (args.back != 0u)
                store(args.logits, at,
                      load(args.capped, at) * (1.0f - squashed * squashed) * args.cap);
            else
                store(args.capped, at, squashed * args.cap);
        } else if (args.back != 0u) {
            store(args.logits, at, splat(0.0f));
        }
    }
}

KERNEL(scale_rows) {
    TILE_OF_GROUP(row, column, height, width);
    FOR_TILE(r, c, height, width) {
        floats x = load(args.x, (row + r) * args.x_stride + column + c);
        store(args.y, (row + r) * args.y_stride + column + c, x * load_one(args.factors, row + r));
    }
}
#endif
