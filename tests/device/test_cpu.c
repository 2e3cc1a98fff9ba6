// What only the cpu back end promises: the same bits from any number of threads, its choice of
// instruction set, its handling of the floating-point mode, and the accuracy of vexp and vlog.
#include "views.h"

#include "base/dtype.h"
#include "base/random.h"
#include "base/sizes.h"
#include "device/cpu/simd/vector_math.h"
#include "support/attention.h"

#include "ops/permute.k"
#include "ops/picks.k"
#include "ops/random.k"
#include "ops/windows.k"

#include <fenv.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

static const int thread_counts[] = {1, 2, 3, 7, 64};

static void open_cpu(int threads) {
    assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", threads}, &test_device));
}

// Runs launches whose views all lie in one buffer, which starts as `image`, on each thread count.
static void require_same_bits(ig_launch *launches, size_t count, const void *image, size_t bytes) {
    void *first = NULL;
    for (size_t t = 0; t < IG_COUNT(thread_counts); t++) {
        open_cpu(thread_counts[t]);
        ig_view all = view_new(INGOT_F16, bytes / 2, image);
        for (size_t i = 0; i < count; i++)
            for (int view = 0; view < IG_MAX_VIEWS; view++)
                if (launches[i].views[view].bytes)
                    launches[i].views[view].buffer = all.buffer;
        ig_choice choice;
        launches->views[IG_WORKSPACE] = (ig_view){0};
        assert_true(ig_device_choose(test_device, launches, &choice));
        if (choice.workspace_bytes)
            launches->views[IG_WORKSPACE] = view_new(INGOT_F32, choice.workspace_bytes / 4, NULL);
        assert_ok(ig_device_run(test_device, launches, count));
        view_free(launches->views[IG_WORKSPACE]);
        void *got = view_read(all);
        view_free(all);
        ingot_device_close(test_device);
        char sizes[96];
        ig_launch_describe(launches, sizes, sizeof sizes);
        require(memcmp(got, image, bytes) != 0, "%s: nothing was written", sizes);
        require(!first || !memcmp(got, first, bytes), "%s: %d threads differ from 1", sizes,
                thread_counts[t]);
        free(first);
        first = got;
    }
    free(first);
}

static void check_product(ig_matmul p, ingot_dtype a_type, ingot_dtype b_type, ingot_dtype c_type) {
    p.a = (ig_strides){p.transpose_a ? p.m : p.k, p.m * p.k};
    p.b = (ig_strides){p.transpose_b ? p.k : p.n, p.n * p.k};
    p.c = (ig_strides){p.n, p.m * p.n};
    const struct {
        int view;
        ingot_dtype dtype;
        size_t count;
    } operands[] = {{IG_MATMUL_A, a_type, (size_t)p.batch * p.a.batch},
                    {IG_MATMUL_B, b_type, (size_t)p.batch * p.b.batch},
                    {IG_MATMUL_BIAS, INGOT_F32, p.n},
                    {IG_MATMUL_C, c_type, (size_t)p.batch * p.c.batch}};
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .matmul = p};
    size_t bytes = 0;
    for (size_t i = 0; i < IG_COUNT(operands); i++) {
        size_t size = operands[i].count * ingot_dtype_size(operands[i].dtype);
        launch.views[operands[i].view] = (ig_view){NULL, bytes, size, operands[i].dtype};
        bytes += ig_round_up(size, 4);
    }
    char *image = calloc(bytes, 1);
    require(image, "out of memory");
    ig_random random = {p.m};
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        ig_view view = launch.views[i];
        for (size_t at = 0; at < view.bytes; at += ingot_dtype_size(view.dtype))
            ig_convert(image + view.offset + at, view.dtype,
                       &(float){(float)ig_random_uniform(&random) - 0.5F}, INGOT_F32, 1);
    }
    require_same_bits(&launch, 1, image, bytes);
    free(image);
}

static void test_products_ignore_the_thread_count(void **state) {
    (void)state;
    const uint32_t rows[] = {1, 5, 23, 43, 101};
    for (size_t i = 0; i < IG_COUNT(rows); i++)
        for (int layout = 0; layout < 4; layout++) {
            ig_matmul p = {layout == 3 ? 2 : 1, rows[i], 203, 411, layout & 1, layout & 2};
            p.accumulate = layout % 2;
            check_product(p, INGOT_F32, INGOT_F32, INGOT_F32);
            check_product(p, INGOT_BF16, INGOT_BF16, INGOT_F32);
            p.accumulate = false;
            p.epilogue = IG_EPILOGUE_GELU_TANH;
            check_product(p, INGOT_F32, INGOT_BF16, layout ? INGOT_F32 : INGOT_F16);
            check_product(p, INGOT_BF16, INGOT_BF16, INGOT_BF16);
        }
}

