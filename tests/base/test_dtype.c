#include "base/dtype.h"
#include "support/check.h"

#include <math.h>

typedef struct format {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
    uint16_t infinity;
} format;

// Every value survives a round trip, and every point between two neighbours goes to the nearer.
static void check_format(format f) {
    for (uint16_t bits = 0; bits < f.infinity - 1; bits++) {
        float low = f.widen(bits);
        float middle = low + (f.widen(bits + 1) - low) / 2;
        assert_int_equal(f.narrow(low), bits);
        assert_int_equal(f.narrow(-low), bits | 0x8000);
        assert_int_equal(f.narrow(nextafterf(middle, 0)), bits);
        assert_int_equal(f.narrow(middle), bits + (bits & 1));
        assert_int_equal(f.narrow(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(f.narrow(INFINITY), f.infinity);
    assert_int_equal(f.narrow(3.4e38F), f.infinity);
    assert_true(isnan(f.widen(f.narrow(NAN))));
}

static void bf16_rounds_to_nearest_even(void **state) {
    (void)state;
    assert_true(ig_bf16_to_float(0x3fc0) == 1.5F);
    check_format((format){ig_bf16_to_float, ig_float_to_bf16, 0x7f80});
}

static void f16_rounds_to_nearest_even(void **state) {
    (void)state;
    assert_true(ig_f16_to_float(0x7bff) == 65504.0F);
    assert_true(ig_f16_to_float(1) == 0x1p-24F);
    assert_int_equal(ig_float_to_f16(65520.0F), 0x7c00);
    check_format((format){ig_f16_to_float, ig_float_to_f16, 0x7c00});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(f16_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
