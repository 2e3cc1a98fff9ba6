// The three passes of convolution on every back end, element by element against loops in doubles.
// The op table has the options and the small sizes; these cases reach the edges of tiles.
#include "base/random.h"
#include "base/sizes.h"
#include "device/backend.h"
#include "ingot/ops.h"
#include "support/devices.h"
#include "support/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A convolution from `channels` to `filters`, or if `transposed` the other way.
typedef struct layer {
    int64_t batch, channels, height, width, filters, size[2];
    ingot_window_desc window;
    bool transposed, rectify, unbiased;
} layer;

typedef struct mode {
    const char *name;
    ingot_params_desc store;
    double of_images, of_sums; // tolerances
} mode;

// In 16 bits the operands are exact, so only the rounding of an image is left.
static const mode modes[] = {
    {"f32", {.precision = INGOT_PRECISION_F32}, 1e-5, 2e-5},
    {"f16", {.precision = INGOT_PRECISION_F16}, 5e-4, 2e-5},
    {"bf16", {.precision = INGOT_PRECISION_BF16}, 4e-3, 2e-5},
    {"tf32", {.precision = INGOT_PRECISION_F32, .tf32 = true}, 1.5e-3, 1.5e-3},
};

enum { X, WEIGHT, BIAS, Y, TENSORS };

// For the first three, what is given and its gradient; for Y, its gradient and itself.
typedef struct problem {
    layer layer;
    int64_t down, across;
    ingot_shape shapes[TENSORS];
    float *given[TENSORS], *got[TENSORS];
    double *want[TENSORS];
    char kernel[64]; // the first that multiplies
    bool matrix_units;
    int cudnn_passes;
} problem;

static void make_problem(problem *p, layer l, const mode *how) {
    ingot_window_desc *w = &l.window;
    int64_t sides[] = {l.height, l.width}, places[2];
    for (int i = 0; i < 2; i++) {
        w->stride[i] = IG_MAX(w->stride[i], 1);
        w->dilation[i] = IG_MAX(w->dilation[i], 1);
        int64_t room = sides[i] + 2 * w->padding[i] - (l.size[i] - 1) * w->dilation[i] - 1;
        places[i] = room / w->stride[i] + 1;
        w->output_padding[i] = l.transposed ? room % w->stride[i] : 0;
    }
    w->groups = IG_MAX(w->groups, 1);
    *p = (problem){l, places[0], places[1]};
    p->shapes[l.transposed ? Y : X] = INGOT_SHAPE(l.batch, l.channels, l.height, l.width);
    p->shapes[l.transposed ? X : Y] = INGOT_SHAPE(l.batch, l.filters, p->down, p->across);
    p->shapes[WEIGHT] = INGOT_SHAPE(l.filters, l.channels / w->groups, l.size[0], l.size[1]);
    p->shapes[BIAS] = INGOT_SHAPE(p->shapes[Y].dims[1]);
    ig_random random = {(uint64_t)ingot_shape_count(p->shapes[X])};
    float grain = how->store.precision == INGOT_PRECISION_F32 ? 1 << 23 : 64;
    for (int i = 0; i < TENSORS; i++) {
        int64_t count = ingot_shape_count(p->shapes[i]);
        p->given[i] = allocate(count, sizeof(float));
        p->want[i] = allocate(count, sizeof(double));
        for (int64_t j = 0; j < count; j++)
            p->given[i][j] =
                floorf((float)(2 * ig_random_uniform(&random) - 1) * grain + 0.5F) / grain;
    }
}

static void free_problem(problem *p) {
    for (int i = 0; i < TENSORS; i++) {
        free(p->given[i]);
        free(p->got[i]);
        free(p->want[i]);
    }
}

