// Adds up the gradients that the query heads sharing a key head found apart.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

#include "device/shaders/attention/common.glsl"

struct arguments {
    pointer partial[2]; // f32 [keys, key_heads, sharing, HEAD_SIZE]
    pointer results[2];
    uint result_stride[2];
    uint keys, key_heads, sharing;
};
#include "target_arguments.glsl"

const uint QUADS = (HEAD_SIZE + 3u) / 4u;

void main() {
    uint index = GROUP * LANES + LANE, column = index % QUADS * 4u, row = index / QUADS;
    uint key = row / args.key_heads, head = row % args.key_heads;
    if (key >= args.keys)
        return;
    vec4 sums[2] = {vec4(0.0), vec4(0.0)};
    for (uint i = 0u; i < args.sharing; i++)
        FOR(which, 2u)
            sums[which] +=
                load_head(args.partial[which], F32, (row * args.sharing + i) * HEAD_SIZE, column);
    FOR(which, 2u)
        store_head(args.results[which], TYPE, key * args.result_stride[which] + head * HEAD_SIZE,
                   column, sums[which]);
}
