// The attention primitive, forward and backward, against plain loops in doubles.
#include "base/dtype.h"
#include "base/sizes.h"
#include "support/attention.h"
#include "support/devices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    int view;
    const char *name;
} results[] = {{IG_ATTENTION_OUT, "out"},
               {IG_ATTENTION_LOG_SUM, "log_sum"},
               {IG_ATTENTION_D_Q, "d_q"},
               {IG_ATTENTION_D_K, "d_k"},
               {IG_ATTENTION_D_V, "d_v"}};

enum { FORWARD_RESULTS = 2 };

// What the running test has seen.
static struct {
    int passes, declined;
    double worst[INGOT_F16 + 1]; // by type: the relative error, in the Euclidean norm
} tally;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    require(memory, "out of memory");
    return memory;
}

static size_t count_of(const attention_tensor *tensor) {
    return (size_t)tensor->rows * tensor->columns;
}

static size_t row_offset(const attention_tensor *tensor, size_t row) {
    return tensor->offset + row * tensor->stride * ingot_dtype_size(tensor->dtype);
}

// A dense copy.
static float *gather(const attention_tensor *tensor, const unsigned char *image) {
    float *values = allocate(count_of(tensor), sizeof(float));
    for (size_t row = 0; row < tensor->rows; row++)
        ig_convert(values + row * tensor->columns, INGOT_F32, image + row_offset(tensor, row),
                   tensor->dtype, tensor->columns);
    return values;
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double factor, const float *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

// Dense tensors, by view.
typedef struct reference {
    float *given[IG_WORKSPACE];
    double *wanted[IG_WORKSPACE];
    double *scores; // one query's, by key
} reference;

static void attend(const attention_problem *problem, size_t query, size_t head, reference *r) {
    const ig_attention *a = &problem->attention;
    const int32_t *range = attention_ranges(problem, IG_ATTENTION_KEY_RANGES) + 2 * query;
    size_t size = a->head_size, at = (query * a->heads + head) * size;
    size_t step = a->key_heads * size, column = head / (a->heads / a->key_heads) * size;
    const float *q = r->given[IG_ATTENTION_Q] + at, *d_out = r->given[IG_ATTENTION_D_OUT] + at;
    const float *k = r->given[IG_ATTENTION_K] + column, *v = r->given[IG_ATTENTION_V] + column;

    double largest = -INFINITY, sum = 0;
    for (int32_t key = range[0]; key < range[1]; key++) {
        r->scores[key] = attention_sees(problem, (int32_t)query, key)
                             ? a->scale * dot(q, k + key * step, size)
                             : -INFINITY;
        largest = fmax(largest, r->scores[key]);
    }
    for (int32_t key = range[0]; key < range[1]; key++)
        sum += exp(r->scores[key] - largest);
    double log_sum = largest + log(sum);
    r->wanted[IG_ATTENTION_LOG_SUM][head * a->queries + query] = log_sum;
    // The backward pass is given the output as the device rounded it, which is checked first.
    double mean = dot(d_out, r->given[IG_ATTENTION_OUT] + at, size);
    for (int32_t key = range[0]; key < range[1]; key++) {
        double weight = exp(r->scores[key] - log_sum);
        if (weight == 0)
            continue;
        double d_score = a->scale * weight * (dot(d_out, v + key * step, size) - mean);
        add_scaled(r->wanted[IG_ATTENTION_OUT] + at, weight, v + key * step, size);
        add_scaled(r->wanted[IG_ATTENTION_D_Q] + at, d_score, k + key * step, size);
        add_scaled(r->wanted[IG_ATTENTION_D_K] + key * step + column, d_score, q, size);
        add_scaled(r->wanted[IG_ATTENTION_D_V] + key * step + column, weight, d_out, size);
    }
}

static reference reference_new(const attention_problem *problem, const unsigned char *image) {
    const ig_attention *a = &problem->attention;
    reference r = {.scores = allocate(a->keys, sizeof(double))};
    const int inputs[] = {IG_ATTENTION_Q, IG_ATTENTION_K, IG_ATTENTION_V, IG_ATTENTION_OUT,
                          IG_ATTENTION_D_OUT};
    for (size_t i = 0; i < IG_COUNT(inputs); i++)
        r.given[inputs[i]] = gather(&problem->tensors[inputs[i]], image);
    for (size_t i = 0; i < IG_COUNT(results); i++)
        r.wanted[results[i].view] =
            allocate(count_of(&problem->tensors[results[i].view]), sizeof(double));
    for (size_t head = 0; head < a->heads; head++)
        for (size_t query = 0; query < a->queries; query++)
            attend(problem, query, head, &r);
    return r;
}

static void reference_free(reference *r) {
    for (int view = 0; view < IG_WORKSPACE; view++) {
        free(r->given[view]);
        free(r->wanted[view]);
    }
    free(r->scores);
}

// The most that rounding one number changes it, relatively; for f32, that a long sum gathers.
static double roundoff(ingot_dtype dtype) {
    return dtype == INGOT_BF16 ? 0x1p-8 : dtype == INGOT_F16 ? 0x1p-11 : 4e-6;
}

// Flash attention rounds the weights and the result, and so errs by about 0.6 of
// `unit` in the Euclidean norm. The bound on each element catches a fault in a single row.
static double compare(const char *what, const float *got, const double *want, size_t count,
                      double unit) {
    double largest = 0, squares = 0, error = 0;
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, fabs(want[i]));
        squares += want[i] * want[i];
        error += (got[i] - want[i]) * (got[i] - want[i]);
    }
    // With one key, the scores' gradient is the difference of two equal numbers of about this size.
    if (largest < 1e-4) {
        largest = 1;
        squares = count;
    }
    for (size_t i = 0; i < count; i++)
        require(fabs(got[i] - want[i]) <= 4 * unit * largest,
                "%s: element %zu of %zu is %g, not %g", what, i, count, got[i], want[i]);
    error = sqrt(error / squares);
    require(error <= unit, "%s: the relative error is %.3g, over %.3g", what, error, unit);
    return error;
}

