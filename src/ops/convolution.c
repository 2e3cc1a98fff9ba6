// Convolution as one product between the weights and the image's patches. All three passes then run
// on a back end's tuned products, with their epilogues, and autodiff derives the two backward ones.
#include "ops/ops.h"

#include <inttypes.h>

typedef struct convolution {
    ig_window window;
    int64_t groups, inputs, outputs; // channels of one group
    int64_t taps, places;            // of the window; and where it stops, over the batch
} convolution;

static bool describe(const char *op, ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                     const ingot_window_desc *desc, bool transposed, convolution *c) {
    ingot_window_desc how = desc ? *desc : (ingot_window_desc){0};
    ingot_shape shape = ingot_tensor_shape(weight);
    ingot_shape size = {IG_MAX(shape.rank - 2, 0), {shape.dims[2], shape.dims[3]}};
    if (!IG_ENTER(op, 2, x, weight, bias) || !ig_check_floating(op, "x", x) ||
        !ig_check_floating(op, "the weight", weight) ||
        !ig_make_window(op, x, size, &how, transposed, &c->window))
        return false;
    c->groups = how.groups ? how.groups : 1;
    bool divides =
        c->groups > 0 && c->groups <= IG_MAX(shape.dims[0], 1) && shape.dims[0] % c->groups == 0;
    int64_t share = divides ? shape.dims[0] / c->groups : 0;
    c->inputs = transposed ? share : shape.dims[1];
    c->outputs = transposed ? shape.dims[1] : share;
    if (!divides || c->inputs * c->groups != c->window.channels) {
        ig_refuse(x.graph, op,
                  "x has %u channels, but the weight is %s, with %" PRId64 " groups; it must be %s",
                  c->window.channels, ig_shape_text(shape).text, c->groups,
                  transposed ? "[in, out / groups, window...]" : "[out, in / groups, window...]");
        return false;
    }
    c->taps = ingot_shape_count(size);
    c->places = (int64_t)c->window.batch * c->window.places[0] * c->window.places[1];
    c->window.groups = (uint32_t)c->groups;
    if (transposed)
        c->window.channels = (uint32_t)(c->groups * c->outputs);
    return ig_check_vector(op, "the bias", bias, c->groups * c->outputs);
}

// [groups * rows, channels, window...] as [groups, rows, taps * channels], the order of a patch;
// without the first axis for one group.
static ingot_tensor weight_matrix(const convolution *c, ingot_tensor weight, int64_t rows,
                                  int64_t channels) {
    weight = ingot_reshape(weight, INGOT_SHAPE(c->groups * rows, channels, c->taps));
    return ingot_reshape(ingot_transpose(weight, 1, 2),
                         c->groups > 1 ? INGOT_SHAPE(c->groups, rows, c->taps * channels)
                                       : INGOT_SHAPE(rows, c->taps * channels));
}

// Patches are many times their image, so large ones are made again for the backward pass.
static ingot_tensor patches_of(ingot_tensor images, const convolution *c) {
    enum { MOST_KEPT = 1 << 24 };
    ingot_graph *graph = images.graph;
    bool repeat = graph && graph->region == 0 &&
                  (double)c->places * (double)c->taps * c->window.channels > MOST_KEPT;
    if (repeat)
        ingot_recompute_begin(graph);
    ingot_tensor patches = ingot_cast(ig_unfold(images, &c->window), ig_compute_dtype(images));
    if (repeat)
        ingot_recompute_end(graph);
    return patches;
}

static ingot_tensor plus_bias(ingot_tensor images, ingot_tensor bias) {
    return ig_present(bias) ? ingot_cast(ingot_add(images, bias), ingot_tensor_dtype(images))
                            : images;
}

static ingot_tensor convolve(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                             const ingot_window_desc *desc) {
    convolution c;
    if (!describe("convolve", x, weight, bias, desc, false, &c))
        return INGOT_NONE;
    ingot_tensor patches = patches_of(ig_channels_last(x), &c);
    weight = weight_matrix(&c, weight, c.outputs, c.inputs);
    if (c.groups == 1)
        return ig_channels_first(ingot_linear(patches, weight, bias), ingot_tensor_shape(x).rank);
    patches = ingot_reshape(patches, INGOT_SHAPE(c.groups, c.places, c.taps * c.inputs));
    ingot_tensor y = ingot_matmul(patches, weight, &(ingot_matmul_desc){.transpose_b = true});
    y = ingot_reshape(
        ingot_transpose(y, 0, 1),
        INGOT_SHAPE(c.window.batch, c.window.places[0], c.window.places[1], c.groups * c.outputs));
    return ig_channels_first(plus_bias(y, bias), ingot_tensor_shape(x).rank);
}

static ingot_tensor as_one_channel(ingot_tensor image) {
    ingot_shape shape = ingot_tensor_shape(image);
    return ingot_reshape(image, INGOT_SHAPE(1, 1, shape.dims[0], shape.dims[1]));
}

ingot_tensor ingot_convolve(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                            const ingot_window_desc *desc) {
    if (ingot_tensor_shape(x).rank != 2 || ingot_tensor_shape(weight).rank != 2)
        return convolve(x, weight, bias, desc);
    x = as_one_channel(x);
    ingot_tensor y = convolve(x, as_one_channel(weight), bias, desc);
    ingot_shape shape = ingot_tensor_shape(y);
    return ingot_reshape(y, INGOT_SHAPE(shape.dims[2], shape.dims[3]));
}

// The adjoint of a convolution: a product that makes patches, which are then folded into an image.
ingot_tensor ingot_convolve_transposed(ingot_tensor x, ingot_tensor weight, ingot_tensor bias,
                                       const ingot_window_desc *desc) {
    convolution c;
    if (!describe("convolve_transposed", x, weight, bias, desc, true, &c))
        return INGOT_NONE;
    ingot_tensor images = ig_channels_last(x);
    if (c.groups > 1)
        images =
            ingot_transpose(ingot_reshape(images, INGOT_SHAPE(c.places, c.groups, c.inputs)), 0, 1);
    ingot_tensor patches =
        ingot_matmul(images, weight_matrix(&c, weight, c.inputs, c.outputs), NULL);
    if (c.groups > 1)
        patches = ingot_reshape(patches, INGOT_SHAPE(c.groups, c.window.batch, c.window.places[0],
                                                     c.window.places[1], c.taps * c.outputs));
    return ig_channels_first(plus_bias(ig_fold(patches, &c.window), bias),
                             ingot_tensor_shape(x).rank);
}
