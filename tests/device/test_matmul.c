// The product primitive on every back end, against loops in doubles.
#include "base/dtype.h"
#include "base/random.h"
#include "base/sizes.h"
#include "device/device.h"
#include "support/devices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum layout {
    DENSE,
    PADDED, // strides are multiples of 64 elements, as those of logits are
    ODD,    // strides and offsets are aligned to one element only
} layout;

typedef struct spec {
    uint32_t m, n, k;
    const char *transposes; // "nn", "nt", "tn" or "tt"
    ingot_dtype a, b, c;
    layout layout;
    uint32_t batch; // 0 for 1
    bool shared_b;  // one B serves the whole batch
    bool bias, accumulate, before;
    ingot_dtype bias_dtype;
    ig_epilogue epilogue;
    bool live;
    float size; // of the results; 0 for 1
} spec;

// Everything lies in one buffer, among bytes that read as NaN in every type.
typedef struct problem {
    spec spec;
    ig_launch launch;
    char name[160];
    uint64_t bytes;
    unsigned char *image, *result;
    double *values[IG_MATMUL_BEFORE + 1]; // of the inputs, as [batch, outer, k] or [batch, m, n]
} problem;

static const char *const all_transposes[] = {"nt", "nn", "tn", "tt"};
static const ingot_dtype all_dtypes[] = {INGOT_F32, INGOT_BF16, INGOT_F16};

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(IG_MAX(count, 1U), size);
    require(memory, "out of memory");
    return memory;
}

static ig_strides place(problem *p, int view, ingot_dtype dtype, uint32_t batch, uint32_t rows,
                        uint32_t columns) {
    layout how = p->spec.layout;
    uint32_t row = how == DENSE    ? columns
                   : how == PADDED ? (uint32_t)ig_round_up(columns, 64)
                                   : (columns + 2) | 1;
    ig_strides strides = {row, rows * row + (how == ODD ? 3 : 0)};
    uint64_t size = ingot_dtype_size(dtype);
    uint64_t offset = ig_round_up(p->bytes + 1, IG_ALIGNMENT) + (how == ODD ? size : 0);
    uint64_t count = (uint64_t)(batch - 1) * strides.batch + (uint64_t)(rows - 1) * row + columns;
    p->launch.views[view] = (ig_view){NULL, offset, count * size, dtype};
    p->bytes = offset + count * size;
    return strides;
}

static void lay_out(problem *p) {
    const spec *s = &p->spec;
    ig_matmul *product = &p->launch.matmul;
    bool ta = s->transposes[0] == 't', tb = s->transposes[1] == 't';
    *product = (ig_matmul){s->batch, s->m, s->n, s->k, ta, tb, s->accumulate, s->epilogue};
    product->a = place(p, IG_MATMUL_A, s->a, s->batch, ta ? s->k : s->m, ta ? s->m : s->k);
    product->b =
        place(p, IG_MATMUL_B, s->b, s->shared_b ? 1 : s->batch, tb ? s->n : s->k, tb ? s->k : s->n);
    product->b.batch *= !s->shared_b;
    product->c = place(p, IG_MATMUL_C, s->c, s->batch, s->m, s->n);
    if (s->before)
        place(p, IG_MATMUL_BEFORE, s->c, s->batch, s->m, s->n);
    if (s->bias)
        place(p, IG_MATMUL_BIAS, s->bias_dtype, 1, 1, s->n);
    if (s->live)
        place(p, IG_MATMUL_LIVE, INGOT_I32, 1, 1, 1);
    p->bytes = ig_round_up(p->bytes + 1, IG_ALIGNMENT);
}

static uint64_t offset_of(const problem *p, int view, ig_strides strides, size_t batch, size_t row,
                          size_t column) {
    const ig_view *where = &p->launch.views[view];
    return where->offset +
           (batch * strides.batch + row * strides.row + column) * ingot_dtype_size(where->dtype);
}