static void compare_log_sums(const char *what, const float *got, const double *want, size_t count,
                             double unit) {
    for (size_t i = 0; i < count; i++)
        require(isinf(want[i]) ? isfinite(got[i])
                               : fabs(got[i] - want[i]) <= unit + 2e-6 * fabs(want[i]),
                "%s: element %zu of %zu is %.8g, not %.8g", what, i, count, got[i], want[i]);
}

static void require_zeros_where_empty(const char *what, const attention_problem *problem, int view,
                                      const float *got) {
    const attention_tensor *tensor = &problem->tensors[view];
    const int32_t *ranges = attention_ranges(
        problem, view >= IG_ATTENTION_D_K ? IG_ATTENTION_QUERY_RANGES : IG_ATTENTION_KEY_RANGES);
    for (size_t row = 0; row < tensor->rows; row++)
        for (size_t i = 0; ranges[2 * row] == ranges[2 * row + 1] && i < tensor->columns; i++)
            require(got[row * tensor->columns + i] == 0, "%s: row %zu is not zero", what, row);
}

// A lone key's weight must be exactly 1. An error here is as large in every peaked row, where it
// then swamps the gradients.
static void require_lone_values_unchanged(const char *what, const attention_problem *problem,
                                          const float *got, const double *want) {
    const attention_tensor *tensor = &problem->tensors[IG_ATTENTION_OUT];
    const int32_t *ranges = attention_ranges(problem, IG_ATTENTION_KEY_RANGES);
    for (size_t i = 0; i < count_of(tensor); i++) {
        const int32_t *range = ranges + i / tensor->columns * 2;
        require(range[1] - range[0] != 1 || got[i] == want[i],
                "%s: element %zu is %g, not its only value %g", what, i, got[i], want[i]);
    }
}