static void test_attention_ignores_the_thread_count(void **state) {
    (void)state;
    const attention_case cases[] = {
        {1, 230, 9, 3, 24, .causal = true, .layout = LAYOUT_FUSED},
        {2, 210, 2, 2, 16, .causal = true, .window = 120, .packed = 190},
        {5, 100, 1, 1, 7, .real_lengths = true, .blind_padding = true},
        {1, 1, 9, 3, 64, 300, true, .cached = 251},
        {2, 3, 4, 1, 20, 200, true, .cached = 150},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        attention_problem problem;
        require(attention_problem_init(&problem, &cases[i], INGOT_F32), "out of memory");
        ig_buffer stand_in;
        ig_launch launches[] = {
            attention_launch(&problem, IG_LAUNCH_ATTENTION, &stand_in),
            attention_launch(&problem, IG_LAUNCH_ATTENTION_BACKWARD, &stand_in)};
        require_same_bits(launches, IG_COUNT(launches), problem.image, problem.bytes);
        free(problem.image);
    }
}

extern const ig_cpu_kernel ig_any_kernels_baseline[IG_KERNEL_COUNT];

// Whole numbers from -1 to `most`.
static ig_view random_view(ingot_dtype dtype, size_t count, int most) {
    ig_view view = view_new(dtype, count, NULL);
    char *data = ((ig_cpu_buffer *)view.buffer)->data + view.offset;
    assert_ok(ingot_device_wait(test_device));
    ig_random random = {count + (size_t)most};
    for (size_t i = 0; i < count; i++) {
        int32_t n = (int32_t)(ig_random_uniform(&random) * (most + 2)) - 1;
        if (dtype == INGOT_I32)
            memcpy(data + i * sizeof n, &n, sizeof n);
        else
            ig_convert(data + i * ingot_dtype_size(dtype), dtype, &(float){(float)n}, INGOT_F32, 1);
    }
    return view;
}

// Runs a launch on the device, and its one-source kernel on copies of its views, which it frees.
static void require_shared_results(ig_launch launch) {
    const ig_kernel_info *info = &ig_kernels[launch.kernel.id];
    ig_cpu_step copy = {0};
    for (size_t i = 0; i < info->tensor_count; i++)
        if (launch.views[i].buffer)
            copy.tensors[i] = (ig_cpu_tensor){view_read(launch.views[i]), launch.views[i].dtype};
    memcpy(copy.tensors + info->tensor_count, launch.kernel.scalars,
           info->scalar_count * sizeof(float));
    ig_any_kernels_baseline[launch.kernel.id](copy.tensors, 0, launch.kernel.grid.groups);
    run_launch(launch);
    for (size_t i = 0; i < info->tensor_count; i++) {
        if (!launch.views[i].buffer)
            continue;
        void *got = view_read(launch.views[i]);
        require(!memcmp(got, copy.tensors[i].data, launch.views[i].bytes), "%s: tensor %zu differs",
                info->name, i);
        free(got);
        free(copy.tensors[i].data);
        view_free(launch.views[i]);
    }
}

static void test_own_kernels_equal_the_shared_ones(void **state) {
    (void)state;
    open_cpu(2);
    for (ingot_dtype t = INGOT_F32; t <= INGOT_F16; t++) {
        require_shared_results(IG_KERNEL(transpose_matrices, ((ig_grid){2 * 5 * 9, 512}),
                                         .x = random_view(t, 2 * 301 * 523, 99),
                                         .y = random_view(t, 2 * 301 * 523, 9), .rows = 301,
                                         .columns = 523, .tile_rows = 64, .shift = 3));
        require_shared_results(
            IG_KERNEL(dropout, ((ig_grid){3, RANDOM_SPAN}), .run = random_view(INGOT_I32, 1, 999),
                      .x = random_view(t, 9001, 99), .y = random_view(t, 9001, 9), .count = 9001,
                      .key_low = 0xfedcba98, .key_high = 77, .rate = 0.5F));
        require_shared_results(IG_KERNEL(
            windows_adjoint, ((ig_grid){2 * 6, 64}), .results = random_view(t, 2 * 3 * 4 * 19, 99),
            .chosen = random_view(INGOT_BF16, 2 * 3 * 4 * 19, 5),
            .images = random_view(t, 2 * 6 * 12 * 19, 9), .kind = WINDOW_MAX, .batch = 2,
            .groups = 1, .channels = 19, .height = 6, .width = 12, .down = 3, .across = 4,
            .size_y = 2, .size_x = 3, .stride_y = 2, .stride_x = 3, .dilation_y = 1,
            .dilation_x = 1, .factor = 2));
    }
    // The indices -1 and 29 are out of range.
    require_shared_results(IG_KERNEL(
        pick, ((ig_grid){2, PICK_SPAN}), .x = random_view(INGOT_F32, 131 * 29, 99),
        .indices = random_view(INGOT_I32, 131 * 37, 29), .y = random_view(INGOT_F32, 131 * 37, 9),
        .count = 131 * 37, .size = 29, .picks = 37, .inner = 1));
    require_shared_results(IG_KERNEL(
        add_picks, ((ig_grid){3, LINE_SPAN}), .dy = random_view(INGOT_F32, 131 * 37, 99),
        .indices = random_view(INGOT_I32, 131 * 37, 29), .dx = random_view(INGOT_F32, 131 * 29, 9),
        .lines = 131, .size = 29, .picks = 37, .inner = 1));
    ingot_device_close(test_device);
}