// Gives [batch, rows, columns] random values, which are stored transposed if `turned`.
static void fill(problem *p, int view, ig_strides strides, const uint32_t sizes[3], bool turned,
                 double size) {
    ig_random random = {(uint64_t)view * 1000003 + p->bytes};
    ingot_dtype dtype = p->launch.views[view].dtype;
    // cuBLASLt rounds a bias to C's type, so there it gets values which that type holds exactly.
    bool coarse =
        view == IG_MATMUL_BIAS && strcmp(ingot_device_get_info(test_device)->backend, "cuda") == 0;
    double *value = p->values[view] =
        allocate((size_t)sizes[0] * sizes[1] * sizes[2], sizeof(double));
    for (size_t batch = 0; batch < sizes[0]; batch++) {
        for (size_t i = 0; i < sizes[1]; i++) {
            for (size_t j = 0; j < sizes[2]; j++) {
                float x = (float)((2 * ig_random_uniform(&random) - 1) * size);
                x = coarse ? roundf(x * 128) / 128 : x;
                unsigned char *at =
                    p->image + offset_of(p, view, strides, batch, turned ? j : i, turned ? i : j);
                ig_convert(at, dtype, &x, INGOT_F32, 1);
                ig_convert(&x, INGOT_F32, at, dtype, 1);
                *value++ = x;
            }
        }
    }
}

static void make_problem(problem *p, spec s) {
    s.batch = IG_MAX(s.batch, 1U);
    s.size = s.size ? s.size : 1;
    *p = (problem){s, {.kind = IG_LAUNCH_MATMUL, .label = "test"}};
    snprintf(p->name, sizeof p->name, "%u of %ux%ux%u %s, %s by %s to %s, layout %d, epilogue %d",
             s.batch, s.m, s.n, s.k, s.transposes, ingot_dtype_name(s.a), ingot_dtype_name(s.b),
             ingot_dtype_name(s.c), s.layout, s.epilogue);
    lay_out(p);
    p->image = memset(allocate(p->bytes, 1), 0xff, p->bytes);
    p->result = allocate(p->bytes, 1);
    ig_matmul *product = &p->launch.matmul;
    fill(p, IG_MATMUL_A, product->a, (uint32_t[]){s.batch, s.m, s.k}, product->transpose_a, 1);
    fill(p, IG_MATMUL_B, product->b, (uint32_t[]){s.shared_b ? 1 : s.batch, s.n, s.k},
         !product->transpose_b, 3 * s.size / sqrt(s.k));
    if (s.accumulate)
        fill(p, IG_MATMUL_C, product->c, (uint32_t[]){s.batch, s.m, s.n}, false, 1);
    if (s.bias)
        fill(p, IG_MATMUL_BIAS, product->c, (uint32_t[]){1, 1, s.n}, false, 1);
    product->needless_up_to = 6;
    if (s.live)
        memcpy(p->image + p->launch.views[IG_MATMUL_LIVE].offset, &(int32_t){7}, sizeof(int32_t));
}

static void free_problem(problem *p) {
    for (size_t i = 0; i < IG_COUNT(p->values); i++)
        free(p->values[i]);
    free(p->image);
    free(p->result);
}

// Fills `result`, unless the device declines. `choice` may be NULL.
static bool run(problem *p, ig_choice *choice) {
    ig_buffer *buffer, *workspace = NULL;
    assert_ok(ig_buffer_new(test_device, p->bytes, &buffer));
    ig_launch launch = p->launch;
    for (int view = 0; view <= IG_MATMUL_BEFORE; view++)
        launch.views[view].buffer = launch.views[view].bytes ? buffer : NULL;
    ig_choice chosen;
    bool accepted = ig_device_choose(test_device, &launch, &chosen);
    if (accepted && chosen.workspace_bytes) {
        uint64_t bytes = chosen.workspace_bytes;
        assert_ok(ig_buffer_new(test_device, bytes, &workspace));
        launch.views[IG_WORKSPACE] = (ig_view){workspace, 0, bytes};
        void *poison = memset(allocate(bytes, 1), 0xff, bytes);
        assert_ok(ig_device_write(test_device, launch.views[IG_WORKSPACE], poison));
        free(poison);
    }
    if (accepted) {
        ig_view all = {buffer, 0, p->bytes};
        assert_ok(ig_device_write(test_device, all, p->image));
        assert_ok(ig_device_run(test_device, &launch, 1));
        assert_ok(ig_device_read(test_device, all, p->result));
    }
    if (choice)
        *choice = chosen;
    ig_buffer_free(test_device, workspace);
    ig_buffer_free(test_device, buffer);
    return accepted;
}

