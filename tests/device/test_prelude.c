// What docs/internals/kernels.md promises of every back end's prelude, seen through real kernels.
#include "views.h"

#include "base/dtype.h"
#include "base/random.h"
#include "base/sizes.h"
#include "ops/activation.k"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const ingot_dtype floating[] = {INGOT_F32, INGOT_BF16, INGOT_F16};

static float *floats_new(size_t count) {
    float *values = calloc(count, sizeof *values);
    require(values, "out of memory");
    return values;
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float rounded(float value, ingot_dtype dtype) {
    uint32_t stored;
    ig_convert(&stored, dtype, &value, INGOT_F32, 1);
    ig_convert(&value, INGOT_F32, &stored, dtype, 1);
    return value;
}

static ig_view view_of_floats(ingot_dtype dtype, size_t count, const float *values) {
    float *stored = floats_new(count);
    ig_convert(stored, dtype, values, INGOT_F32, count);
    ig_view view = view_new(dtype, count, stored);
    free(stored);
    return view;
}

static float *floats_of_view(ig_view view) {
    size_t count = view.bytes / ingot_dtype_size(view.dtype);
    float *values = floats_new(count);
    void *stored = view_read(view);
    ig_convert(values, INGOT_F32, stored, view.dtype, count);
    free(stored);
    return values;
}

// A device may take f32's denormal numbers for zero. Those of f16 are ordinary numbers in f32.
static bool same(float got, float want) {
    return isnan(want) ? isnan(got) : got == want || (got == 0 && fabsf(want) < FLT_MIN);
}

// Copies all of `x`, once in whole vectors and once from its second element on.
static void check_conversion(ig_view x, const float *values, size_t count, ingot_dtype dtype) {
    for (size_t first = 0; first < 2; first++) {
        ig_view y = view_new(dtype, count - first, NULL);
        run_launch(copy_launch(
            (copy_args){.x = ig_subview(x, first, count - first), .y = y, .factor = 1}));
        float *got = floats_of_view(y);
        for (size_t i = first; i < count; i++)
            require(same(got[i - first], rounded(values[i], dtype)) ||
                        (got[i - first] == 0 && fabsf(values[i]) < FLT_MIN),
                    "%a in %s became %a in %s, not %a", values[i], ingot_dtype_name(x.dtype),
                    got[i - first], ingot_dtype_name(dtype), rounded(values[i], dtype));
        free(got);
        view_free(y);
    }
}

static void test_every_16_bit_value_loads_exactly(void **state) {
    (void)state;
    static uint16_t bits[1 << 16];
    for (size_t i = 0; i < IG_COUNT(bits); i++)
        bits[i] = (uint16_t)i;
    for (size_t type = 1; type < IG_COUNT(floating); type++) {
        ig_view x = view_new(floating[type], IG_COUNT(bits), bits);
        float *values = floats_of_view(x);
        check_conversion(x, values, IG_COUNT(bits), INGOT_F32);
        check_conversion(x, values, IG_COUNT(bits), floating[type]);
        free(values);
        view_free(x);
    }
}

// The point half way between each pair of neighbours, and the floats on either side of it.
static void test_stores_round_to_nearest_even(void **state) {
    (void)state;
    for (size_t type = 1; type < IG_COUNT(floating); type++) {
        bool bf16 = floating[type] == INGOT_BF16;
        float (*widen)(uint16_t) = bf16 ? ig_bf16_to_float : ig_f16_to_float;
        size_t finite = bf16 ? 0x7f80 : 0x7c00, count = 4 * finite;
        float *values = floats_new(count);
        for (size_t bits = 0; bits < finite; bits++) {
            uint16_t below = (uint16_t)IG_MIN(bits, finite - 2);
            float middle = widen((uint16_t)bits) + (widen(below + 1) - widen(below)) / 2;
            values[4 * bits] = middle;
            values[4 * bits + 1] = -middle;
            values[4 * bits + 2] = nextafterf(middle, 0);
            values[4 * bits + 3] = nextafterf(middle, INFINITY);
        }
        ig_view x = view_new(INGOT_F32, count, values);
        check_conversion(x, values, count, floating[type]);
        view_free(x);
        free(values);
    }
}

// Careless rounding carries a NaN's low bits into its sign, or drops them and leaves infinity.
static void test_stores_keep_nan_and_overflow_to_infinity(void **state) {
    (void)state;
    const uint32_t bits[] = {0x7fc00000, 0xffc00000, 0x7fffffff, 0xffffffff,
                             0x7f800001, 0xff800001, 0x7f800000, 0xff800000,
                             0x7f7fffff, 0xff7fffff, 0x47800000, 0x4f000000};
    float values[48];
    for (size_t i = 0; i < IG_COUNT(values); i++)
        values[i] = from_bits(bits[i % IG_COUNT(bits)]);
    ig_view x = view_new(INGOT_F32, IG_COUNT(values), values);
    for (size_t type = 0; type < IG_COUNT(floating); type++)
        check_conversion(x, values, IG_COUNT(values), floating[type]);
    view_free(x);
}

typedef struct layout {
    uint32_t rows, columns, tile_rows, tile_columns;
    uint32_t x_first, x_stride, y_first, y_stride;
} layout;

// y += 2 x on small whole numbers, so that it is exact. Between x's rows lie NaNs, and all that
// surrounds y's rows must stay as it was.
static void check_layout(layout l, ingot_dtype x_type, ingot_dtype y_type) {
    size_t x_span = (size_t)(l.rows - 1) * l.x_stride + l.columns,
           x_count = l.x_first + x_span + 32;
    size_t y_span = (size_t)(l.rows - 1) * l.y_stride + l.columns,
           y_count = l.y_first + y_span + 32;
    float *x_values = floats_new(x_count), *want = floats_new(y_count);
    ig_random random = {l.columns};
    for (size_t i = 0; i < x_count; i++)
        x_values[i] = NAN;
    for (size_t i = 0; i < y_count; i++)
        want[i] = (float)ig_random_below(&random, 100) + 1;
    ig_view y = view_of_floats(y_type, y_count, want);
    for (size_t r = 0; r < l.rows; r++)
        for (size_t c = 0; c < l.columns; c++) {
            float value = (float)ig_random_below(&random, 60) + 1;
            x_values[l.x_first + r * l.x_stride + c] = value;
            want[l.y_first + r * l.y_stride + c] += 2 * value;
        }
    ig_view x = view_of_floats(x_type, x_count, x_values);
    run_launch(copy_launch((copy_args){
        ig_subview(x, l.x_first, x_span), ig_subview(y, l.y_first, y_span), l.rows, l.columns,
        l.tile_rows, l.tile_columns, l.x_stride, l.y_stride, .accumulate = 1, .factor = 2}));
    float *got = floats_of_view(y);
    for (size_t i = 0; i < y_count; i++)
        require(got[i] == want[i],
                "%u x %u, %s from %u by %u to %s from %u by %u: %zu is %g, not %g", l.rows,
                l.columns, ingot_dtype_name(x_type), l.x_first, l.x_stride,
                ingot_dtype_name(y_type), l.y_first, l.y_stride, i, got[i], want[i]);
    view_free(x);
    view_free(y);
    free(x_values);
    free(want);
    free(got);
}

static void check_every_type(layout l) {
    for (size_t x = 0; x < IG_COUNT(floating); x++)
        for (size_t y = 0; y < IG_COUNT(floating); y++)
            check_layout(l, floating[x], floating[y]);
}

static void test_ragged_rows_leave_their_neighbours_alone(void **state) {
    (void)state;
    const uint32_t lengths[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 127, 1025};
    for (size_t i = 0; i < IG_COUNT(lengths); i++) {
        uint32_t n = lengths[i];
        check_every_type((layout){5, n, 2, 4096, 0, n, 0, n}); // groups share words
        check_every_type((layout){3, n, 3, 4096, 0, 1040, 0, 1056});
    }
}

// Each of these alone must keep a back end from its variant for whole, aligned vectors.
static void test_odd_offsets_and_strides(void **state) {
    (void)state;
    const uint32_t odd[] = {1, 2, 4, 8};
    check_every_type((layout){7, 64, 2, 32, 16, 80, 32, 96});
    for (size_t i = 0; i < IG_COUNT(odd); i++) {
        check_every_type((layout){7, 64, 2, 32, odd[i], 80, 32, 96});
        check_every_type((layout){7, 64, 2, 32, 16, 80, odd[i], 96});
        check_every_type((layout){7, 64, 2, 32, 16, 80 + odd[i], 32, 96});
        check_every_type((layout){7, 64, 2, 32, 16, 80, 32, 96 + odd[i]});
        check_every_type((layout){7, 64, 2, 16 + odd[i], 16, 80, 32, 96});
    }
}

static void test_tiles_of_every_proportion(void **state) {
    (void)state;
    check_every_type((layout){700, 1, 700, 1, 3, 3, 1, 2});
    check_every_type((layout){300, 6, 128, 6, 0, 6, 0, 7});
    check_every_type((layout){65, 48, 64, 48, 0, 48, 0, 48});
    check_every_type((layout){2, 20000, 1, 20000, 0, 20000, 0, 20016});
}

static void test_a_tensor_may_be_absent_or_another_one(void **state) {
    (void)state;
    for (size_t type = 0; type < IG_COUNT(floating); type++) {
        ig_view y = view_new(floating[type], 1001, NULL);
        run_launch(copy_launch((copy_args){.y = y, .factor = -1.5F}));
        run_launch(copy_launch((copy_args){.x = y, .y = y, .accumulate = 1, .factor = 3}));
        float *got = floats_of_view(y);
        for (size_t i = 0; i < 1001; i++)
            assert_true(got[i] == -6);
        free(got);
        view_free(y);
    }
}

// The sigmoid is 1 / (1 + vexp(-x)), so far to the left it shows all of vexp's relative error.
// Vulkan lets that grow by two units in the last place for each unit of x.
static void test_exp_is_right_over_its_whole_range(void **state) {
    (void)state;
    enum { COUNT = 8192 };
    const float ends[] = {-INFINITY, -FLT_MAX, -1e10F, -1000, -104,    -89,      0,
                          89,        104,      1000,   1e10F, FLT_MAX, INFINITY, NAN};
    float *values = floats_new(COUNT);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = i < IG_COUNT(ends) ? ends[i] : 200.0F * i / COUNT - 100;
    ig_view x = view_new(INGOT_F32, COUNT, values), y = view_new(INGOT_F32, COUNT, NULL);
    run_launch(IG_KERNEL(activation, ((ig_grid){1, COUNT, COUNT}), .x = x, .y = y, .rows = 1,
                         .columns = COUNT, .tile_rows = 1, .tile_columns = COUNT,
                         .function = IG_EPILOGUE_SIGMOID));
    float *got = floats_of_view(y);
    bool cpu = !strcmp(ingot_device_get_info(test_device)->backend, "cpu");
    for (size_t i = 0; i < COUNT; i++) {
        double want = 1 / (1 + exp(-(double)values[i]));
        double units = cpu ? 2 : 6 + 2 * fmin(fmax(-values[i], 0), 100);
        require(isnan(want) ? isnan(got[i])
                            : fabs(got[i] - want) <= units * FLT_EPSILON * want + FLT_MIN,
                "the sigmoid of %.9g is %.9g, not %.9g", values[i], got[i], want);
    }
    view_free(x);
    view_free(y);
    free(values);
    free(got);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_16_bit_value_loads_exactly),
        cmocka_unit_test(test_stores_round_to_nearest_even),
        cmocka_unit_test(test_stores_keep_nan_and_overflow_to_infinity),
        cmocka_unit_test(test_ragged_rows_leave_their_neighbours_alone),
        cmocka_unit_test(test_odd_offsets_and_strides),
        cmocka_unit_test(test_tiles_of_every_proportion),
        cmocka_unit_test(test_a_tensor_may_be_absent_or_another_one),
        cmocka_unit_test(test_exp_is_right_over_its_whole_range),
    };
    return run_on_devices(tests);
}
