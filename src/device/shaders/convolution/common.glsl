// What the convolution shaders share: their arguments, bringing patches from the image into shared
// memory, and what becomes of a sum. convolution.c fills the constants and the arguments.
//
// Going forward a tile's rows are places, and its depth is a patch. For the weight's GRADIENT it is
// the other way round. Its columns are filters. Both sides are staged as memory has them, in lines
// of 16-byte quads: a quad is four floats, or with ELEMENT defined eight of those.

#include "device/shaders/common/tensor.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILE_M = 64u;
layout(constant_id = 2) const uint TILE_N = 64u;
layout(constant_id = 3) const uint TILE_K = 16u; // the depth of one step
layout(constant_id = 4) const uint PART_M = 16u; // a subgroup's part of the tile, or a lane's
layout(constant_id = 5) const uint PART_N = 16u;
layout(constant_id = 6) const bool GRADIENT = false;
layout(constant_id = 7) const uint TYPE = F32;
layout(constant_id = 8) const bool WHOLE_IMAGE = false; // it can be moved in aligned vectors
layout(constant_id = 9) const bool WHOLE_OTHER = false;
layout(constant_id = 10) const bool WHOLE_RESULT = false;
layout(constant_id = 11) const uint RESULT_TYPE = F32;
layout(constant_id = 12) const uint BIAS_TYPE = I32; // I32 for none
layout(constant_id = 13) const bool PREFETCH = true; // without it, half as much code

#define LANE gl_LocalInvocationID.x
#define LANES gl_WorkGroupSize.x

struct arguments {
    pointer image, other, bias, result; // `other` holds the weights, or the result's gradient
    uint places, patch_size, groups, inputs, outputs;
    uint down, across, height, width, taps_x;
    uint stride_y, stride_x, dilation_y, dilation_x, start_y, start_x;
    uint result_first, result_item, result_y, result_x;
    uint part_places, rectify;
};
#include "target_arguments.glsl"

#ifdef ELEMENT
#define QUAD 8u
#else
#define QUAD 4u
#endif

// Each line has a spare quad, to shift its banks. The lanes divide both sides exactly.
const uint A_LINES = GRADIENT ? TILE_K : TILE_M, A_QUADS = (GRADIENT ? TILE_M : TILE_K) / QUAD;
const uint B_LINES = GRADIENT ? TILE_K : TILE_N, B_QUADS = (GRADIENT ? TILE_N : TILE_K) / QUAD;
const uint A_PITCH = A_QUADS + 1u, B_PITCH = B_QUADS + 1u;
const uint A_TURNS = A_LINES * A_QUADS / LANES, B_TURNS = B_LINES * B_QUADS / LANES;
// A lane of the gradient keeps to few places, since each step has to find them anew.
const uint A_LANES = (GRADIENT ? LANES / A_LINES : 0u) >= 4u ? LANES / A_LINES : A_QUADS;

uvec4 held_a[A_TURNS], held_b[B_TURNS];

struct tile {
    uint row, column, group, part, first, end; // the last two bound its depth
};

uint row_count() {
    return GRADIENT ? args.patch_size : args.places;
}

// Neighbouring groups read the same patches.
tile tile_of_group() {
    uint across = (args.outputs + TILE_N - 1u) / TILE_N;
    uint down = (row_count() + TILE_M - 1u) / TILE_M;
    uint matrix = GROUP / across / down, part = matrix / args.groups;
    uint first = part * args.part_places;
    return tile(GROUP / across % down * TILE_M, GROUP % across * TILE_N, matrix % args.groups, part,
                first, GRADIENT ? min(first + args.part_places, args.places) : args.patch_size);
}

// A spot is (y, x, index) of a place's first tap, or of an element's distance from there.
// Coordinates in the padding wrap round.
const uint OUTSIDE = 0x80000000u;

