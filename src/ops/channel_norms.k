// Norms of dense images [items, rows, channels], with a mean and a variance [items, channels].
//
// An item's rows are cut into `pieces` of `depth` rows, and a lane walks down one piece with a few
// channels, whose coefficients stay in its registers. A group takes `together` pieces.
#define CHANNELS_RELU 1u
#define CHANNELS_SILU 4u

// Of each piece and channel: the mean, and the sum of squares about it.
ARGS(channel_moments) {
    reads x;
    writes means, squares;
    uint items, rows, channels, depth, pieces, together;
};

// Joins those. A group takes `width` channels of an item, which share their statistics.
ARGS(channel_statistics) {
    reads means, squares;
    writes mean, variance;
    uint rows, channels, depth, pieces, width;
};

// y = f(n * gain + bias), where n is x normed, and `function` names f.
ARGS(channel_norm) {
    reads x, mean, variance, gain, bias;
    writes y;
    uint items, rows, channels, depth, pieces, together, function;
    float eps;
};

// With g the gradient of f's argument: the sums of g and of g * n, for each piece and channel.
ARGS(channel_norm_sums) {
    reads x, mean, variance, gain, bias, dy;
    writes g_sums, gn_sums;
    uint items, rows, channels, depth, pieces, together, function;
    float eps;
};

// The means of g * gain and g * n * gain over what shares statistics, as channel_statistics lays
// them out. If that is a whole channel, `d_bias` and `d_gain` may take the sums themselves.
ARGS(channel_norm_means) {
    reads g_sums, gn_sums, gain;
    writes g_mean, gn_mean;
    updates d_bias, d_gain;
    uint rows, channels, pieces, width, bias_adds, gain_adds;
};

// The two means are absent if the statistics do not depend on x.
ARGS(channel_norm_backward) {
    reads x, mean, variance, gain, bias, dy, g_mean, gn_mean;
    writes dx;
    uint items, rows, channels, depth, pieces, together, function;
    float eps;
};

// running += (observed * factor - running) * momentum
ARGS(running_average) {
    reads observed;
    updates running;
    uint count;
    float factor, momentum;
};

#ifdef KERNEL
#include "device/kernel_math.h"

#define CHANNELS_AHEAD 4u // rows whose loads are in flight together

#define PIECES_OF_GROUP min_uint(args.together, args.items *args.pieces - GROUP * args.together)

// Declares a piece's number, its count of rows, and where a lane's channels lie in its first row
// and in the statistics.
#define PIECE_AT(r, c, piece, count, start, own)                                                   \
    uint piece = GROUP * args.together + (r);                                                      \
    uint item_ = piece / args.pieces;                                                              \
    uint row_ = (piece - item_ * args.pieces) * args.depth;                                        \
    uint count = min_uint(args.depth, args.rows - row_);                                           \
    uint start = (item_ * args.rows + row_) * args.channels + (c);                                 \
    uint own = item_ * args.channels + (c)

// Walking down this piece's columns prefetches the next piece, in order.
#define PREFETCH_PIECE(t, row) prefetch(t, start - c + count * (args.channels + c) + (row)*WIDTH)

// Declares CHANNELS_AHEAD rows of a piece. Its first stands in for those past its end.
#define ROWS_FROM(values, t, row)                                                                  \
    floats values[CHANNELS_AHEAD];                                                                 \
    UNROLL                                                                                         \
    for (uint i_ = 0u; i_ < CHANNELS_AHEAD; i_++) {                                                \
        values[i_] = load(t, start + ((row) + i_ < count ? (row) + i_ : 0u) * args.channels);      \
        PREFETCH_PIECE(t, (row) + i_);                                                             \
    }

#define COEFFICIENTS(mean_, inverse, gain_, bias_)                                                 \
    floats mean_ = load(args.mean, own);                                                           \
    floats inverse = 1.0f / vsqrt(in_row(load(args.variance, own), 1.0f) + args.eps);              \
    floats gain_ = present(args.gain) ? load(args.gain, c) : splat(1.0f);                          \
    floats bias_ = present(args.bias) ? load(args.bias, c) : splat(0.0f)

