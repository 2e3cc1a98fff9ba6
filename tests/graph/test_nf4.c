// NF4 against plain loops, bit for bit, and products against packed weights.
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// clang-format off
static const float levels[16] = {
    -1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1};
// clang-format on

typedef struct round_trip {
    uint8_t *bytes;
    size_t byte_count;
    float *numbers;
} round_trip;

static round_trip pack_and_expand(const float *data, int64_t count, ingot_nf4_desc desc) {
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = ingot_input(f.graph, "x", INGOT_F32, INGOT_SHAPE(count));
    ingot_tensor results[2] = {ingot_quantize_nf4(x, &desc)};
    results[1] = ingot_dequantize_nf4(results[0], INGOT_SHAPE(count), &desc);
    ingot_plan *plan;
    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){results, 2}, &plan));
    write_floats(plan, x, data);
    assert_ok(ingot_submit(plan));
    int64_t words = ingot_nf4_words(INGOT_SHAPE(count), &desc);
    round_trip trip = {allocate(words, 4), (size_t)words * 4, read_floats(plan, results[1])};
    assert_ok(ingot_read(plan, results[0], trip.bytes, trip.byte_count));
    ingot_plan_free(plan);
    fixture_free(f);
    return trip;
}

static void free_trip(round_trip trip) {
    free(trip.bytes);
    free(trip.numbers);
}

static int code_at(const round_trip *trip, int64_t i, bool low_first) {
    return trip->bytes[i / 2] >> (i % 2 == low_first ? 4 : 0) & 15;
}

static void check_block(const float *x, int64_t first, int64_t end, float stored_scale,
                        const round_trip *trip, bool low_first) {
    float scale = 0;
    for (int64_t i = first; i < end; i++)
        scale = fmaxf(scale, fabsf(x[i]));
    require(stored_scale == scale, "the scale at %lld is %a, not %a", (long long)first,
            stored_scale, scale);
    for (int64_t i = first; i < end; i++) {
        float scaled = scale > 0 ? x[i] * (1 / scale) : 0;
        int code = 0;
        while (code < 15 && scaled > (levels[code] + levels[code + 1]) / 2)
            code++;
        require(code_at(trip, i, low_first) == code && trip->numbers[i] == levels[code] * scale,
                "element %lld, %a, has code %d, not %d, and comes back as %a", (long long)i, x[i],
                code_at(trip, i, low_first), code, trip->numbers[i]);
    }
}

static void check_exactly(const float *x, int64_t count, ingot_nf4_desc desc) {
    round_trip trip = pack_and_expand(x, count, desc);
    int64_t size = desc.block_size ? desc.block_size : 64;
    const uint8_t *scales = trip.bytes + (count + 7) / 8 * 4;
    for (int64_t first = 0; first < count; first += size, scales += sizeof(float)) {
        float scale;
        memcpy(&scale, scales, sizeof scale);
        check_block(x, first, size < count - first ? first + size : count, scale, &trip,
                    desc.low_first);
    }
    assert_ptr_equal(scales, trip.bytes + trip.byte_count);
    free_trip(trip);
}

static void any_count_and_block_size_match_plain_loops(void **state) {
    (void)state;
    static const int64_t cases[][2] = {
        {0, 0},     {1, 0},       {1, 1},        {7, 1},         {63, 0},    {64, 0},
        {65, 0},    {257, 2},     {1031, 7},     {1031, 8},      {1031, 16}, {1031, 48},
        {2049, 32}, {8191, 256},  {8192, 257},   {8193, 4096},   {16448, 0}, {16449, 0},
        {70001, 3}, {9001, 9001}, {9001, 65536}, {5, INT64_MAX},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        float *x = random_floats(i, cases[i][0]);
        check_exactly(x, cases[i][0], (ingot_nf4_desc){cases[i][1], .low_first = i % 2});
        free(x);
    }
}

