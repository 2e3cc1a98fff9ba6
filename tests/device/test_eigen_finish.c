// The eigensolver's last kernel is what notices that it did not converge. No matrix leads there, so
// it is given the broken vectors itself.
#include "views.h"

#include "ops/eigen.k"

#include <math.h>
#include <stdlib.h>

enum { SIZE = 2, STRIDE = 16 };

static bool is_unconverged(float second_vector) {
    const float found[SIZE][STRIDE] = {{1}, {0, second_vector}};
    ig_view vectors = view_new(INGOT_F32, (size_t)SIZE * STRIDE, found);
    ig_view ones = view_new(INGOT_F32, SIZE, (float[SIZE]){1, 1});
    ig_view values = view_new(INGOT_F32, SIZE, NULL);
    ig_view unconverged = view_new(INGOT_I32, 2, (int32_t[2]){0});
    ig_view overflow = view_new(INGOT_I32, 2, (int32_t[2]){0});
    run_launch(IG_KERNEL(eigen_finish, ((ig_grid){SIZE, STRIDE, STRIDE}), .roots = ones,
                         .found = vectors, .scale = ones, .values = values,
                         .unconverged = unconverged, .overflow = overflow, .size = SIZE,
                         .stride = STRIDE));
    int32_t *words = view_read(unconverged);
    bool raised = words[0] != 0;
    free(words);
    view_free(vectors);
    view_free(ones);
    view_free(values);
    view_free(unconverged);
    view_free(overflow);
    return raised;
}

static void a_vector_not_of_unit_length_is_a_fault(void **state) {
    (void)state;
    assert_false(is_unconverged(-1.0001F));
    assert_true(is_unconverged(1.01F));
    assert_true(is_unconverged(0));
    assert_true(is_unconverged(NAN));
    assert_true(is_unconverged(INFINITY));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_vector_not_of_unit_length_is_a_fault)};
    return run_on_devices(tests);
}