static void run(problem *p, const mode *how) {
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, &how->store, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor in[TENSORS], out[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        in[i] = ingot_input(graph, NULL, INGOT_F32, p->shapes[i]);
    out[Y] = (p->layer.transposed ? ingot_convolve_transposed : ingot_convolve)(
        in[X], in[WEIGHT], p->layer.unbiased ? INGOT_NONE : in[BIAS], &p->layer.window);
    out[Y] = ingot_activate(out[Y], p->layer.rectify ? INGOT_RELU : INGOT_IDENTITY);
    ingot_gradients(out[Y], in[Y], in, Y, out);
    ingot_plan *plan;
    assert_ok(
        ingot_compile(graph, &(ingot_plan_desc){.outputs = out, .output_count = TENSORS}, &plan));
    for (int i = 0; i < TENSORS; i++)
        write_floats(plan, in[i], p->given[i]);
    assert_ok(ingot_submit(plan));
    for (int i = 0; i < TENSORS; i++)
        p->got[i] = read_floats(plan, out[i]);
    const ingot_launch_info *launch;
    for (size_t i = 0; !p->kernel[0] && (launch = ingot_plan_launch(plan, i)); i++) {
        if (launch->flops > 0)
            snprintf(p->kernel, sizeof p->kernel, "%s", launch->kernel);
        p->matrix_units = launch->matrix_units;
    }
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)); i++)
        p->cudnn_passes += strstr(launch->kernel, "cudnn") != NULL;
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
}

// One weight's share of all three passes, between a plane of the image and one of places.
static void add_tap(problem *p, int64_t weight, int64_t image, int64_t places) {
    const layer *l = &p->layer;
    const ingot_window_desc *w = &l->window;
    int fine = l->transposed ? Y : X, coarse = l->transposed ? X : Y;
    int64_t top = weight / l->size[1] % l->size[0] * w->dilation[0] - w->padding[0];
    int64_t left = weight % l->size[1] * w->dilation[1] - w->padding[1];
    double factor = p->given[WEIGHT][weight], sum = 0;
    for (int64_t i = 0, y = top; i < p->down; i++, y += w->stride[0]) {
        int64_t row = (image * l->height + y) * l->width, at = (places * p->down + i) * p->across;
        for (int64_t j = 0, x = left; j < p->across; j++, x += w->stride[1]) {
            if (y < 0 || y >= l->height || x < 0 || x >= l->width)
                continue;
            double pixel = p->given[fine][row + x], place = p->given[coarse][at + j];
            p->want[coarse][at + j] += factor * pixel;
            p->want[fine][row + x] += factor * place;
            sum += pixel * place;
        }
    }
    p->want[WEIGHT][weight] += sum;
}

// A ReLU's slope is taken from the device's result, since rounding decides it near zero.
static void compute_reference(problem *p) {
    const layer *l = &p->layer;
    int64_t count = ingot_shape_count(p->shapes[Y]);
    int64_t area = p->shapes[Y].dims[2] * p->shapes[Y].dims[3];
    for (int64_t i = 0; i < count; i++) {
        int64_t channel = i / area % p->shapes[Y].dims[1];
        if (l->rectify && p->got[Y][i] == 0)
            p->given[Y][i] = 0;
        if (l->unbiased)
            continue;
        p->want[Y][i] = p->given[BIAS][channel];
        p->want[BIAS][channel] += p->given[Y][i];
    }
    int64_t inputs = l->channels / l->window.groups, outputs = l->filters / l->window.groups;
    int64_t taps = l->size[0] * l->size[1];
    for (int64_t plane = 0; plane < l->batch * l->filters; plane++)
        for (int64_t i = 0; i < inputs * taps; i++)
            add_tap(p, plane % l->filters * inputs * taps + i, plane / outputs * inputs + i / taps,
                    plane);
    for (int64_t i = 0; i < count && l->rectify; i++)
        p->want[Y][i] = fmax(p->want[Y][i], 0);
}