FUNCTION floats channel_function(uint function, floats x) {
    if (function == CHANNELS_RELU)
        return vselect(vless(x, splat(0.0f)), splat(0.0f), x);
    return function == CHANNELS_SILU ? x * vsigmoid(x) : x;
}

FUNCTION floats channel_gradient(uint function, floats x, floats dy) {
    if (function == CHANNELS_RELU)
        return vselect(vless(splat(0.0f), x), dy, splat(0.0f));
    if (function != CHANNELS_SILU)
        return dy;
    floats gate = vsigmoid(x);
    return dy * (gate + x * gate * (1.0f - gate));
}

// Sums are taken about the first row, or a large mean would cancel the digits of the variance.
KERNEL(channel_moments) {
    FOR_TILE(r, c, PIECES_OF_GROUP, args.channels) {
        PIECE_AT(r, c, piece, count, start, own);
        floats origin = load(args.x, start);
        floats sum = splat(0.0f);
        floats squares = splat(0.0f);
        for (uint row = 0u; row < count; row += CHANNELS_AHEAD) {
            ROWS_FROM(x, args.x, row);
            UNROLL
            for (uint i = 0u; i < CHANNELS_AHEAD; i++) {
                sum += x[i] - origin;
                squares += (x[i] - origin) * (x[i] - origin);
            }
        }
        floats shift = sum / to_float(count);
        own = piece * args.channels + c;
        store(args.means, own, origin + shift);
        store(args.squares, own, squares - sum * shift);
    }
}

// Declares where a group's channels start in a row, in the statistics, and in its first piece.
#define SHARING_CHANNELS(channel, own, start)                                                      \
    uint own = GROUP * args.width;                                                                 \
    uint channel = own % args.channels;                                                            \
    uint start = (own - channel) * args.pieces + channel

KERNEL(channel_statistics) {
    SHARING_CHANNELS(channel, own, start);
    float samples = to_float(args.rows) * to_float(args.width);
    float mean = load_one(args.means, start);
    float variance = 0.0f;
    for (uint turn = 0u; turn < 2u; turn++) { // the first finds the mean, for the second
        float sum = 0.0f;
        float squares = 0.0f;
        FOR_EACH(i, args.pieces * args.width) {
            uint piece = i / args.width;
            uint at = start + piece * args.channels + i % args.width;
            float count = to_float(min_uint(args.depth, args.rows - piece * args.depth));
            float distance = load_one(args.means, at) - mean;
            sum += count * distance;
            squares += count * distance * distance + load_one(args.squares, at);
        }
        float shift = group_sum(sum) / samples;
        variance = group_sum(squares) / samples - shift * shift;
        mean += shift;
        if (!(shift * shift > variance)) // little has cancelled
            break;
    }
    FOR_EACH(i, args.width) {
        store_one(args.mean, own + i, mean);
        store_one(args.variance, own + i, variance < 0.0f ? 0.0f : variance);
    }
}

KERNEL(channel_norm) {
    FOR_TILE(r, c, PIECES_OF_GROUP, args.channels) {
        PIECE_AT(r, c, piece, count, start, own);
        COEFFICIENTS(mean, inverse, gain, bias);
        for (uint row = 0u; row < count; row += CHANNELS_AHEAD) {
            ROWS_FROM(x, args.x, row);
            UNROLL
            for (uint i = 0u; i < CHANNELS_AHEAD; i++) {
                PREFETCH_PIECE(args.y, row + i);
                if (row + i < count)
                    store(args.y, start + (row + i) * args.channels,
                          channel_function(args.function, (x[i] - mean) * inverse * gain + bias));
            }
        }
    }
}

// One lane takes a piece in bands, since a whole one of two tensors would leave its first cache.
#define BAND_ROWS 16u