static double exact_sum(const problem *p, size_t batch, size_t row, size_t column) {
    const spec *s = &p->spec;
    const double *a = p->values[IG_MATMUL_A] + (batch * s->m + row) * s->k;
    const double *b = p->values[IG_MATMUL_B] + ((s->shared_b ? 0 : batch) * s->n + column) * s->k;
    double sum = s->bias ? p->values[IG_MATMUL_BIAS][column] : 0;
    for (size_t i = 0; i < s->k; i++)
        sum += a[i] * b[i];
    return sum + (s->accumulate ? p->values[IG_MATMUL_C][(batch * s->m + row) * s->n + column] : 0);
}

static double activate(ig_epilogue epilogue, double x) {
    if (epilogue == IG_EPILOGUE_GELU_TANH)
        return x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
    return epilogue == IG_EPILOGUE_RELU ? fmax(x, 0) : x;
}

// Checks an element against the exact `sum`, and then restores its first bytes. It may be off by
// f32's error in the sum and by one rounding; or by two, where an epilogue or a 16-bit C takes a
// rounded sum.
static void check_element(problem *p, int view, const size_t at[3], double sum) {
    const spec *s = &p->spec;
    ig_epilogue epilogue = view == IG_MATMUL_C ? s->epilogue : IG_EPILOGUE_NONE;
    double want = activate(epilogue, sum);
    double rounding = s->c == INGOT_BF16 ? 0x1p-8 : s->c == INGOT_F16 ? 0x1p-11 : 0x1p-24;
    double first_rounded = epilogue ? 1.13 * fabs(sum) : 0;
    if (s->accumulate && s->c != INGOT_F32)
        first_rounded = fabs(sum - p->values[IG_MATMUL_C][(at[0] * s->m + at[1]) * s->n + at[2]]);
    double bound = rounding * (fabs(want) + first_rounded) + s->size * (2e-6 + 1e-6 * sqrt(s->k));
    uint64_t offset = offset_of(p, view, p->launch.matmul.c, at[0], at[1], at[2]);
    float got;
    ig_convert(&got, INGOT_F32, p->result + offset, s->c, 1);
    require(fabs(got - want) <= bound, "%s: %s[%zu, %zu, %zu] is %.9g, not %.9g within %.3g",
            p->name, view == IG_MATMUL_C ? "C" : "before", at[0], at[1], at[2], got, want, bound);
    memcpy(p->result + offset, p->image + offset, ingot_dtype_size(s->c));
}

static void check(spec wanted) {
    problem p;
    make_problem(&p, wanted);
    const spec *s = &p.spec;
    if (!run(&p, NULL)) {
        require(s->epilogue || s->a != s->b ||
                    ((s->c != s->a || s->accumulate) && s->c != INGOT_F32),
                "%s: declined, though every back end must take it", p.name);
        printf("    declined: %s\n", p.name);
        free_problem(&p);
        return;
    }
    for (size_t i = 0; i < (size_t)s->batch * s->m * s->n; i++) {
        const size_t at[3] = {i / s->n / s->m, i / s->n % s->m, i % s->n};
        double sum = exact_sum(&p, at[0], at[1], at[2]);
        check_element(&p, IG_MATMUL_C, at, sum);
        if (s->before)
            check_element(&p, IG_MATMUL_BEFORE, at, sum);
    }
    require(memcmp(p.result, p.image, p.bytes) == 0, "%s: wrote outside its outputs", p.name);
    free_problem(&p);
}

// An emulated GPU is slow to compile, and without matrix units for bf16 it takes f32's path. There,
// most tests leave bf16 to those that use EVERY_DTYPE.
static ingot_dtype next_dtype(ingot_dtype dtype) {
    const ingot_device_info *info = ingot_device_get_info(test_device);
    return dtype == INGOT_F32 && info->software && !info->matrix_bf16 ? INGOT_F16 : dtype + 1;
}

#define EVERY_DTYPE(t) for (ingot_dtype t = INGOT_F32; (t) <= INGOT_F16; (t)++)
#define EACH_DTYPE(t) for (ingot_dtype t = INGOT_F32; (t) <= INGOT_F16; (t) = next_dtype(t))