// With one thread, the caller's own does the work.
static void test_the_callers_float_mode_is_neither_used_nor_changed(void **state) {
    (void)state;
    for (int threads = 1; threads <= 2; threads++) {
        assert_int_equal(fesetround(FE_UPWARD), 0);
        open_cpu(threads);
        ig_view x = view_new(INGOT_F32, 2, (float[]){1 + FLT_EPSILON, FLT_MIN / 4});
        run_launch(copy_launch((copy_args){.x = x, .y = x, .factor = 1 + FLT_EPSILON}));
        volatile float one = 1, smallest = FLT_MIN;
        volatile float rounded_up = one + smallest, denormal = smallest / 4;
        assert_int_equal(fesetround(FE_TONEAREST), 0);
        assert_true(rounded_up > 1 && denormal * 4 == FLT_MIN);

        float *got = view_read(x);
#if defined(__x86_64__) || defined(__aarch64__)
        assert_true(got[0] == 1 + 2 * FLT_EPSILON);
        assert_true(got[1] == 0);
#endif
        free(got);
        view_free(x);
        ingot_device_close(test_device);
    }
}

static void test_the_instruction_set_can_be_limited(void **state) {
    (void)state;
    const char *given = getenv("INGOT_CPU_ISA");
    char *kept = strdup(given ? given : "");
    require(kept, "out of memory");
    const char *limits[][2] = {
        {"baseline", "AVX"}, {"avx2", "AVX-512"}, {"avx512", "BF16"}, {"avx512_bf16", "AMX"}};
    for (size_t i = 0; i < IG_COUNT(limits); i++) {
        setenv("INGOT_CPU_ISA", limits[i][0], 1);
        open_cpu(1);
        assert_null(strstr(ingot_device_get_info(test_device)->driver, limits[i][1]));
        ingot_device_close(test_device);
    }
    setenv("INGOT_CPU_ISA", "mmx", 1);
    assert_refused(ingot_device_open(&(ingot_device_desc){"cpu"}, &test_device),
                   INGOT_ERROR_NOT_FOUND, "choose baseline, avx2, avx512,");
    setenv("INGOT_CPU_ISA", kept, 1);
    free(kept);
}

static void test_bf16_matmuls_use_the_processors_instructions(void **state) {
    (void)state;
    open_cpu(1);
    const ig_cpu_set *set;
    assert_ok(ig_cpu_choose_set(&set));
    bool has_them = ig_cpu_bf16_of(set) != IG_CPU_BF16_WIDENED;
    ig_buffer stand_in;
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .matmul = {1, 256, 256, 256}};
    for (ingot_dtype a = INGOT_F32; a <= INGOT_F16; a++) {
        launch.views[IG_MATMUL_A] = launch.views[IG_MATMUL_C] = (ig_view){&stand_in, .dtype = a};
        launch.views[IG_MATMUL_B] = (ig_view){&stand_in, .dtype = INGOT_BF16};
        ig_choice choice;
        assert_true(ig_device_choose(test_device, &launch, &choice));
        assert_int_equal(strcmp(choice.kernel, "matmul_tiled") != 0, has_them && a == INGOT_BF16);
    }
    ingot_device_close(test_device);
}

static void require_within_two_units(const char *name, float x, float got, double want) {
    float nearest = (float)want;
    double unit = nextafterf(fabsf(nearest), INFINITY) - fabsf(nearest);
    require(isnan(want) ? isnan(got) : got == nearest || fabs(got - want) <= 2 * unit,
            "%s(%a) is %a, not %a", name, x, got, want);
}

static void check_exp_and_log(float x) {
    float got = vexp(splat(x))[0];
    if (got != 0 || exp((double)x) > 1.42 * FLT_MIN)
        require_within_two_units("vexp", x, got, exp((double)x));
    if (fpclassify(x) != FP_SUBNORMAL)
        require_within_two_units("vlog", x, vlog(splat(x))[0], log((double)x));
}

// These are the baseline's, but every instruction set compiles the same source.
static void test_exp_and_log_are_right_to_two_units_in_the_last_place(void **state) {
    (void)state;
    const float edges[] = {0,        -0.0F,    1,        FLT_MIN,   FLT_MAX,
                           88.7228F, 88.7229F, INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < IG_COUNT(edges); i++)
        check_exp_and_log(edges[i]);
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099) {
        float x;
        memcpy(&x, &(uint32_t){(uint32_t)bits}, sizeof x);
        check_exp_and_log(x);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_products_ignore_the_thread_count),
        cmocka_unit_test(test_attention_ignores_the_thread_count),
        cmocka_unit_test(test_own_kernels_equal_the_shared_ones),
        cmocka_unit_test(test_the_callers_float_mode_is_neither_used_nor_changed),
        cmocka_unit_test(test_the_instruction_set_can_be_limited),
        cmocka_unit_test(test_bf16_matmuls_use_the_processors_instructions),
        cmocka_unit_test(test_exp_and_log_are_right_to_two_units_in_the_last_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