// Gives the number of passes that cuDNN ran.
static int check_in(layer l, const mode *how) {
    static const char *const names[] = {"dx", "d_weight", "d_bias", "y"};
    problem p;
    make_problem(&p, l, how);
    run(&p, how);
    compute_reference(&p);
    for (int i = TENSORS - 1; i >= 0; i--) {
        char what[200];
        snprintf(what, sizeof what, "%s of %dx%dx%dx%d%s under %d windows of %dx%d, %s, by %s",
                 names[i], (int)l.batch, (int)l.channels, (int)l.height, (int)l.width,
                 l.transposed ? " transposed" : "", (int)l.filters, (int)l.size[0], (int)l.size[1],
                 how->name, p.kernel);
        assert_close(what, p.got[i], p.want[i], (size_t)ingot_shape_count(p.shapes[i]),
                     i == X || i == Y ? how->of_images : how->of_sums);
    }
    free_problem(&p);
    return p.cudnn_passes;
}

// Only a real GPU has TF32. An emulated one compiles so slowly that cases take turns at the modes.
static void check_all(const layer *layers, size_t count) {
    bool emulated = !test_device_is_gpu() && !getenv("INGOT_TEST_THOROUGH") &&
                    strcmp(ingot_device_get_info(test_device)->backend, "cpu") != 0;
    for (size_t i = 0; i < count; i++)
        for (size_t m = 0; m < IG_COUNT(modes) - !test_device_is_gpu(); m++)
            if (!emulated || m == i % 2)
                check_in(layers[i], &modes[m]);
}

#define CHECK_ALL(...)                                                                             \
    check_all((const layer[]){__VA_ARGS__}, sizeof((const layer[]){__VA_ARGS__}) / sizeof(layer))
#define PADDED .padding = {1, 1}

static void sizes_around_tile_edges(void **state) {
    (void)state;
    CHECK_ALL({1, 8, 1, 127, 31, {1, 4}}, {1, 16, 8, 16, 32, {2, 2}, {PADDED}},
              {1, 13, 3, 43, 33, {3, 3}, {PADDED}}, {1, 43, 4, 5, 63, {1, 3}},
              {2, 32, 9, 9, 64, {2, 2}}, {1, 9, 1, 1, 65, {3, 3}, {PADDED}},
              {1, 127, 5, 2, 129, {1, 2}}, {1, 257, 3, 3, 2, {2, 1}}, {3, 8, 4, 3, 193, {3, 1}});
}

// Large enough that an emulated GPU moves whole vectors, and fetches ahead.
static void whole_vectors(void **state) {
    (void)state;
    CHECK_ALL({2, 32, 13, 11, 64, {3, 3}, {PADDED}, .rectify = true},
              {1, 128, 9, 15, 128, {2, 2}, {PADDED}});
}

static void strides_and_dilations(void **state) {
    (void)state;
    CHECK_ALL({2, 8, 11, 12, 16, {3, 3}, {{2, 2}, {1, 1}}},
              {2, 8, 13, 17, 8, {4, 5}, {{3, 2}, {2, 0}, {2, 3}}},
              {1, 8, 14, 14, 9, {3, 3}, {{2, 4}, {3, 3}, {2, 2}}}, // pixels that no tap reaches
              {2, 16, 7, 7, 24, {1, 1}, {{2, 2}}}, {1, 8, 2, 2, 8, {5, 5}, {{3, 3}, {2, 2}}},
              {1, 8, 20, 21, 8, {5, 5}, {{5, 5}}}, {2, 3, 23, 23, 16, {7, 7}, {{2, 2}, {3, 3}}});
}

static void transposed(void **state) {
    (void)state;
    CHECK_ALL({2, 16, 14, 14, 24, {4, 4}, {{2, 2}, {1, 1}}, true, true},
              {2, 9, 12, 9, 7, {3, 3}, {{2, 2}, {1, 1}}, true},
              {1, 3, 10, 10, 16, {4, 4}, {{2, 2}, {1, 1}}, true, true},
              {2, 16, 5, 7, 8, {1, 1}, .transposed = true, .rectify = true},
              {1, 16, 9, 8, 24, {3, 2}, {{2, 1}, .groups = 2}, true});
}

