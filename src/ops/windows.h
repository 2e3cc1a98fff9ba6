// Sliding windows and convolutions, over channels-last images [batch, height, width, channels].
// A sequence is an image of one row, and its tensors lack that axis.
#ifndef IG_OPS_WINDOWS_H
#define IG_OPS_WINDOWS_H

#include "ops/ops.h"

// windows.c

typedef struct ig_window {
    uint32_t batch, channels, groups;
    uint32_t image[2], places[2]; // where the window stops: the size of a convolution's result
    uint32_t size[2], stride[2], padding[2], dilation[2];
} ig_window;

// Fills in a window of `size` for x [batch, channels, ...], which is the image, or if `transposed`
// has an element for each place. Leaves `channels` as x's. False if it refuses.
bool ig_make_window(const char *op, ingot_tensor x, ingot_shape size, const ingot_window_desc *desc,
                    bool transposed, ig_window *window);
// Of channels-last images with as many axes as `like`.
ingot_shape ig_images_shape(ingot_tensor like, const ig_window *window, const uint32_t sides[2],
                            int64_t channels);

// The span of a FOR_TILE whose every vector is much work, and so worth a lane of its own. It stays
// under the spans that back ends take for a few long rows.
static inline uint32_t ig_span_of_lanes(uint32_t rows, uint32_t channels) {
    return (uint32_t)IG_MIN(rows * ig_round_up(channels, 8), 16384U);
}

// Patches are what the window covers: [groups, batch, places..., size... * channels / groups].
void ig_emit_unfold(ig_emitter *emitter, const ig_window *window, ig_view patches, ig_view images);
// The adjoint, which sums where windows overlap. Then come the optional bias, and a ReLU.
void ig_emit_fold(ig_emitter *emitter, const ig_window *window, ig_view images, ig_view patches,
                  ig_view bias, bool rectify);

// convolution_routes.c

// One pass of a convolution, on dense tensors. All but `bias` and the one that it writes have the
// same type, except that `weight` may have any.
typedef struct ig_convolution_call {
    ig_window window;
    uint32_t filters; // channels at each place, over all groups
    ig_view images, places;
    ig_view weight; // [filters, channels / groups, size...]
    ig_view bias;   // optional; of the channels that are written
    bool rectify, adds;
} ig_convolution_call;

// Writes `places`.
void ig_emit_convolution(ig_emitter *emitter, const ig_convolution_call *call);
// Writes `images`: a transposed convolution, or the gradient of a plain one's input.
void ig_emit_convolution_adjoint(ig_emitter *emitter, const ig_convolution_call *call);
// Writes `weight`, which is f32, or adds to it.
void ig_emit_weight_gradient(ig_emitter *emitter, const ig_convolution_call *call);

#endif
