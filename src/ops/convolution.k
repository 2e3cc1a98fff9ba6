// What convolutions need besides their products. Images are dense, with the channels last.

// y [groups, rows, taps_y, taps_x, channels], from weights that lie the given steps apart, which
// may wrap round. With `coarse`, y is f32 and is rounded to TF32. A group takes one tap of a row.
ARGS(arrange_weights) {
    reads x;
    writes y;
    uint rows, taps_y, taps_x, channels;
    uint first, group_step, row_step, y_step, x_step, channel_step;
    uint coarse;
};

#define COLLECT_TILE 256u

// y [filters, inputs, taps] takes the sum of x over its parts. In a part, the filters lie
// `filter_step` apart, and each one's [taps, inputs] `weight_step`.
// A group takes 8 neighbouring weights of 32 filters, so that both sides touch few cache lines.
ARGS(collect_weights) {
    reads x;
    updates y;
    uint parts, taps, inputs, filters, filter_step, weight_step, accumulate;
};

#define DEPTHWISE_RUN 4u // neighbouring places that share each load of a weight

// An ig_convolution whose groups have one channel, with weights [taps, channels]. A group takes one
// row of places, and the `result_` numbers say where its elements go.
ARGS(depthwise) {
    reads image, weight, bias;
    writes result;
    uint channels, height, width, down, across, taps_y, taps_x;
    uint stride_y, stride_x, dilation_y, dilation_x, start_y, start_x;
    uint result_first, result_item, result_y, result_x, rectify;
};

// Its weight's gradient, as sums [parts, taps, channels]. A group sums `part_rows` of the `rows`
// rows of places, over `part_columns` of their columns.
ARGS(depthwise_gradient) {
    reads image, d_result;
    writes sums;
    uint channels, height, width, down, across, taps_y, taps_x;
    uint stride_y, stride_x, dilation_y, dilation_x, start_y, start_x;
    uint rows, part_rows, part_columns;
};

#ifdef KERNEL
KERNEL(arrange_weights) {
    uint tap = GROUP % (args.taps_y * args.taps_x);
    uint row = GROUP / (args.taps_y * args.taps_x);
    uint from = args.first + row / args.rows * args.group_step + row % args.rows * args.row_step +
                tap / args.taps_x * args.y_step + tap % args.taps_x * args.x_step;
    FOR_EACH(c, args.channels) {
        uint to = GROUP * args.channels + c;
        float x = load_one(args.x, from + c * args.channel_step);
        store_one(args.y, to, x);
        if (args.coarse != 0u && is_finite(x))
            store_int(args.y, to, (load_int(args.y, to) + 0x1000) & ~0x1fff);
    }
}

KERNEL(collect_weights) {
    uint size = args.taps * args.inputs;
    uint across = (size + 7u) / 8u;
    uint first_weight = GROUP % across * 8u;
    uint first_filter = GROUP / across * (COLLECT_TILE / 8u);
    FOR_EACH(i, COLLECT_TILE) {
        uint weight = first_weight + i / 8u % 8u;
        uint n = first_filter + i / 64u * 8u + i % 8u;
        if (weight >= size || n >= args.filters)
            continue;
        uint from = (weight % args.taps * args.inputs + weight / args.taps) * args.weight_step +
                    n * args.filter_step;
        float before = args.accumulate != 0u ? load_one(args.y, n * size + weight) : 0.0f;
        float sum = 0.0f;
        uint part = 0u;
        for (; part + 4u < args.parts; part += 16u) { // a ragged end too has its loads overlap
            UNROLL
            for (uint j = 0u; j < 16u; j++) {
                uint taken = min_uint(part + j, args.parts - 1u);
                float term = load_one(args.x, from + taken * size * args.filters);
                sum += taken == part + j ? term : 0.0f;
            }
        }
        for (; part < args.parts; part++)
            sum += load_one(args.x, from + part * size * args.filters);
        store_one(args.y, n * size + weight, before + sum);
    }
}

// Declares a vector of the image's `row`, or zeros in the padding, where `x` has wrapped round or
// is too large. It loads in either case, since a branch would keep loads from overlapping.
#define PADDED_PIXEL(pixel, row, x, c)                                                             \
    floats pixel =                                                                                 \
        load(args.image, ((row)*args.width + min_uint(x, args.width - 1u)) * args.channels + (c)); \
    if ((x) >= args.width)                                                                         \
    pixel = splat(0.0f)

KERNEL(depthwise) {
    uint item = GROUP / args.down;
    uint top = GROUP % args.down * args.stride_y + args.start_y;
    uint to = args.result_first + item * args.result_item + GROUP % args.down * args.result_y;
    uint runs = (args.across + DEPTHWISE_RUN - 1u) / DEPTHWISE_RUN;
    FOR_TILE(run, c, runs, args.channels) {
        uint place = run * DEPTHWISE_RUN;
        floats bias = present(args.bias) ? load(args.bias, c) : splat(0.0f);
        floats sums[DEPTHWISE_RUN];
        UNROLL
        for (uint k = 0u; k < DEPTHWISE_RUN; k++)
            sums[k] = bias;
        for (uint i = 0u; i < args.taps_y; i++) {
            uint y = top + i * args.dilation_y;
            for (uint j = 0u; j < args.taps_x && y < args.height; j++) {
                floats weight = load(args.weight, (i * args.taps_x + j) * args.channels + c);
                UNROLL
                for (uint k = 0u; k < DEPTHWISE_RUN; k++) {
                    uint x = (place + k) * args.stride_x + args.start_x + j * args.dilation_x;
                    PADDED_PIXEL(pixel, item * args.height + y, x, c);
                    sums[k] += pixel * weight;
                }
            }
        }
        UNROLL
        for (uint k = 0u; k < DEPTHWISE_RUN; k++) {
            if (args.rectify != 0u)
                sums[k] = vselect(vless(sums[k], splat(0.0f)), splat(0.0f), sums[k]);
            if (place + k < args.across)
                store(args.result, to + (place + k) * args.result_x + c, sums[k]);
        }
    }
}

KERNEL(depthwise_gradient) {
    uint pieces = (args.across + args.part_columns - 1u) / args.part_columns;
    uint first_row = GROUP / pieces * args.part_rows;
    uint end_row = min_uint(first_row + args.part_rows, args.rows);
    uint first = GROUP % pieces * args.part_columns;
    uint end = min_uint(first + args.part_columns, args.across);
    uint taps = args.taps_y * args.taps_x;
    FOR_TILE(tap, c, taps, args.channels) {
        uint top = tap / args.taps_x * args.dilation_y + args.start_y;
        uint left = tap % args.taps_x * args.dilation_x + args.start_x;
        floats total = splat(0.0f);
        for (uint row = first_row; row < end_row; row++) {
            uint y = row % args.down * args.stride_y + top;
            uint image_row = row / args.down * args.height + y;
            floats sum = splat(0.0f);
            for (uint place = first; place < end && y < args.height; place += DEPTHWISE_RUN) {
                UNROLL
                for (uint k = 0u; k < DEPTHWISE_RUN; k++) {
                    uint x = place + k < end ? (place + k) * args.stride_x + left : args.width;
                    PADDED_PIXEL(pixel, image_row, x, c);
                    uint at = row * args.across + min_uint(place + k, end - 1u);
                    sum += pixel * load(args.d_result, at * args.channels + c);
                }
            }
            total += sum;
        }
        store(args.sums, (GROUP * taps + tap) * args.channels + c, total);
    }
}
#endif