// Checks the first `count` results in `image`, and that nothing else in it has changed.
static void check_image(const char *name, const attention_problem *problem, unsigned char *image,
                        size_t count, double sharpness) {
    ingot_dtype dtype = problem->tensors[IG_ATTENTION_Q].dtype;
    reference r = reference_new(problem, image);
    for (size_t i = 0; i < count; i++) {
        int view = results[i].view;
        const attention_tensor *tensor = &problem->tensors[view];
        float *got = gather(tensor, image);
        char what[320];
        snprintf(what, sizeof what, "%s: %s", name, results[i].name);
        // Large scores magnify their own rounding, and leave few terms to average the rest.
        double unit = roundoff(dtype) * sqrt(fmax(sharpness, 1));
        if (view == IG_ATTENTION_LOG_SUM) {
            compare_log_sums(what, got, r.wanted[view], count_of(tensor), unit);
        } else {
            double error = compare(what, got, r.wanted[view], count_of(tensor), unit);
            tally.worst[dtype] = fmax(tally.worst[dtype], error);
            require_zeros_where_empty(what, problem, view, got);
        }
        if (view == IG_ATTENTION_OUT && dtype != INGOT_F32)
            require_lone_values_unchanged(what, problem, got, r.wanted[view]);
        free(got);
        for (size_t row = 0; row < tensor->rows; row++)
            memset(image + row_offset(tensor, row), ATTENTION_POISON,
                   tensor->columns * ingot_dtype_size(tensor->dtype));
    }
    reference_free(&r);
    for (size_t i = 0; i < problem->bytes; i++)
        require(image[i] == problem->image[i], "%s: byte %zu is no result, yet changed", name, i);
}

// Runs the launches twice, from different workspaces, and gives the buffer's contents.
static unsigned char *run(const char *name, const attention_problem *problem, ig_launch *launches,
                          size_t count, const ig_choice *choices) {
    uint64_t bytes = IG_MAX(choices[0].workspace_bytes, choices[count - 1].workspace_bytes);
    ig_view all = {launches[0].views[0].buffer, 0, problem->bytes, INGOT_I32};
    ig_view workspace = {NULL, 0, ig_round_up(bytes, 4) + IG_ALIGNMENT, INGOT_I32};
    assert_ok(ig_buffer_new(test_device, workspace.bytes, &workspace.buffer));
    for (size_t i = 0; i < count; i++)
        if (choices[i].workspace_bytes)
            launches[i].views[IG_WORKSPACE] =
                (ig_view){workspace.buffer, 0, choices[i].workspace_bytes, INGOT_F32};
    ig_program *program;
    assert_ok(ig_program_new(test_device, launches, count, &program));

    unsigned char *scratch = allocate(workspace.bytes, 1), *images[2];
    for (int turn = 0; turn < 2; turn++) {
        unsigned char filling = turn ? 0x55 : ATTENTION_POISON;
        images[turn] = allocate(problem->bytes, 1);
        memset(scratch, filling, workspace.bytes);
        assert_ok(ig_device_write(test_device, workspace, scratch));
        assert_ok(ig_device_write(test_device, all, problem->image));
        assert_ok(ig_program_submit(test_device, program));
        assert_ok(ig_device_read(test_device, all, images[turn]));
        assert_ok(ig_device_read(test_device, workspace, scratch));
        for (uint64_t i = bytes; i < workspace.bytes; i++)
            require(scratch[i] == filling, "%s: wrote past its workspace", name);
    }
    require(!memcmp(images[0], images[1], problem->bytes), "%s: two runs differ", name);
    ig_program_free(test_device, program);
    ig_buffer_free(test_device, workspace.buffer);
    free(scratch);
    free(images[1]);
    return images[0];
}

// What training and generation need of every back end. CUDA's kernels lack f32, but they must take
// heads of 256 on every card.
static bool must_accept(const attention_case *spec, ingot_dtype dtype, ig_launch_kind kind) {
    bool cuda = !strcmp(ingot_device_get_info(test_device)->backend, "cuda");
    return (spec->head_size == 64 || spec->head_size == 128 || (cuda && spec->head_size == 256)) &&
           spec->layout <= LAYOUT_FUSED && spec->causal && !spec->real_lengths && !spec->window &&
           (spec->cached ? kind == IG_LAUNCH_ATTENTION : !spec->keys) &&
           !(cuda && dtype == INGOT_F32);
}