uvec3 spot_of_place(tile t, uint place) {
    uint row = place / args.across, item = row / args.down;
    uint y = (row - item * args.down) * args.stride_y + args.start_y;
    uint x = (place - row * args.across) * args.stride_x + args.start_x;
    return uvec3(place < (GRADIENT ? t.end : args.places) ? y : OUTSIDE, x,
                 (((item * args.height + y) * args.width + x) * args.groups + t.group) *
                     args.inputs);
}

uvec3 spot_of_element(uint number) {
    uint tap = number / args.inputs, tap_y = tap / args.taps_x;
    uint y = tap_y * args.dilation_y, x = (tap - tap_y * args.taps_x) * args.dilation_x;
    return uvec3(y, number < args.patch_size ? x : OUTSIDE,
                 ((y * args.width + x) * args.groups - tap) * args.inputs + number);
}

// Zeros if it is not `wanted`. To load in any case and then choose would make
// the lane wait for its loads before it multiplies, which costs matrix units a third of their
// speed.
uvec4 quad_if(pointer p, uint index, bool wanted) {
    uvec4 quad = uvec4(0u);
#ifdef ELEMENT
    if (wanted)
        quad = load_quad(p, index / QUAD);
#else
    if (wanted)
        quad = floatBitsToUint(load4(p, TYPE, index));
#endif
    return quad;
}

// Element `e` of a quad that is otherwise zeros.
uvec4 single_if(pointer p, uint index, bool wanted, uint e) {
    index = wanted ? index : 0u;
#ifdef ELEMENT
    uint bits = load_half(p, index) << e % 2u * 16u;
#else
    uint bits = floatBitsToUint(load1(p, TYPE, index));
#endif
    return uvec4(equal(uvec4(0u, 1u, 2u, 3u), uvec4(e * 4u / QUAD))) * (wanted ? bits : 0u);
}

// The line and the quad on it that a lane moves in one turn.
uvec2 turn_of(uint turn, uint quads_a_line, uint lanes_a_line) {
    uint visits = quads_a_line / lanes_a_line;
    return uvec2(turn / visits * (LANES / lanes_a_line) + LANE / lanes_a_line,
                 turn % visits * lanes_a_line + LANE % lanes_a_line);
}

// Which column a line of weights holds. A lane without matrix units sums neighbouring columns, and
// neighbouring lanes should read neighbouring lines.
uint column_on_line(uint line) {
    return QUAD == 8u ? line : line % (TILE_N / 4u) * 4u + line / (TILE_N / 4u);
}

uvec4 patch_piece(tile t, uint depth, uint turn, uint e) {
    uvec2 at = turn_of(turn, A_QUADS, A_LANES);
    uvec3 spot = spot_of_place(t, (GRADIENT ? depth : t.row) + at.x) +
                 spot_of_element((GRADIENT ? t.row : depth) + at.y * QUAD + e);
    bool inside = all(lessThan(spot.xy, uvec2(args.height, args.width)));
    return WHOLE_IMAGE ? quad_if(args.image, spot.z, inside)
                       : single_if(args.image, spot.z, inside, e);
}

uvec4 other_piece(tile t, uint depth, uint turn, uint e) {
    uvec2 at = turn_of(turn, B_QUADS, B_QUADS);
    uint column = t.column + (GRADIENT ? at.y * QUAD + e : column_on_line(at.x));
    depth += GRADIENT ? at.x : at.y * QUAD + e;
    uint index = GRADIENT ? (depth * args.groups + t.group) * args.outputs + column
                          : (t.group * args.outputs + column) * args.patch_size + depth;
    bool inside = column < args.outputs && depth < t.end;
    return WHOLE_OTHER ? quad_if(args.other, index, inside)
                       : single_if(args.other, index, inside, e);
}

// Unrolled, the loads of a quad's elements are in flight together. With eight to a quad, or on an
// emulated device, that is too much code.
const uint UNROLLED = QUAD == 4u && !EMULATED ? QUAD : 0u;