static void mxfp4_rounds_to_the_nearest_even_code(void **state) {
    (void)state;
    enum { BLOCK = 32, LENGTH = 8300, SCALES_AT = (LENGTH + 7) / 8 * 4 };
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    float *x = random_floats(3, LENGTH);
    for (int i = 0; i < LENGTH; i++) // sixteenths make many ties
        x[i] = i < BLOCK ? 0 : ldexpf(roundf(16 * x[i]), i / BLOCK % 120 - 60);
    x[LENGTH - 1] = INFINITY;
    round_trip trip = pack_and_expand(x, LENGTH, (ingot_nf4_desc){.format = INGOT_MXFP4});
    for (int i = 0; i < LENGTH / BLOCK * BLOCK; i++) {
        float largest = 0x1p-124F;
        for (int j = 0; j < BLOCK; j++)
            largest = fmaxf(largest, fabsf(x[i - i % BLOCK + j]));
        int power = ilogbf(largest) - 2, code = 0;
        float size = ldexpf(fabsf(x[i]), -power);
        for (int other = 1; other < 8; other++) {
            float gain = fabsf(size - sizes[code]) - fabsf(size - sizes[other]);
            code = gain > 0 || (gain == 0 && other % 2 == 0) ? other : code;
        }
        assert_int_equal(trip.bytes[SCALES_AT + i / BLOCK], power + 127);
        assert_int_equal(code_at(&trip, i, true), code + (x[i] < 0 ? 8 : 0));
        assert_true(trip.numbers[i] == copysignf(ldexpf(sizes[code], power), x[i]));
    }
    assert_false(isfinite(trip.numbers[LENGTH - 2]));
    free_trip(trip);
    free(x);
}

// With few choices each row reads the codes, and with more the matrices are expanded.
static void packed_experts_match_their_expansion(void **state) {
    (void)state;
    enum { EXPERTS = 5, INPUTS = 96, OUTPUTS = 22, MOST_TOKENS = 90 };
    const ingot_shape shape = INGOT_SHAPE(EXPERTS, OUTPUTS, INPUTS);
    float *numbers = random_floats(5, EXPERTS * OUTPUTS * INPUTS);
    int32_t choices[2 * MOST_TOKENS];
    for (int i = 0; i < 2 * MOST_TOKENS; i++)
        choices[i] = (i * i + 4) % EXPERTS;
    for (int turn = 0; turn < 4; turn++) {
        int64_t tokens = turn % 2 ? MOST_TOKENS : 3;
        ingot_nf4_desc desc = {.format = turn < 2 ? INGOT_NF4 : INGOT_MXFP4};
        round_trip trip = pack_and_expand(numbers, ingot_shape_count(shape), desc);
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_shape words = INGOT_SHAPE(ingot_nf4_words(shape, &desc));
        ingot_tensor matrices[] = {
            ingot_dequantize_nf4(ingot_constant(f.graph, INGOT_I32, words, trip.bytes), shape,
                                 &desc),
            ingot_constant(f.graph, INGOT_F32, shape, trip.numbers)};
        ingot_tensor routes = ingot_route(
            ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(tokens, 2), choices), EXPERTS);
        ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(tokens, INPUTS), numbers);
        ingot_grouped_matmul_desc linear = {
            true, ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(EXPERTS, OUTPUTS), numbers)};
        ingot_tensor y[2];
        for (int i = 0; i < 2; i++)
            y[i] = ingot_combine(
                ingot_grouped_matmul(ingot_dispatch(x, routes), matrices[i], routes, &linear),
                routes, INGOT_NONE);
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){y, 2}, &plan));
        assert_ok(ingot_submit(plan));
        float *got = read_floats(plan, y[0]), *want = read_floats(plan, y[1]);
        for (int64_t i = 0; i < tokens * OUTPUTS; i++)
            require(fabsf(got[i] - want[i]) < 1e-4F, "turn %d gives %g, not %g", turn, got[i],
                    want[i]);
        free(got);
        free(want);
        ingot_plan_free(plan);
        fixture_free(f);
        free_trip(trip);
    }
    free(numbers);
}