static void check_case(const attention_case *spec, ingot_dtype dtype) {
    attention_problem problem;
    require(attention_problem_init(&problem, spec, dtype), "out of memory");
    ig_buffer *buffer;
    assert_ok(ig_buffer_new(test_device, problem.bytes, &buffer));
    ig_launch launches[] = {attention_launch(&problem, IG_LAUNCH_ATTENTION, buffer),
                            attention_launch(&problem, IG_LAUNCH_ATTENTION_BACKWARD, buffer)};
    ig_choice choices[2];
    size_t count = 0;
    while (count < 2 && ig_device_choose(test_device, &launches[count], &choices[count]))
        count++;

    char sizes[96], name[256];
    ig_launch_describe(&launches[0], sizes, sizeof sizes);
    snprintf(name, sizeof name,
             "%s (batch %u, causal %d, window %u, packed %u, trunk %u, cached %u, layout %d) by %s",
             sizes, spec->batch, spec->causal, spec->window, spec->packed, spec->trunk,
             spec->cached, spec->layout, count ? choices[0].kernel : "nothing");
    require(count == 2 || !must_accept(spec, dtype, launches[count].kind), "%s: declined", name);
    tally.passes += 2;
    tally.declined += 2 - count;
    if (count) {
        unsigned char *image = run(name, &problem, launches, count, choices);
        check_image(name, &problem, image, count == 2 ? IG_COUNT(results) : FORWARD_RESULTS,
                    spec->sharpness);
        free(image);
    }
    ig_buffer_free(test_device, buffer);
    free(problem.image);
}

// An emulated GPU takes a second or more to compile each variant of each pass.
static bool is_emulated(void) {
    return ingot_device_get_info(test_device)->software;
}

static void check(attention_case spec) {
    check_case(&spec, INGOT_F32);
    check_case(&spec, INGOT_F16);
    if (!is_emulated())
        check_case(&spec, INGOT_BF16);
}

// Vulkan compiles a variant for each type, so it gets a rare case in `dtype` alone; or in f16, if
// only that reaches its matrix units.
static void check_rare(attention_case spec, ingot_dtype dtype) {
    const ingot_device_info *info = ingot_device_get_info(test_device);
    bool only_f16 = info->matrix_f16 && !info->matrix_bf16 && spec.head_size % 8 == 0;
    if (strcmp(info->backend, "vulkan") != 0)
        check(spec);
    else
        check_case(&spec, dtype == INGOT_BF16 && only_f16 ? INGOT_F16 : dtype);
}

static void check_head_size(uint32_t size, ingot_dtype dtype) {
    check_rare((attention_case){2, 70, 2, 1, size, .causal = true}, dtype);
}

static void test_lengths_around_tile_edges(void **state) {
    (void)state;
    const uint32_t lengths[] = {1, 2, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 257};
    for (size_t i = 0; i < IG_COUNT(lengths); i++)
        check((attention_case){1 + i % 2, lengths[i], 2, 2, 64, .causal = true});
}

static void test_head_sizes(void **state) {
    (void)state;
    check_head_size(128, INGOT_BF16);
    check_head_size(24, INGOT_BF16);
    check_head_size(50, INGOT_BF16);
    check_rare((attention_case){2, 2, 5, 1, 22, 200, true, .cached = 150}, INGOT_F32);
}

static void test_more_head_sizes(void **state) {
    (void)state;
    if (is_emulated()) {
        print_message("an emulated GPU would compile these for too long\n");
        skip();
    }
    const uint32_t narrow[] = {16, 32, 80, 96, 256, 7}, wide[] = {128, 1, 36, 264};
    for (size_t i = 0; i < IG_COUNT(narrow); i++)
        check_head_size(narrow[i], INGOT_BF16);
    for (size_t i = 0; i < IG_COUNT(wide); i++)
        check_head_size(wide[i], INGOT_F32);
}

static void test_grouped_queries(void **state) {
    (void)state;
    check((attention_case){2, 67, 9, 3, 64, .causal = true, .layout = LAYOUT_FUSED});
    check((attention_case){1, 130, 4, 1, 64, .causal = true});
}

static void test_layouts(void **state) {
    (void)state;
    check((attention_case){2, 72, 3, 3, 64, .causal = true, .layout = LAYOUT_FUSED});
    check((attention_case){2, 72, 4, 2, 64, .causal = true, .layout = LAYOUT_GAPS});
    check_rare((attention_case){2, 37, 4, 2, 64, .causal = true, .layout = LAYOUT_ODD}, INGOT_F16);
    check_rare((attention_case){2, 1, 4, 2, 64, 90, true, .cached = 80, .layout = LAYOUT_ODD},
               INGOT_F16);
}

