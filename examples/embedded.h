// What embed_vulkan and embed_webgpu share: the plan that they run on each frame, which finds the
// edges of a picture that is already on the GPU.
#ifndef EXAMPLES_EMBEDDED_H
#define EXAMPLES_EMBEDDED_H

#include "support.h"

enum { SIDE = 64, FRAME_BYTES = SIDE * SIDE * sizeof(float), FRAMES = 8 };

// Reads one of the program's buffers, and writes the other.
ingot_plan *plan_edges(ingot_device *device, uint64_t picture, uint64_t edges);

// Stands for rendering: a square that grows from frame to frame.
void draw_frame(float *picture, int frame);
// Whether those are that frame's.
bool are_its_edges(const float *edges, int frame);

#endif