// A reciprocal that is off in its last bit gives some of these the neighbouring code.
static void numbers_beside_each_boundary_round_as_on_the_host(void **state) {
    (void)state;
    enum { BLOCK = 64, BLOCKS = 300 };
    float *x = random_floats(1, BLOCK * BLOCKS);
    for (int number = 0; number < BLOCKS; number++) {
        float *block = x + number * BLOCK;
        block[0] = ldexpf(number < 2 ? 1 : 1.5F + block[0] / 2, number % 200 - 100);
        for (int i = 0; i < 15; i++) {
            float boundary = (levels[i] + levels[i + 1]) / 2 * block[0];
            block[1 + 3 * i] = nextafterf(boundary, -INFINITY);
            block[2 + 3 * i] = boundary;
            block[3 + 3 * i] = nextafterf(boundary, INFINITY);
        }
        memset(block + 46, 0, (BLOCK - 46) * sizeof *block);
    }
    memset(x, 0, BLOCK * sizeof *x);
    check_exactly(x, BLOCK * BLOCKS, (ingot_nf4_desc){0});
    free(x);
}

static void a_block_with_nan_or_infinity_does_not_come_back_finite(void **state) {
    (void)state;
    for (int64_t size = 64; size <= 512; size *= 8) {
        float *x = random_floats(2, 3 * size);
        x[5] = NAN;
        x[2 * size + 9] = -INFINITY;
        round_trip trip = pack_and_expand(x, 3 * size, (ingot_nf4_desc){size});
        for (int64_t i = 0; i < 3 * size; i++)
            assert_int_equal(!isfinite(trip.numbers[i]), i / size != 1);
        free_trip(trip);
        free(x);
    }
}

static uint32_t fnv1a(const void *data, size_t bytes) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 16777619U;
    return hash;
}

// The hashes are of what bitsandbytes 0.50 gives for these numbers, whose sums are exact.
static void the_bytes_are_those_of_bitsandbytes(void **state) {
    (void)state;
    enum { NUMBERS = 32768 };
    static const uint32_t hashes[2][2] = {{0x345ab86a, 0x5d74bc4f}, {0x32d40a6c, 0x2e1395d6}};
    float *x = allocate(NUMBERS, sizeof *x);
    for (int i = 0; i < NUMBERS; i++)
        x[i] = (float)((i * 7919 % 211 - 105) * (1 + i / 64 * 37 % 101)) / 4096;
    for (int twice = 0; twice <= 1; twice++) {
        round_trip trip = pack_and_expand(x, NUMBERS, (ingot_nf4_desc){.quantize_scales = twice});
        assert_int_equal(fnv1a(trip.bytes, trip.byte_count), hashes[twice][0]);
        assert_int_equal(fnv1a(trip.numbers, NUMBERS * sizeof(float)), hashes[twice][1]);
        free_trip(trip);
    }
    free(x);
}

// Scales here are at most 1, and a level for them is never further off than 0.71% of that.
static void check_quantized_scales(const float *x, int64_t count, int64_t block_size) {
    round_trip plain = pack_and_expand(x, count, (ingot_nf4_desc){block_size});
    round_trip twice = pack_and_expand(x, count, (ingot_nf4_desc){block_size, false, true});
    assert_memory_equal(plain.bytes, twice.bytes, (size_t)count / 2);
    for (int64_t i = 0; i < count; i++)
        require(fabsf(plain.numbers[i] - twice.numbers[i]) <= 0.0071F,
                "element %lld is %g, and %g with f32 scales", (long long)i, twice.numbers[i],
                plain.numbers[i]);
    free_trip(plain);
    free_trip(twice);
}

static void quantized_scales_keep_the_codes_and_nearly_the_numbers(void **state) {
    (void)state;
    static const int64_t cases[][2] = {{0, 64}, {1, 64}, {1031, 5}, {4096, 16}, {65537, 1}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        float *x = random_floats(i, cases[i][0]);
        check_quantized_scales(x, cases[i][0], cases[i][1]);
        free(x);
    }
    ingot_nf4_desc twice = {.quantize_scales = true};
    assert_int_equal(ingot_nf4_words(INGOT_SHAPE(4096, 4096), &twice), 2097152 + 65536 + 1025);
}

static void over_2_to_the_24_elements(void **state) {
    (void)state;
    if (!test_device_is_gpu())
        skip();
    enum { NUMBERS = (1 << 24) + 100003 };
    float *x = random_floats(3, NUMBERS);
    check_exactly(x, NUMBERS, (ingot_nf4_desc){0});
    check_exactly(x, NUMBERS, (ingot_nf4_desc){NUMBERS - 1, .low_first = true});
    check_quantized_scales(x, NUMBERS, 64);
    free(x);
}