static void test_every_query_sees_every_key(void **state) {
    (void)state;
    check((attention_case){3, 50, 2, 2, 64});
    check((attention_case){1, 128, 2, 1, 64});
    check((attention_case){2, 40, 2, 2, 64, .keys = 150});
    check((attention_case){2, 150, 2, 1, 64, .keys = 9});
}

static void test_packed_sequences(void **state) {
    (void)state;
    const uint32_t longest[] = {3, 40, 300};
    for (size_t i = 0; i < IG_COUNT(longest); i++)
        check((attention_case){1, 400, 2, 1, 64, .causal = true, .packed = longest[i],
                               .layout = LAYOUT_FUSED});
    check((attention_case){3, 100, 2, 2, 64, .causal = true, .packed = 70});
}

static void test_windows(void **state) {
    (void)state;
    const uint32_t windows[] = {1, 17, 64, 150};
    for (size_t i = 0; i < IG_COUNT(windows); i++)
        check((attention_case){2, 200, 2, 1, 64, .causal = true, .window = windows[i]});
    check((attention_case){1, 300, 2, 2, 64, .causal = true, .window = 33, .packed = 120});
}

static void test_trees(void **state) {
    (void)state;
    const uint32_t runs[] = {3, 40, 150};
    for (size_t i = 0; i < IG_COUNT(runs); i++)
        check((attention_case){1, 500, 2, 1, 64, .causal = true, .tree = true, .packed = runs[i],
                               .layout = LAYOUT_FUSED});
    // Whole tiles are hidden between the trunk and a branch, on and off the tiles' edges.
    check((attention_case){1, 640, 2, 2, 64, .causal = true, .tree = true, .trunk = 128,
                           .branch = 128});
    check((attention_case){1, 701, 3, 1, 64, .causal = true, .tree = true, .trunk = 150,
                           .branch = 90});
    check(
        (attention_case){1, 300, 2, 1, 64, .causal = true, .tree = true, .trunk = 1, .branch = 1});
    check((attention_case){1, 300, 2, 1, 64, .causal = true, .tree = true, .branch = 70});
    check((attention_case){1, 3, 2, 1, 64, .causal = true, .tree = true, .trunk = 1, .branch = 1});
    check((attention_case){1, 300, 2, 1, 64, .causal = true, .tree = true, .packed = 60,
                           .sharpness = 40});
    check_rare((attention_case){1, 330, 2, 1, 128, .causal = true, .tree = true, .trunk = 70,
                                .branch = 100},
               INGOT_BF16);
}

static void test_trees_with_windows(void **state) {
    (void)state;
    const uint32_t windows[] = {1, 17, 100};
    for (size_t i = 0; i < IG_COUNT(windows); i++)
        check((attention_case){1, 500, 2, 1, 64, .causal = true, .tree = true, .packed = 120,
                               .window = windows[i]});
    check((attention_case){1, 800, 2, 2, 64, .causal = true, .tree = true, .trunk = 200,
                           .branch = 290, .window = 70});
}

static void test_caches(void **state) {
    (void)state;
    const uint32_t filled[] = {1, 2, 64, 65, 333, 700};
    for (size_t i = 0; i < IG_COUNT(filled); i++)
        check((attention_case){1, 1, 6, 2, 64, 700, true, .cached = filled[i]});
    check((attention_case){3, 1, 2, 2, 64, 200, true, .cached = 12});
    check((attention_case){2, 3, 4, 2, 64, 300, true, .cached = 258});
    check((attention_case){1, 1, 6, 2, 64, 700, true, .window = 100, .cached = 555});
    check((attention_case){1, 70, 4, 2, 64, 300, true, .cached = 201});
    check_rare((attention_case){1, 1, 16, 1, 128, 300, true, .cached = 290}, INGOT_BF16);
}

static void test_real_lengths_and_empty_ranges(void **state) {
    (void)state;
    check((attention_case){4, 90, 2, 2, 64, .real_lengths = true});
    check((attention_case){4, 90, 2, 1, 64, .causal = true, .real_lengths = true,
                           .blind_padding = true});
    check((attention_case){2, 200, 2, 2, 64, .keys = 50, .causal = true});
}

