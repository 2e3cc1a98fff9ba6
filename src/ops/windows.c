// Sliding windows: pooling, upsampling, and the patches that make a convolution a matmul.
//
// They work on images with the channels last, where every access is a whole vector. Each op
// permutes to that layout and back, and between two such ops the permutations cancel.
#include "ops/windows.h"

#include "ops/windows.k"

typedef struct sliding {
    ig_window window;
    uint32_t kind;
    float factor;
    uint32_t rectify; // of a maximum: it is that of the elements after a ReLU
} sliding;

// `rows` and `columns` are those that the groups and their lanes walk.
#define WINDOW_KERNEL(name, s, rows, columns, ...)                                                 \
    IG_KERNEL(name, window_grid(&(s)->window, rows, columns), .kind = (s)->kind,                   \
              .batch = (s)->window.batch, .groups = (s)->window.groups,                            \
              .channels = (s)->window.channels / (s)->window.groups,                               \
              .height = (s)->window.image[0], .width = (s)->window.image[1],                       \
              .down = (s)->window.places[0], .across = (s)->window.places[1],                      \
              .size_y = (s)->window.size[0], .size_x = (s)->window.size[1],                        \
              .stride_y = (s)->window.stride[0], .stride_x = (s)->window.stride[1],                \
              .padding_y = (s)->window.padding[0], .padding_x = (s)->window.padding[1],            \
              .dilation_y = (s)->window.dilation[0], .dilation_x = (s)->window.dilation[1],        \
              .factor = (s)->factor, __VA_ARGS__)

static ig_grid window_grid(const ig_window *window, uint32_t rows, uint32_t columns) {
    uint32_t channels = window->channels / window->groups;
    return (ig_grid){window->groups * window->batch * rows, ig_span_of_lanes(columns, channels),
                     channels};
}

static void lower_windows(ig_node *node, ig_emitter *emitter) {
    const sliding *s = node->attributes;
    ig_view images = ig_dense(emitter, node->in[0]);
    ig_emit(emitter, WINDOW_KERNEL(windows, s, s->window.places[0], s->window.places[1],
                                   .rectify = s->rectify, .images = images,
                                   .results = ig_view_of(node->out[0]),
                                   .chosen = ig_rows_if_used(node->out[1]).view));
}

static void lower_adjoint(ig_node *node, ig_emitter *emitter) {
    const sliding *s = node->attributes;
    ig_view results = ig_dense(emitter, node->in[0]);
    ig_emit(emitter, WINDOW_KERNEL(windows_adjoint, s, s->window.image[0], s->window.image[1],
                                   .results = results, .chosen = ig_view_of(node->in[1]),
                                   .images = ig_view_of(node->out[0])));
}

void ig_emit_unfold(ig_emitter *emitter, const ig_window *window, ig_view patches, ig_view images) {
    sliding s = {*window, WINDOW_UNFOLD, 1};
    ig_emit(emitter, WINDOW_KERNEL(windows, &s, window->places[0], window->places[1],
                                   .images = images, .results = patches));
}

void ig_emit_fold(ig_emitter *emitter, const ig_window *window, ig_view images, ig_view patches,
                  ig_view bias, bool rectify) {
    sliding s = {*window, WINDOW_UNFOLD, 1};
    ig_emit(emitter,
            WINDOW_KERNEL(windows_adjoint, &s, window->image[0], window->image[1],
                          .results = patches, .bias = bias, .images = images, .rectify = rectify));
}

static ingot_tensor slide(ingot_tensor images, const sliding *s);
static ingot_tensor spread(ingot_tensor results, ingot_tensor chosen, const sliding *s);

static void windows_gradient(ig_node *node, const ig_flow *flow) {
    const sliding *s = node->attributes;
    flow->in[0] = spread(flow->out[0], s->kind == WINDOW_MAX ? node->out[1] : INGOT_NONE, s);
}

static void adjoint_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[0] = slide(flow->out[0], node->attributes);
}

