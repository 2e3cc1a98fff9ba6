// A window slides over dense images [batch, height, width, groups * channels], stopping at
// `down` by `across` places. What it covers at a place is its taps, row by row.
#define WINDOW_UNFOLD 0u // all of them: [groups, batch, down, across, taps * channels]
#define WINDOW_SUM 1u    // their sum, times `factor`
#define WINDOW_MAX 2u    // the first largest; `chosen` takes the number of its tap

// A group takes one row of places, for one group of channels. With `rectify`, a maximum is at
// least zero, and no tap is chosen unless it is more.
ARGS(windows) {
    reads images;
    writes results, chosen;
    uint kind, batch, groups, channels, height, width, down, across;
    uint size_y, size_x, stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
    uint rectify;
    float factor;
};

// Its adjoint. A group takes one row of an image, and each element sums the taps that fall on it.
// Then come the optional bias and, with `rectify`, a ReLU.
ARGS(windows_adjoint) {
    reads results, chosen, bias;
    writes images;
    uint kind, batch, groups, channels, height, width, down, across;
    uint size_y, size_x, stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
    uint rectify;
    float factor;
};

#ifdef KERNEL
#include "device/kernel_math.h"

// Coordinates are unsigned, so one in the padding wraps round and lies past the image too.
KERNEL(windows) {
    uint item = GROUP / args.down % args.batch;
    uint channel = GROUP / args.down / args.batch * args.channels;
    uint top = GROUP % args.down * args.stride_y - args.padding_y;
    uint taps = args.size_y * args.size_x;
    uint pixel_size = args.groups * args.channels;
    float start = args.kind == WINDOW_MAX && args.rectify == 0u ? -KERNEL_INFINITY : 0.0f;
    FOR_TILE(column, c, args.across, args.channels) {
        uint place = GROUP * args.across + column;
        floats result = splat(start);
        floats chosen = splat(-1.0f);
        for (uint i = 0u; i < args.size_y; i++) {
            uint y = top + i * args.dilation_y;
            for (uint j = 0u; j < args.size_x; j++) {
                uint x = column * args.stride_x - args.padding_x + j * args.dilation_x;
                uint tap = i * args.size_x + j;
                bool inside = y < args.height && x < args.width;
                floats value = splat(0.0f);
                uint at = ((item * args.height + y) * args.width + x) * pixel_size + channel + c;
                prefetch(args.images, at + 32u * WIDTH);
                if (inside)
                    value = load(args.images, at);
                if (args.kind == WINDOW_UNFOLD) {
                    store(args.results, (place * taps + tap) * args.channels + c, value);
                } else if (args.kind == WINDOW_SUM) {
                    result += value;
                } else if (inside) {
                    chosen = vselect(vless(result, value), splat(to_float(tap)), chosen);
                    result = vmax_keeping_nan(result, value);
                }
            }
        }
        if (args.kind != WINDOW_UNFOLD)
            store(args.results, place * args.channels + c, result * args.factor);
        if (present(args.chosen))
            store(args.chosen, place * args.channels + c, chosen);
    }
}

// The place whose tap, `reach` into the window, falls on a coordinate; past every place if none.
FUNCTION uint place_reaching(uint padded, uint reach, uint stride) {
    uint start = padded - reach;
    uint place = stride == 1u ? start : stride == 2u ? start >> 1 : start / stride;
    return padded >= reach && place * stride == start ? place : 0xffffffffu;
}

// Without dilation, only every `stride`th tap can fall on a coordinate. This gives the first.
FUNCTION uint first_tap_reaching(uint padded, uint stride, uint dilation) {
    return dilation != 1u ? 0u : stride <= 2u ? padded & (stride - 1u) : padded % stride;
}

KERNEL(windows_adjoint) {
    uint y = GROUP % args.height;
    uint image = GROUP / args.height; // counted over the groups too
    uint pixel_size = args.groups * args.channels;
    uint channel = image / args.batch * args.channels;
    uint row = (image % args.batch * args.height + y) * args.width * pixel_size + channel;
    uint taps = args.size_y * args.size_x;
    uint first_y = first_tap_reaching(y + args.padding_y, args.stride_y, args.dilation_y);
    uint step_y = args.dilation_y == 1u ? args.stride_y : 1u;
    uint step_x = args.dilation_x == 1u ? args.stride_x : 1u;
    FOR_TILE(x, c, args.width, args.channels) {
        uint first_x = first_tap_reaching(x + args.padding_x, args.stride_x, args.dilation_x);
        floats sum = present(args.bias) ? load(args.bias, channel + c) : splat(0.0f);
        for (uint i = first_y; i < args.size_y; i += step_y) {
            uint down = place_reaching(y + args.padding_y, i * args.dilation_y, args.stride_y);
            for (uint j = first_x; j < args.size_x && down < args.down; j += step_x) {
                uint across =
                    place_reaching(x + args.padding_x, j * args.dilation_x, args.stride_x);
                if (across >= args.across)
                    continue;
                uint tap = i * args.size_x + j;
                uint place = (image * args.down + down) * args.across + across;
                uint at =
                    (args.kind == WINDOW_UNFOLD ? place * taps + tap : place) * args.channels + c;
                floats value = load(args.results, at);
                if (present(args.chosen))
                    value = vselect(vequal(load(args.chosen, at), splat(to_float(tap))), value,
                                    splat(0.0f));
                sum += value;
            }
        }
        if (args.rectify != 0u)
            sum = vselect(vless(sum, splat(0.0f)), splat(0.0f), sum);
        store(args.images, row + x * pixel_size + c, sum * args.factor);
    }
}
#endif