// Scores of a hundred and more overflow exp() unless each row's maximum is taken out.
static void test_large_scores(void **state) {
    (void)state;
    check((attention_case){1, 200, 2, 2, 64, .causal = true, .sharpness = 40});
    check((attention_case){1, 200, 2, 1, 64, .causal = true, .packed = 90, .sharpness = 40});
    check((attention_case){1, 100, 2, 2, 64, .causal = true, .packed = 2, .sharpness = 10});
    check((attention_case){4, 1, 6, 2, 64, 700, true, .cached = 600, .sharpness = 10});
}

// On Hopper a block takes item after item, through buffers that it reuses, and narrow heads go
// forward in another kernel when sequences may be long. Short ranges keep the reference quick.
static void test_many_items(void **state) {
    (void)state;
    if (!test_device_is_gpu()) {
        print_message("so many items need a GPU\n");
        skip();
    }
    const attention_case cases[] = {
        {1, 7000, 4, 4, 64, .causal = true, .packed = 40},
        {1, 4500, 8, 2, 40, .causal = true, .tree = true, .trunk = 3, .branch = 30},
        {1, 1300, 7, 1, 64, .causal = true, .packed = 300, .sharpness = 40},
        {6, 60, 2, 1, 64, .keys = 1100, .causal = true, .real_lengths = true,
         .blind_padding = true},
        {1, 3300, 14, 2, 72, .causal = true, .packed = 12}, // in splits of unequal sizes
        {1, 4500, 4, 4, 128, .causal = true, .packed = 30},
        {1, 5000, 4, 2, 256, .causal = true, .packed = 16},
        {1, 600, 3, 1, 256, .causal = true, .tree = true, .packed = 150, .window = 90},
        {1, 500, 2, 2, 136, .causal = true, .tree = true, .trunk = 70, .branch = 140},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++)
        check_case(&cases[i], i % 3 == 2 ? INGOT_F16 : INGOT_BF16);
}

static void test_large_cases(void **state) {
    (void)state;
    if (!test_device_is_gpu()) {
        print_message("large cases need a GPU\n");
        skip();
    }
    check((attention_case){2, 1024, 2, 2, 64, .causal = true, .layout = LAYOUT_FUSED});
    check((attention_case){1, 512, 9, 3, 64, .causal = true, .layout = LAYOUT_FUSED});
    check((attention_case){1, 1100, 2, 1, 128, .causal = true, .packed = 900});
    check((attention_case){1, 9000, 2, 1, 64, .causal = true, .tree = true, .trunk = 200,
                           .branch = 300});
    // A branch's first queries reach back over more tiles than a shader has bits for.
    const attention_case far = {1,
                                70000,
                                1,
                                1,
                                64,
                                .causal = true,
                                .window = 20,
                                .tree = true,
                                .trunk = 100,
                                .branch = 17000};
    check_case(&far, INGOT_BF16);
    check_case(&far, INGOT_F32);
    check_case(&(attention_case){48, 130, 12, 4, 64, .causal = true}, INGOT_BF16);
    check_case(&(attention_case){1, 1, 32, 8, 64, 8192, true, .cached = 8000}, INGOT_BF16);
}

static int report(void **state) {
    (void)state;
    if (tally.passes)
        printf("%d of %d passes declined; worst errors: f32 %.2g, bf16 %.2g, f16 %.2g\n",
               tally.declined, tally.passes, tally.worst[INGOT_F32], tally.worst[INGOT_BF16],
               tally.worst[INGOT_F16]);
    memset(&tally, 0, sizeof tally);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_lengths_around_tile_edges, report),
        cmocka_unit_test_teardown(test_head_sizes, report),
        cmocka_unit_test_teardown(test_more_head_sizes, report),
        cmocka_unit_test_teardown(test_grouped_queries, report),
        cmocka_unit_test_teardown(test_layouts, report),
        cmocka_unit_test_teardown(test_every_query_sees_every_key, report),
        cmocka_unit_test_teardown(test_packed_sequences, report),
        cmocka_unit_test_teardown(test_windows, report),
        cmocka_unit_test_teardown(test_trees, report),
        cmocka_unit_test_teardown(test_trees_with_windows, report),
        cmocka_unit_test_teardown(test_caches, report),
        cmocka_unit_test_teardown(test_real_lengths_and_empty_ranges, report),
        cmocka_unit_test_teardown(test_large_scores, report),
        cmocka_unit_test_teardown(test_many_items, report),
        cmocka_unit_test_teardown(test_large_cases, report),
    };
    return run_on_devices(tests);
}