static void sizes_around_tile_edges(void **state) {
    (void)state;
    static const uint32_t sizes[][3] = {{31, 33, 15},   {64, 64, 64},    {65, 63, 33},
                                        {128, 256, 64}, {127, 129, 127}, {257, 9, 1}};
    EVERY_DTYPE(t) {
        for (size_t i = 0; i < IG_COUNT(sizes); i++)
            for (size_t j = 0; j < IG_COUNT(all_transposes); j++)
                check((spec){sizes[i][0], sizes[i][1], sizes[i][2], all_transposes[j], t, t, t,
                             PADDED});
    }
}

static void any_alignment(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        for (size_t j = 0; j < 3; j++) {
            check((spec){37, 45, 51, all_transposes[j], t, t, t, ODD, .bias = true});
            check((spec){130, 67, 70, all_transposes[j], t, t, t, DENSE, .bias = true});
        }
    }
}

static void batches(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        check((spec){33, 41, 20, "nt", t, t, t, PADDED, .batch = 5});
        check((spec){33, 41, 20, "nn", t, t, t, ODD, .batch = 3, .shared_b = true, .bias = true});
        check((spec){17, 9, 2100, "tn", t, t, INGOT_F32, PADDED, .batch = 2, .accumulate = true});
    }
}

static void weight_gradients(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        check((spec){72, 40, 96, "tn", t, t, INGOT_F32, .accumulate = true, .live = true});
        check((spec){24, 40, 16384, "tn", t, t, INGOT_F32, .accumulate = true, .live = true});
        check((spec){19, 21, 5001, "tn", t, t, INGOT_F32, ODD});
        check((spec){35, 47, 60, "nt", t, t, INGOT_F32, ODD, .bias = true, .accumulate = true});
    }
}

static void adding_to_a_result_of_the_operands_type(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        check((spec){136, 136, 600, "nt", t, t, t, PADDED, .accumulate = true});
        check((spec){1, 40, 4096, "nt", t, t, t, DENSE, .accumulate = true});
        check((spec){35, 47, 60, "nn", t, t, t, ODD, .accumulate = true});
        check((spec){136, 136, 600, "nt", t, t, t, PADDED, .bias = true, .accumulate = true});
    }
}

static void odd_vocabulary(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        check((spec){12, 50257, 13, "nt", t, t, t, PADDED, .live = true});
        check((spec){12, 13, 50257, "nn", t, t, t, PADDED, .live = true});
        check((spec){50257, 13, 12, "tn", t, t, INGOT_F32, PADDED, .accumulate = true});
    }
}

static void few_rows(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        for (size_t j = 0; j < 2; j++) {
            const char *transposes = all_transposes[j];
            check((spec){1, 1, 1, transposes, t, t, t, ODD});
            check((spec){1, 192, 1024, transposes, t, t, t, .bias = true, .bias_dtype = t});
            check((spec){3, 101, 579, transposes, t, t, INGOT_F32, PADDED, .batch = 2});
            check((spec){8, 7, 40001, transposes, t, t, t, PADDED, .bias = true});
        }
        check((spec){2, 19, 8712, "nt", t, t, INGOT_F32, PADDED, .bias = true, .accumulate = true});
        check((spec){2, test_device_is_gpu() ? 40001 : 401, 40, "nt", t, t, t, DENSE});
    }
}

// As in a step of a recurrent layer, or in decoding a batch. The CPU has two more ways for these.
static void short_and_wide(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        check((spec){9, 37, 9, "nt", t, t, t, ODD, .bias = true});
        check((spec){33, 149, 531, "nt", t, t, INGOT_F32, PADDED, .batch = 2, .accumulate = true});
        check((spec){31, 70, 4133, "nt", t, t, t, PADDED});
        check((spec){40, 170, 1120, "nt", t, t, t, DENSE, .bias = true});
        check((spec){35, 141, 40, "nt", t, t, t, ODD, .bias = true, .epilogue = IG_EPILOGUE_RELU,
                     .before = true});
    }
    check((spec){127, 1031, 128, "nt", INGOT_F32, INGOT_F32, INGOT_F32, PADDED});
}