KERNEL(channel_norm_sums) {
    uint bands = ONE_LANE ? (args.depth + BAND_ROWS - 1u) / BAND_ROWS : 1u;
    FOR_TILE(r, c, PIECES_OF_GROUP * bands, args.channels) {
        PIECE_AT(r / bands, c, piece, count, start, own);
        uint done = r % bands * BAND_ROWS;
        if (ONE_LANE) {
            count = min_uint(max_uint(count, done) - done, BAND_ROWS);
            start += done * args.channels;
        }
        COEFFICIENTS(mean, inverse, gain, bias);
        floats g_sum = done > 0u ? load(args.g_sums, piece * args.channels + c) : splat(0.0f);
        floats gn_sum = done > 0u ? load(args.gn_sums, piece * args.channels + c) : splat(0.0f);
        for (uint row = 0u; row < count; row += CHANNELS_AHEAD) {
            ROWS_FROM(x, args.x, row);
            ROWS_FROM(dy, args.dy, row);
            UNROLL
            for (uint i = 0u; i < CHANNELS_AHEAD; i++) {
                floats n = (x[i] - mean) * inverse;
                floats g = channel_gradient(args.function, n * gain + bias, dy[i]);
                if (row + i >= count)
                    g = splat(0.0f);
                g_sum += g;
                gn_sum += g * n;
            }
        }
        store(args.g_sums, piece * args.channels + c, g_sum);
        store(args.gn_sums, piece * args.channels + c, gn_sum);
    }
}

KERNEL(channel_norm_means) {
    SHARING_CHANNELS(channel, own, start);
    bool weighs = present(args.gain) && args.width > 1u;
    float g_sum = 0.0f;
    float gn_sum = 0.0f;
    FOR_EACH(i, args.pieces * args.width) {
        uint at = start + i / args.width * args.channels + i % args.width;
        float gain = weighs ? load_one(args.gain, channel + i % args.width) : 1.0f;
        g_sum += gain * load_one(args.g_sums, at);
        gn_sum += gain * load_one(args.gn_sums, at);
    }
    g_sum = group_sum(g_sum);
    gn_sum = group_sum(gn_sum);
    FOR_EACH(i, args.width) {
        float factor = present(args.gain) && !weighs ? load_one(args.gain, channel + i) : 1.0f;
        factor /= to_float(args.rows) * to_float(args.width);
        store_one(args.g_mean, own + i, g_sum * factor);
        store_one(args.gn_mean, own + i, gn_sum * factor);
        if (present(args.d_bias))
            store_one(args.d_bias, own + i,
                      g_sum + (args.bias_adds != 0u ? load_one(args.d_bias, own + i) : 0.0f));
        if (present(args.d_gain))
            store_one(args.d_gain, own + i,
                      gn_sum + (args.gain_adds != 0u ? load_one(args.d_gain, own + i) : 0.0f));
    }
}

KERNEL(channel_norm_backward) {
    FOR_TILE(r, c, PIECES_OF_GROUP, args.channels) {
        PIECE_AT(r, c, piece, count, start, own);
        COEFFICIENTS(mean, inverse, gain, bias);
        floats g_mean = present(args.g_mean) ? load(args.g_mean, own) : splat(0.0f);
        floats gn_mean = present(args.gn_mean) ? load(args.gn_mean, own) : splat(0.0f);
        for (uint row = 0u; row < count; row += CHANNELS_AHEAD) {
            ROWS_FROM(x, args.x, row);
            ROWS_FROM(dy, args.dy, row);
            UNROLL
            for (uint i = 0u; i < CHANNELS_AHEAD; i++) {
                floats n = (x[i] - mean) * inverse;
                floats g = channel_gradient(args.function, n * gain + bias, dy[i]);
                PREFETCH_PIECE(args.dx, row + i);
                if (row + i < count)
                    store(args.dx, start + (row + i) * args.channels,
                          (g * gain - g_mean - n * gn_mean) * inverse);
            }
        }
    }
}

KERNEL(running_average) {
    FOR_ROW(c, args.count) {
        floats running = load(args.running, c);
        store(args.running, c,
              running + (load(args.observed, c) * args.factor - running) * args.momentum);
    }
}
#endif