static void groups(void **state) {
    (void)state;
    CHECK_ALL({2, 32, 7, 7, 48, {3, 3}, {PADDED, .groups = 2}},
              {2, 15, 6, 5, 21, {3, 2}, {{2, 1}, .groups = 3}},
              {2, 16, 4, 4, 32, {1, 1}, {.groups = 2}},
              {1, 5, 6, 6, 10, {3, 3}, {.groups = 5}, .rectify = true});
}

static void depthwise(void **state) {
    (void)state;
    CHECK_ALL({3, 16, 9, 13, 16, {3, 3}, {PADDED, .groups = 16}, .rectify = true},
              {2, 19, 12, 11, 19, {5, 3}, {{2, 2}, {2, 1}, .groups = 19}},
              {2, 8, 1, 331, 8, {1, 4}, {.padding = {0, 9}, .dilation = {1, 3}, .groups = 8}},
              {2, 8, 8, 8, 8, {4, 4}, {{2, 2}, {1, 1}, .groups = 8}, true},
              {5, 1, 37, 41, 1, {3, 3}});
}

static const layer many_places = {7, 1, 53, 59, 8, {3, 3}, {PADDED}};

static void long_sums_are_cut_into_parts(void **state) {
    (void)state;
    CHECK_ALL(many_places, {3, 8, 31, 37, 8, {2, 2}});
}

static void same_bits_on_every_run(void **state) {
    (void)state;
    problem p[2];
    for (int i = 0; i < 2; i++) {
        make_problem(&p[i], many_places, modes);
        run(&p[i], modes);
    }
    for (int i = 0; i < TENSORS; i++)
        assert_memory_equal(p[0].got[i], p[1].got[i],
                            (size_t)ingot_shape_count(p->shapes[i]) * sizeof(float));
    free_problem(&p[0]);
    free_problem(&p[1]);
}

static void the_primitive_runs_on_the_units_promised(void **state) {
    (void)state;
    const ingot_device_info *info = ingot_device_get_info(test_device);
    bool promised[] = {false, info->matrix_f16, info->matrix_bf16, !strcmp(info->backend, "cuda")};
    for (size_t m = 0; m < IG_COUNT(modes); m++) {
        problem p;
        make_problem(&p, (layer){1, 8, 4, 4, 8, {2, 2}}, &modes[m]);
        run(&p, &modes[m]);
        require(strstr(p.kernel, "convolution") && p.matrix_units == promised[m], "%s ran as %s",
                modes[m].name, p.kernel);
        free_problem(&p);
    }
}