// Results of up to a few hundred would overflow a careless tanh.
static void epilogues(void **state) {
    (void)state;
    const ig_epilogue relu = IG_EPILOGUE_RELU, gelu = IG_EPILOGUE_GELU_TANH;
    EACH_DTYPE(t) {
        check((spec){70, 136, 64, "nt", t, t, t, .bias = true, .epilogue = relu});
        check((spec){70, 136, 64, "nn", t, t, t, .bias = true, .bias_dtype = t, .epilogue = gelu,
                     .before = true});
        check((spec){33, 35, 37, "nt", t, t, t, ODD, .epilogue = gelu, .size = 100});
        check((spec){2, 35, 64, "nn", t, t, t, ODD, .epilogue = gelu, .before = true});
        check((spec){16, 24, 4096, "nt", t, t, t, .bias = true, .epilogue = relu, .before = true});
    }
}

static void mixed_types(void **state) {
    (void)state;
    for (size_t i = 1; i < IG_COUNT(all_dtypes); i++) {
        ingot_dtype t = all_dtypes[i];
        check((spec){40, 70, 50, "nt", INGOT_F32, t, INGOT_F32, PADDED});
        check((spec){40, 70, 50, "nn", INGOT_F32, t, INGOT_F32, ODD});
        check((spec){1, 72, 576, "nt", INGOT_F32, t, INGOT_F32});
        check((spec){40, 70, 50, "tn", t, INGOT_F32, INGOT_F32, PADDED});
    }
}

// A real GPU takes its larger tiles only for sizes that would fill it.
static void large_sizes(void **state) {
    (void)state;
    uint32_t scale = test_device_is_gpu() ? 8 : 1;
    EACH_DTYPE(t) {
        for (size_t j = 0; j < 3; j++)
            check(
                (spec){384 * scale - 3, 168 * scale + 1, 133, all_transposes[j], t, t, t, PADDED});
        check((spec){264 * scale, 264, 133, "nt", t, t, t, ODD});
        check((spec){512 * scale, 128 * scale, 128, "nt", t, t, t, .bias = true,
                     .epilogue = IG_EPILOGUE_GELU_TANH, .before = true});
        check((spec){72 * scale, 72 * scale, 2048, "tn", t, t, INGOT_F32, .accumulate = true});
    }
}

static void same_bits_on_every_run(void **state) {
    (void)state;
    EACH_DTYPE(t) {
        problem first, second;
        spec s = {24, 40, 16384, "tn", t, t, INGOT_F32, .accumulate = true};
        make_problem(&first, s);
        make_problem(&second, s);
        assert_true(run(&first, NULL) && run(&second, NULL));
        assert_memory_equal(first.result, second.result, first.bytes);
        free_problem(&first);
        free_problem(&second);
    }
}

static void matrix_units_are_used_where_promised(void **state) {
    (void)state;
    const ingot_device_info *info = ingot_device_get_info(test_device);
    for (size_t i = 0; i < 6; i++) {
        ingot_dtype t = i < 3 ? INGOT_BF16 : INGOT_F16;
        problem p;
        make_problem(&p, (spec){127, 129, 127, all_transposes[i % 3], t, t, t, PADDED});
        ig_choice choice;
        assert_true(run(&p, &choice));
        assert_true(choice.kernel && choice.source);
        if (t == INGOT_BF16 ? info->matrix_bf16 : info->matrix_f16)
            require(choice.matrix_units, "%s: %s has no matrix units", p.name, choice.kernel);
        free_problem(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_around_tile_edges),
        cmocka_unit_test(any_alignment),
        cmocka_unit_test(batches),
        cmocka_unit_test(weight_gradients),
        cmocka_unit_test(adding_to_a_result_of_the_operands_type),
        cmocka_unit_test(odd_vocabulary),
        cmocka_unit_test(few_rows),
        cmocka_unit_test(short_and_wide),
        cmocka_unit_test(epilogues),
        cmocka_unit_test(mixed_types),
        cmocka_unit_test(large_sizes),
        cmocka_unit_test(same_bits_on_every_run),
        cmocka_unit_test(matrix_units_are_used_where_promised),
    };
    return run_on_devices(tests);
}
