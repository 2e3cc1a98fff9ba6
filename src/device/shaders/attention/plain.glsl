// Tiles in plain f32 arithmetic: 128 lanes, under 16 KiB of shared memory at any head size, and no
// subgroups. The lanes stand 16 down by 8 across. Against a step of 32 streamed rows, a lane has
// the scores of DOWN held rows and 4 streamed ones; of the results, 4 columns in each slice of 32.
#include "device/shaders/attention/tile.glsl"

const uint STEP = 32u, SLICE = 32u, ACROSS = 8u;
const uint DOWN = ROWS / 16u;
const uint SLICES = (HEAD_SIZE + SLICE - 1u) / SLICE;
const uint PITCH = ACROSS + 1u; // spreads a column over the banks

#include "device/shaders/attention/steps.glsl"

#define X (LANE % ACROSS)

shared vec4 left[ROWS][PITCH];  // a slice of the held rows, or their weights
shared vec4 right[STEP][PITCH]; // a slice of the streamed rows

uvec2 ranges[DOWN];
uvec4 bounds; // of the lane's streamed rows

uint own_row(uint i) {
    return i * 16u + LANE / ACROSS;
}

uvec4 own_streamed_rows(uint first) {
    return tile.first + first + X + uvec4(0u, 1u, 2u, 3u) * ACROSS;
}

void load_ranges() {
    FOR(i, DOWN)
        ranges[i] = load_range(args.ranges, held_row(own_row(i)));
    if (MUTUAL) {
        start_list();
        barrier();
        fill_list();
        barrier();
        end_list();
    }
}

void load_bounds(uint first) {
    if (MUTUAL)
        FOR(j, 4u)
            bounds[j] = load_bound(streamed_row(own_streamed_rows(first)[j]));
}

vec4 hide_unseen(vec4 scores, uint i, uint first) {
    // A row before the range wraps around to a large number.
    uvec4 within = own_streamed_rows(first) - ranges[i].x;
    if (MUTUAL)
        FOR(j, 4u)
            scores[j] = is_within(held_row(own_row(i)), bounds[j]) ? scores[j] : HIDDEN;
    return mix(vec4(HIDDEN), scores, lessThan(within, uvec4(ranges[i].y - ranges[i].x)));
}

void stage_streamed(uint which, uint head, uint first, uint slice) {
    FOR(i, STEP / 16u) {
        uint row = streamed_row(tile.first + first + own_row(i));
        right[own_row(i)][X] =
            load_head(args.streamed[which], TYPE,
                      row * args.streamed_stride[which] + head * HEAD_SIZE, slice * SLICE + 4u * X);
    }
}

// held[which] times the transpose of a step of streamed[which].
void multiply_rows(out vec4 sums[DOWN], uint which, uint head, uint first) {
    FOR(i, DOWN)
        sums[i] = vec4(0.0);
    for (uint slice = 0u; slice < SLICES; slice += ONE) {
        barrier();
        FOR(i, DOWN) {
            uint index =
                held_row(own_row(i)) * args.held_stride[which] + tile.held_head * HEAD_SIZE;
            left[own_row(i)][X] = load_head(args.held[which], TYPE, index, slice * SLICE + 4u * X);
        }
        stage_streamed(which, head, first, slice);
        barrier();
        FOR_LONG(quad, ACROSS) {
            vec4 b[4];
            FOR(j, 4u)
                b[j] = right[j * ACROSS + X][quad];
            FOR(i, DOWN) {
                vec4 a = left[own_row(i)][quad];
                FOR(j, 4u)
                    FOR(c, 4u)
                        sums[i][j] = fma(a[c], b[j][c], sums[i][j]);
            }
        }
    }
}

// sums += weights times a step of streamed[which].
void add_weighted(inout vec4 sums[SLICES][DOWN], vec4 weights[DOWN], uint which, uint head,
                  uint first) {
    FOR(slice, SLICES) {
        barrier();
        if (slice == 0u)
            FOR(i, DOWN)
                left[own_row(i)][X] = weights[i];
        stage_streamed(which, head, first, slice);
        barrier();
        FOR_LONG(quad, ACROSS) {
            vec4 b[4];
            FOR(j, 4u)
                b[j] = right[j * ACROSS + quad][X];
            FOR(i, DOWN) {
                vec4 a = left[own_row(i)][quad];
                FOR(j, 4u)
                    sums[slice][i] = fma(vec4(a[j]), b[j], sums[slice][i]);
            }
        }
    }
}