// Products.

// Two layers on one input, whose results lie side by side.
typedef struct layers {
    int64_t rows, inputs, outputs[2];
    ingot_nf4_desc nf4;
    bool biased, rectified, transposed;
} layers;

// Declares a packed parameter of random numbers. Gives what they come back as, to be freed.
static float *packed_weight(fixture f, const char *name, ingot_shape shape, ingot_nf4_desc desc,
                            ingot_tensor *weight) {
    int64_t count = ingot_shape_count(shape);
    float *numbers = random_floats((uint64_t)name[0], count);
    round_trip trip = pack_and_expand(numbers, count, desc);
    ingot_param_desc packed = {INGOT_SHAPE(ingot_nf4_words(shape, &desc)), INGOT_I32,
                               INGOT_PARAM_FROZEN};
    *weight = ingot_dequantize_nf4(ingot_param(f.graph, name, &packed), shape, &desc);
    assert_ok(ingot_params_write(f.params, name, INGOT_SLOT_VALUE, INGOT_I32, trip.bytes,
                                 trip.byte_count / 4));
    free(numbers);
    free(trip.bytes);
    return trip.numbers;
}

// The result, and x's gradient where the result itself flows back: that of half its squares' sum.
static void expect(const layers *c, const float *x, float *const weights[2], const float *bias,
                   double *y, double *dx) {
    for (int64_t row = 0; row < c->rows; row++, x += c->inputs, dx += c->inputs) {
        for (int layer = 0; layer < 2; layer++) {
            int64_t step = c->transposed ? c->outputs[layer] : 1;
            for (int64_t output = 0; output < c->outputs[layer]; output++, y++) {
                const float *w = weights[layer] + output * (c->transposed ? 1 : c->inputs);
                *y = c->biased ? bias[output] : 0;
                for (int64_t i = 0; i < c->inputs; i++)
                    *y += (double)x[i] * w[i * step];
                *y = c->rectified ? fmax(*y, 0) : *y;
                for (int64_t i = 0; i < c->inputs; i++)
                    dx[i] += *y * w[i * step];
            }
        }
    }
}

static void check_product(ingot_plan *plan, ingot_tensor output, const double *want,
                          double tolerance) {
    float *got = read_floats(plan, output);
    assert_close("a product", got, want, (size_t)ingot_shape_count(ingot_tensor_shape(output)),
                 tolerance);
    free(got);
}

static void check_layers(layers c, ingot_precision precision) {
    static const double tolerances[] = {1e-5, 1e-2, 1.2e-3};
    fixture f = fixture_new(precision);
    int64_t width = c.outputs[0] + c.outputs[1];
    float *data = random_floats(4, c.rows * c.inputs), *bias = random_floats(5, width), *weights[2];
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(c.rows, c.inputs), data);
    ingot_tensor parts[2], weight;
    for (int i = 0; i < 2; i++) {
        int64_t n = c.outputs[i];
        ingot_shape shape = c.transposed ? INGOT_SHAPE(c.inputs, n) : INGOT_SHAPE(n, c.inputs);
        weights[i] = packed_weight(f, i ? "b" : "a", shape, c.nf4, &weight);
        ingot_matmul_desc how = {.transpose_b = !c.transposed};
        how.bias = c.biased ? ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(n), bias) : INGOT_NONE;
        parts[i] = ingot_activate(ingot_matmul(x, weight, &how),
                                  c.rectified ? INGOT_RELU : INGOT_IDENTITY);
    }
    ingot_tensor results[2] = {ingot_concat(parts, 2, -1)};
    ingot_gradients(results[0], results[0], &x, 1, &results[1]);
    double *y = allocate(c.rows * width, sizeof *y), *dx = allocate(c.rows * c.inputs, sizeof *dx);
    expect(&c, data, weights, bias, y, dx);
    // Alone, the forward pass has the ReLU in its product.
    for (int way = 0; way < 3; way++) {
        ingot_plan *plan;
        ingot_plan_desc desc = {results, way ? 2 : 1, .no_fusion = way == 2};
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_ok(ingot_submit(plan));
        check_product(plan, results[0], y, tolerances[precision]);
        if (way)
            check_product(plan, results[1], dx, 2 * tolerances[precision]);
        ingot_plan_free(plan);
    }
    void *const arrays[] = {data, bias, weights[0], weights[1], y, dx};
    for (size_t i = 0; i < COUNT(arrays); i++)
        free(arrays[i]);
    fixture_free(f);
}