// A ReLU before a maximum only raises that to zero. Then neither pass needs the larger image again.
static void absorb_rectifier(ig_node *node) {
    ingot_tensor before = ig_argument_of(node->in[0], INGOT_RELU);
    if (!ig_present(before) || ig_get(node->in[0])->uses > 1 ||
        ingot_tensor_dtype(before) != ingot_tensor_dtype(node->in[0]))
        return;
    sliding s = *(const sliding *)node->attributes;
    s.rectify = true;
    const ig_node *fused =
        IG_NODE(NULL, node->op, IG_IN(before),
                IG_OUT(ig_type_of(node->out[0]), ig_type_of(node->out[1])), IG_ATTRIBUTES(s));
    ig_replace(node->out[1], ig_output(fused, 1));
    ig_replace(node->out[0], ig_output(fused, 0));
}

static const ig_op windows_ops[] = {
    [WINDOW_SUM] = {"average_pool", IG_OP_ANY_TYPE, .gradient = windows_gradient,
                    .lower = lower_windows},
    [WINDOW_MAX] = {"max_pool", IG_OP_ANY_TYPE, .gradient = windows_gradient,
                    .rules[IG_ROUND_PATTERNS] = absorb_rectifier, .lower = lower_windows},
};
static const ig_op adjoint_ops[] = {
    [WINDOW_SUM] = {"upsample", IG_OP_ANY_TYPE, .gradient = adjoint_gradient,
                    .lower = lower_adjoint},
    [WINDOW_MAX] = {"max_pool_backward", IG_OP_ANY_TYPE, .lower = lower_adjoint},
};

ingot_shape ig_images_shape(ingot_tensor like, const ig_window *window, const uint32_t sides[2],
                            int64_t channels) {
    return ingot_tensor_shape(like).rank == 3
               ? INGOT_SHAPE(window->batch, sides[1], channels)
               : INGOT_SHAPE(window->batch, sides[0], sides[1], channels);
}

static ingot_tensor slide(ingot_tensor images, const sliding *s) {
    const ig_window *w = &s->window;
    ingot_shape shape = ig_images_shape(images, w, w->places, w->channels);
    // It holds a tap's number exactly.
    ingot_dtype counting = (int64_t)w->size[0] * w->size[1] <= 256 ? INGOT_BF16 : INGOT_F32;
    return IG_RECORD(NULL, &windows_ops[s->kind], IG_IN(images),
                     IG_OUT({ingot_tensor_dtype(images), shape}, {counting, shape}),
                     IG_ATTRIBUTES(*s));
}

static ingot_tensor spread(ingot_tensor results, ingot_tensor chosen, const sliding *s) {
    const ig_window *w = &s->window;
    ingot_shape shape = ig_images_shape(results, w, w->image, w->channels);
    return IG_RECORD(NULL, &adjoint_ops[s->kind], IG_IN(results, chosen),
                     IG_OUT({ingot_tensor_dtype(results), shape}), IG_ATTRIBUTES(*s));
}

static bool is_small(int64_t value, int64_t least) {
    return value >= least && value < 1 << 30;
}

// Fills in one axis of the window, from entry `i` of the options. Gives what is wrong, or NULL.
static const char *fit_axis(ig_window *w, int axis, int64_t length, int64_t size,
                            const ingot_window_desc *desc, int i, bool transposed) {
    int64_t stride = desc->stride[i] ? desc->stride[i] : 1;
    int64_t dilation = desc->dilation[i] ? desc->dilation[i] : 1;
    int64_t padding = desc->padding[i];
    int64_t extra = desc->output_padding[i];
    if (!is_small(size, 1) || !is_small(stride, 1) || !is_small(dilation, 1) ||
        !is_small(padding, 0))
        return "sizes, strides and dilations must be positive, and padding not negative";
    if (extra < 0 || extra >= (transposed ? IG_MAX(stride, dilation) : 1))
        return "only a transposed convolution has output padding, below its stride or its dilation";
    int64_t reach = (size - 1) * dilation + 1;
    int64_t image = transposed ? (length - 1) * stride + reach + extra - 2 * padding : length;
    if (length == 0 || image < 1 || image + 2 * padding < reach)
        return "the window does not fit the padded image";
    if (!is_small(image + 2 * padding, 1))
        return "a side of the padded image must be below 2^30";
    w->image[axis] = (uint32_t)image;
    w->places[axis] = (uint32_t)(transposed ? length : (image + 2 * padding - reach) / stride + 1);
    w->size[axis] = (uint32_t)size;
    w->stride[axis] = (uint32_t)stride;
    w->padding[axis] = (uint32_t)padding;
    w->dilation[axis] = (uint32_t)dilation;
    return NULL;
}

