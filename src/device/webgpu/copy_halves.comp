// Copies bits in units of two bytes, where WebGPU's own copies move only whole words.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/tensor.glsl"

layout(local_size_x_id = 0) in;

struct arguments {
    pointer to, from;
    uint count;
};
#include "target_arguments.glsl"

void main() {
    uint index = GROUP * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (index < args.count)
        store_half(args.to, index, load_half(args.from, index));
}