static void products_and_their_gradients_match_plain_loops(void **state) {
    (void)state;
    static const layers cases[] = {
        {0, 16, {3, 5}},
        {2, 0, {3, 5}, .biased = true},
        {1, 16, {0, 9}},
        {1, 16, {1, 8}},
        {1, 64, {4, 8}},
        {1, 2064, {7, 3}, {.quantize_scales = true}, .biased = true},
        {3, 48, {13, 5}, {32, .low_first = true}, .biased = true, .rectified = true},
        {4, 128, {33, 2}, {16, true, true}},
        {5, 128, {32, 16}, {.quantize_scales = true}, .biased = true},
        {1, 37, {5, 7}},
        {2, 32, {5, 7}, {24}},
        {2, 32, {16, 7}, .biased = true, .transposed = true},
        {67, 131, {29, 65}, {7, .low_first = true}, .rectified = true},
    };
    bool emulated = ingot_device_get_info(test_device)->software;
    for (size_t i = 0; i < COUNT(cases); i++)
        for (size_t precision = 0; precision <= INGOT_PRECISION_F16; precision++)
            if (!emulated || precision == i % 3)
                check_layers(cases[i], (ingot_precision)precision);
    for (int64_t rows = 1; rows <= 9 && test_device_is_gpu(); rows += 8)
        check_layers((layers){rows, 4112, {4099, 64}, {.quantize_scales = true}},
                     INGOT_PRECISION_BF16);
}

// Together these two pass 128 MiB, so each is expanded and multiplied by itself.
static void large_siblings_go_in_pieces(void **state) {
    (void)state;
    if (!test_device_is_gpu() && !getenv("INGOT_TEST_THOROUGH"))
        skip();
    check_layers((layers){5, 4096, {4104, 4096}, .biased = true}, INGOT_PRECISION_F32);
}

static int count_kernels(const ingot_plan *plan, const char *name) {
    int count = 0;
    for (size_t i = 0; ingot_plan_launch(plan, i); i++)
        count += strstr(ingot_plan_launch(plan, i)->kernel, name) != NULL;
    return count;
}

static void a_plan_holds_one_expanded_weight_at_a_time(void **state) {
    (void)state;
    enum { WIDTH = 2048, LAYERS = 8 };
    ingot_shape shape = INGOT_SHAPE(WIDTH, WIDTH);
    ingot_param_desc packed = {INGOT_SHAPE(ingot_nf4_words(shape, NULL)), INGOT_I32,
                               INGOT_PARAM_FROZEN};
    for (int64_t rows = 1; rows <= 16; rows *= 16) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(rows, WIDTH), 1);
        for (char name[] = "0"; name[0] < '0' + LAYERS; name[0]++) {
            ingot_tensor w = ingot_dequantize_nf4(ingot_param(f.graph, name, &packed), shape, NULL);
            x = ingot_linear(x, w, INGOT_NONE);
        }
        ingot_plan *plan;
        ingot_plan_desc desc = {.minimize = ingot_sum(x, INGOT_ALL_AXES), .dry_run = true};
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_in_range(ingot_plan_get_memory(plan).activations_bytes, 4 * WIDTH * WIDTH,
                        3 * 4 * WIDTH * WIDTH);
        assert_int_equal(count_kernels(plan, "nf4_product"), rows == 1 ? LAYERS : 0);
        assert_int_equal(count_kernels(plan, "nf4_expand"), rows == 1 ? LAYERS : 2 * LAYERS);
        ingot_plan_free(plan);
        fixture_free(f);
    }
}

