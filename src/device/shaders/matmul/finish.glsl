// What becomes of a matmul's sums, four columns at a time: the bias, the epilogue and the stores.

#include "device/epilogues.h"

// Four columns, from a multiple of four on. `up` counts only for a gated activation's argument.
struct columns {
    vec4 first, up;
};

vec4 load_beside_c(pointer p, uint type, uint index, uint count) {
    return C_ALIGNED ? load4(p, type, index) : load_up_to4(p, type, index, count);
}

void store_like_c(pointer p, uint index, uint count, vec4 v) {
    if (C_ALIGNED && (!RAGGED_N || count >= 4u))
        store4(p, C_TYPE, index, v);
    else
        store_up_to4(p, C_TYPE, index, count, v);
}

columns bias_at(uint column) {
    columns bias = columns(vec4(0.0), vec4(0.0));
    if (BIAS_TYPE == I32 || column >= COLUMNS)
        return bias;
    uint index = own_expert * args.n + column;
    bias.first = load_beside_c(args.bias, BIAS_TYPE, index, COLUMNS - column);
    if (GATED)
        bias.up = load_beside_c(args.bias, BIAS_TYPE, COLUMNS + index, COLUMNS - column);
    return bias;
}

// Where four sums belong, and how many of them are inside C if that is fewer.
struct destination {
    uint c_start, row, column, count;
};

uint index_in_c(destination to) {
    return to.c_start + to.row * args.c_row + to.column;
}

uint index_in_before(destination to) {
    return FORM == 0u ? index_in_c(to) : to.row * ARGUMENT_ROW + to.column;
}

// What the results depend on besides the sums: C itself, or the argument of a gradient.
columns load_earlier(destination to) {
    columns earlier = columns(vec4(0.0), vec4(0.0));
    if (ACCUMULATE)
        earlier.first = load_beside_c(args.c, C_TYPE, index_in_c(to), to.count);
    if (GRADIENT)
        earlier.first = load_beside_c(args.before, C_TYPE, index_in_before(to), to.count);
    if (OF_GATED)
        earlier.up = load_beside_c(args.before, C_TYPE, index_in_before(to) + COLUMNS, to.count);
    return earlier;
}

vec4 store_gradient(destination to, vec4 dy, columns argument) {
    if (!OF_GATED) {
        vec4 dx = dy * slope_of(EPILOGUE, argument.first, gate_of(EPILOGUE, argument.first));
        store_like_c(args.c, index_in_c(to), to.count, dx);
        return dx;
    }
    GATED_GRADIENT(y, d_gate, d_up, EPILOGUE, argument.first, argument.up, dy);
    store_like_c(args.c, index_in_c(to), to.count, d_gate);
    store_like_c(args.c, index_in_c(to) + COLUMNS, to.count, d_up);
    if (!is_null(args.again))
        store_like_c(args.again, to.row * args.again_row + to.column, to.count, y);
    return d_gate;
}

// Gives what it put in those columns of C.
vec4 store_results(destination to, columns sums, columns bias, columns earlier) {
    if (BIAS_TYPE != I32 && !EXPONENTIALS) // which have had theirs
        sums = columns(sums.first + bias.first, sums.up + bias.up);
    if (GRADIENT)
        return store_gradient(to, sums.first, earlier);
    vec4 result = ACCUMULATE ? sums.first + earlier.first : sums.first;
    if (EPILOGUE != 0u) {
        if (!is_null(args.before)) {
            store_like_c(args.before, index_in_before(to), to.count, result);
            if (GATED)
                store_like_c(args.before, index_in_before(to) + COLUMNS, to.count, sums.up);
        }
        result = activated(EPILOGUE, result);
    }
    result = GATED ? result * sums.up : result;
    store_like_c(args.c, index_in_c(to), to.count, result);
    return result;
}

// Finishes those of four sums that are inside C.
vec4 finish(uint c_start, uint row, uint column, columns sums, columns bias) {
    if (row >= END_ROW || column >= COLUMNS)
        return vec4(0.0);
    destination to = destination(c_start, row, column, COLUMNS - column);
    return store_results(to, sums, bias, load_earlier(to));
}