// Few channels usually go through patches. These would fill two buffers, and no tensor an eighth of
// one.
static void an_adjoint_needs_no_patches_that_would_not_fit(void **state) {
    (void)state;
    enum { CHANNELS = 3, FILTERS = 4, SIZE = 5, SIDE = 64 };
    uint64_t most = ingot_device_get_info(test_device)->max_buffer_bytes / sizeof(float);
    int64_t batch =
        (int64_t)(IG_MIN(most, (uint64_t)INT32_MAX) * 2 / SIDE / SIDE / SIZE / SIZE / CHANNELS);
    ingot_params *params;
    assert_ok(ingot_params_new(test_device, &modes->store, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor x = ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(batch, FILTERS, SIDE, SIDE));
    ingot_tensor w = ingot_input(graph, "w", INGOT_F32, INGOT_SHAPE(FILTERS, CHANNELS, SIZE, SIZE));
    ingot_tensor y = ingot_convolve_transposed(x, w, INGOT_NONE, NULL);
    ingot_plan *plan;
    assert_ok(ingot_compile(graph, &(ingot_plan_desc){&y, 1, .dry_run = true}, &plan));
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
}

static uint64_t real_buffer_bytes;

static int shrink_buffers(void **state) {
    (void)state;
    real_buffer_bytes = test_device->info.max_buffer_bytes;
    test_device->info.max_buffer_bytes = 256 << 10;
    return 0;
}

static int restore_buffers(void **state) {
    (void)state;
    test_device->info.max_buffer_bytes = real_buffer_bytes;
    return 0;
}

// The patches of each would take over 400 KiB.
static void narrow_adjoints_without_patches(void **state) {
    (void)state;
    if (!strcmp(test_device->info.backend, "cuda"))
        skip(); // its libraries' workspaces do not keep to a forced limit
    CHECK_ALL({2, 3, 27, 29, 4, {5, 5}, {.padding = {2, 2}}},
              {2, 2, 67, 61, 5, {6, 5}, {{2, 2}, {2, 1}}, true, true});
}

static void large_sizes(void **state) {
    (void)state;
    if (!test_device_is_gpu())
        skip();
    CHECK_ALL({6, 16, 53, 55, 136, {3, 3}, {PADDED}, .rectify = true}, {6, 128, 55, 53, 16, {2, 2}},
              {2, 64, 28, 28, 256, {3, 3}, {{2, 2}, {1, 1}}});
    // Over 2^24 elements in the result, and then in the image.
    for (size_t m = 0; m < 3; m += 2) {
        check_in((layer){17, 8, 127, 126, 64, {1, 2}}, &modes[m]);
        check_in((layer){17, 64, 127, 126, 8, {2, 2}, {{2, 1}}}, &modes[m]);
    }
    check_in((layer){17, 64, 127, 126, 64, {2, 2}, {.groups = 64}}, modes);
}

// Of over 1.5 billion operations each. Where INGOT_CUDNN names the library, it must take its share.
static void layers_for_cudnn(void **state) {
    (void)state;
    static const struct {
        layer layer;
        int in_f32, in_16_bits; // passes that are cuDNN's
    } cases[] = {
        {{10, 64, 33, 35, 128, {3, 3}, {PADDED}, .unbiased = true}, 3, 2},
        {{8, 72, 41, 38, 136, {5, 3}, {{2, 1}, {2, 0}, {1, 2}}, true, .unbiased = true}, 3, 2},
        {{10, 128, 33, 35, 256, {3, 3}, {PADDED, .groups = 4}, .rectify = true}, 1, 1},
    };
    if (strcmp(ingot_device_get_info(test_device)->backend, "cuda") != 0)
        skip();
    const char *library = getenv("INGOT_CUDNN");
    bool named = library && *library && strcmp(library, "off") != 0;
    int all = 0;
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        for (size_t m = i % 2; m < IG_COUNT(modes); m += i == 0 ? 1 : 2) {
            int passes = check_in(cases[i].layer, &modes[m]);
            bool wide = modes[m].store.precision == INGOT_PRECISION_F32;
            require(!named || passes == (wide ? cases[i].in_f32 : cases[i].in_16_bits),
                    "cuDNN ran %d passes of layer %zu in %s", passes, i, modes[m].name);
            all += passes;
        }
    }
    if (all == 0)
        skip(); // it is not installed, and our own kernels were right
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_around_tile_edges),
        cmocka_unit_test(whole_vectors),
        cmocka_unit_test(strides_and_dilations),
        cmocka_unit_test(transposed),
        cmocka_unit_test(groups),
        cmocka_unit_test(depthwise),
        cmocka_unit_test(long_sums_are_cut_into_parts),
        cmocka_unit_test(same_bits_on_every_run),
        cmocka_unit_test(the_primitive_runs_on_the_units_promised),
        cmocka_unit_test(an_adjoint_needs_no_patches_that_would_not_fit),
        cmocka_unit_test_setup_teardown(narrow_adjoints_without_patches, shrink_buffers,
                                        restore_buffers),
        cmocka_unit_test(large_sizes),
        cmocka_unit_test(layers_for_cudnn),
    };
    return run_on_devices(tests);
}