static void an_output_head_may_be_packed(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_shape shape = INGOT_SHAPE(37, 16);
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(3, 16), 1), heads[2];
    float *numbers = packed_weight(f, "head", shape, (ingot_nf4_desc){0}, &heads[0]);
    heads[1] = ingot_constant(f.graph, INGOT_F32, shape, numbers);
    ingot_tensor labels = ingot_constant(f.graph, INGOT_I32, INGOT_SHAPE(3), (int32_t[]){0, 36, 9});
    float *gradients[2];
    for (int i = 0; i < 2; i++) {
        ingot_tensor logits = ingot_linear(x, heads[i], INGOT_NONE);
        ingot_plan_desc desc = {.minimize = ingot_cross_entropy(logits, labels, INGOT_REDUCE_SUM)};
        ingot_plan *plan;
        assert_ok(ingot_compile(f.graph, &desc, &plan));
        assert_ok(ingot_submit(plan));
        gradients[i] = read_slot(f.params, "x", INGOT_SLOT_GRADIENT);
        assert_ok(ingot_params_clear_gradients(f.params));
        ingot_plan_free(plan);
    }
    assert_near("gradients", gradients[0], gradients[1], 3 * 16, 1e-6);
    free(gradients[0]);
    free(gradients[1]);
    free(numbers);
    fixture_free(f);
}

static void check_mistake(fixture *f, const char *words) {
    assert_refused(ingot_graph_get_status(f->graph), INGOT_ERROR_ARGUMENT, words);
    ingot_graph_free(f->graph);
    f->graph = ingot_graph_new(f->params);
}

static void mistakes_are_named(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_shape numbers = INGOT_SHAPE(2, 64), words = INGOT_SHAPE(18);
    const ingot_nf4_desc negative = {-3}, twice = {.quantize_scales = true};
    ingot_quantize_nf4(ingot_input(f.graph, "x", INGOT_I32, numbers), NULL);
    check_mistake(&f, "quantize_nf4: x ");
    ingot_quantize_nf4(ingot_input(f.graph, "x", INGOT_F32, numbers), &negative);
    check_mistake(&f, "quantize_nf4: the block size is -3");
    ingot_dequantize_nf4(ingot_input(f.graph, "x", INGOT_I32, words), numbers, &negative);
    check_mistake(&f, "dequantize_nf4: the block size is -3");
    ingot_dequantize_nf4(ingot_input(f.graph, "x", INGOT_F32, words), numbers, NULL);
    check_mistake(&f, "i32 [18], not f32 [18]");
    ingot_dequantize_nf4(ingot_input(f.graph, "x", INGOT_I32, words), numbers, &twice);
    check_mistake(&f, "quantized scales, packs into i32 [19], not i32 [18]");
    ingot_dequantize_nf4(ingot_input(f.graph, "x", INGOT_I32, words), INGOT_SHAPE(2, -1), NULL);
    check_mistake(&f, "[2, -1] is not a shape");
    assert_int_equal(ingot_nf4_words(INGOT_SHAPE(65536, 65536), NULL), -1);
    assert_int_equal(ingot_nf4_words(numbers, &negative), -1);
    ingot_quantize_nf4(ingot_input(f.graph, "x", INGOT_F32, numbers),
                       &(ingot_nf4_desc){64, .format = INGOT_MXFP4});
    check_mistake(&f, "INGOT_MXFP4 without a block size");
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_count_and_block_size_match_plain_loops),
        cmocka_unit_test(numbers_beside_each_boundary_round_as_on_the_host),
        cmocka_unit_test(a_block_with_nan_or_infinity_does_not_come_back_finite),
        cmocka_unit_test(the_bytes_are_those_of_bitsandbytes),
        cmocka_unit_test(quantized_scales_keep_the_codes_and_nearly_the_numbers),
        cmocka_unit_test(mxfp4_rounds_to_the_nearest_even_code),
        cmocka_unit_test(packed_experts_match_their_expansion),
        cmocka_unit_test(over_2_to_the_24_elements),
        cmocka_unit_test(products_and_their_gradients_match_plain_loops),
        cmocka_unit_test(large_siblings_go_in_pieces),
        cmocka_unit_test(a_plan_holds_one_expanded_weight_at_a_time),
        cmocka_unit_test(an_output_head_may_be_packed),
        cmocka_unit_test(mistakes_are_named),
    };
    return run_on_devices(tests);
}