#define FETCH_ELEMENTS(held, turns, piece, count)                                                  \
    for (uint e = 0u; e < (count); e++) {                                                          \
        UNROLL                                                                                     \
        for (uint turn = 0u; turn < turns; turn++)                                                 \
            held[turn] |= piece(t, depth, turn, e);                                                \
    }

#define FETCH(held, turns, whole, piece)                                                           \
    UNROLL                                                                                         \
    for (uint turn = 0u; turn < turns; turn++)                                                     \
        held[turn] = whole ? piece(t, depth, turn, 0u) : uvec4(0u);                                \
    UNROLL                                                                                         \
    FETCH_ELEMENTS(held, turns, piece, whole ? 0u : UNROLLED)                                      \
    NO_UNROLL                                                                                      \
    FETCH_ELEMENTS(held, turns, piece, whole ? 0u : QUAD - UNROLLED)

// Brings one step to the lanes' registers; past the end, zeros.
void fetch(tile t, uint depth) {
    FETCH(held_a, A_TURNS, WHOLE_IMAGE, patch_piece)
    FETCH(held_b, B_TURNS, WHOLE_OTHER, other_piece)
}

// Sums a whole tile with `multiply`, a statement that takes one step from STAGED_A(line, quad) and
// STAGED_B(line, quad).
#define SUM_TILE(t, multiply)                                                                      \
    if (PREFETCH)                                                                                  \
        fetch(t, t.first);                                                                         \
    NO_UNROLL                                                                                      \
    for (uint depth = t.first; depth < t.end; depth += TILE_K) {                                   \
        if (!PREFETCH)                                                                             \
            fetch(t, depth);                                                                       \
        UNROLL                                                                                     \
        for (uint turn = 0u; turn < A_TURNS; turn++) {                                             \
            uvec2 at = turn_of(turn, A_QUADS, A_LANES);                                            \
            STAGED_A(at.x, at.y) = held_a[turn];                                                   \
        }                                                                                          \
        UNROLL                                                                                     \
        for (uint turn = 0u; turn < B_TURNS; turn++) {                                             \
            uvec2 at = turn_of(turn, B_QUADS, B_QUADS);                                            \
            STAGED_B(at.x, at.y) = held_b[turn];                                                   \
        }                                                                                          \
        barrier();                                                                                 \
        if (PREFETCH)                                                                              \
            fetch(t, depth + TILE_K);                                                              \
        multiply;                                                                                  \
        barrier();                                                                                 \
    }

// Where a row of the tile starts in the result; OUTSIDE if it is past the last.
uint result_row(tile t, uint row) {
    row += t.row;
    uint line = row / args.across, item = line / args.down;
    uint start = GRADIENT ? (t.part * args.patch_size + row) * args.groups * args.outputs
                          : args.result_first + item * args.result_item +
                                (line - item * args.down) * args.result_y +
                                (row - line * args.across) * args.result_x;
    return row < row_count() ? start + t.group * args.outputs : OUTSIDE;
}

// For four columns of the tile.
vec4 bias_at(tile t, uint column) {
    column += t.column;
    if (BIAS_TYPE == I32 || column >= args.outputs)
        return vec4(0.0);
    return load_up_to4(args.bias, BIAS_TYPE, t.group * args.outputs + column,
                       args.outputs - column);
}

// Writes those of four sums that are inside the result. Their bias is already added.
void finish(tile t, uint start, uint column, vec4 sums) {
    column += t.column;
    if (start == OUTSIDE || column >= args.outputs)
        return;
    if (!GRADIENT && args.rectify != 0u)
        sums = mix(sums, vec4(0.0), less4(sums, vec4(0.0)));
    if (WHOLE_RESULT)
        store4(args.result, RESULT_TYPE, start + column, sums);
    else
        store_up_to4(args.result, RESULT_TYPE, start + column, args.outputs - column, sums);
}