bool ig_make_window(const char *op, ingot_tensor x, ingot_shape size, const ingot_window_desc *desc,
                    bool transposed, ig_window *window) {
    if (!IG_CHECK_DESC(x.graph, ingot_window_desc, desc))
        return false;
    ingot_shape shape = ingot_tensor_shape(x);
    *window = (ig_window){
        (uint32_t)shape.dims[0], (uint32_t)shape.dims[1], 1, {1}, {1}, {1}, {1}, {0}, {1}};
    const char *fault = NULL;
    if (size.rank < 1 || size.rank > 2 || shape.rank != size.rank + 2)
        fault = "x must be [batch, channels, length] or [batch, channels, height, width], and the "
                "window must have a size for each axis after the channels";
    for (int i = 0; i < size.rank && !fault; i++)
        fault = fit_axis(window, i + 2 - size.rank, shape.dims[2 + i], size.dims[i], desc, i,
                         transposed);
    if (fault)
        ig_refuse(x.graph, op, "x is %s and the window %s: %s", ig_shape_text(shape).text,
                  ig_shape_text(size).text, fault);
    return !fault;
}

// Windows that tile the image, unless the desc says otherwise.
static bool make_tiling(const char *op, ingot_tensor x, ingot_shape size,
                        const ingot_window_desc *desc, bool transposed, ig_window *window) {
    ingot_window_desc how = desc ? *desc : (ingot_window_desc){0};
    for (int i = 0; i < 2; i++)
        how.stride[i] = how.stride[i] ? how.stride[i] : size.dims[i];
    if (!IG_ENTER(op, 1, x) || !ig_check_floating(op, "x", x) ||
        !ig_make_window(op, x, size, &how, transposed, window))
        return false;
    if (how.groups > 1 || 2 * window->padding[0] > window->size[0] ||
        2 * window->padding[1] > window->size[1])
        ig_refuse(x.graph, op, "it has no groups, and its padding is at most half of the window %s",
                  ig_shape_text(size).text);
    return x.graph->status == INGOT_OK;
}

static ingot_tensor pool(uint32_t kind, ingot_tensor x, ingot_shape size,
                         const ingot_window_desc *desc) {
    sliding s = {.kind = kind};
    if (!make_tiling(windows_ops[kind].name, x, size, desc, false, &s.window))
        return INGOT_NONE;
    s.factor = kind == WINDOW_SUM ? 1 / (float)ingot_shape_count(size) : 1;
    return ig_channels_first(slide(ig_channels_last(x), &s));
}

ingot_tensor ingot_max_pool(ingot_tensor x, ingot_shape window, const ingot_window_desc *desc) {
    return pool(WINDOW_MAX, x, window, desc);
}

ingot_tensor ingot_average_pool(ingot_tensor x, ingot_shape window, const ingot_window_desc *desc) {
    return pool(WINDOW_SUM, x, window, desc);
}

// The adjoint of summing over tiles.
ingot_tensor ingot_upsample(ingot_tensor x, ingot_shape scales) {
    sliding s = {.kind = WINDOW_SUM, .factor = 1};
    if (!make_tiling("upsample", x, scales, NULL, true, &s.window))
        return INGOT_NONE;
    return ig_channels_first(spread(ig_channels_last(x), INGOT_NONE, &s));
}
