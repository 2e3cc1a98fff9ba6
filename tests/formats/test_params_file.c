#include "ingot/safetensors.h"
#include "support/scratch.h"

static const float weight[] = {1.5F, -2, 0.1F, 3, 4, 5};

// With `rows` of 0 it has no weight.
static ingot_params *new_store(int64_t rows) {
    ingot_device *device;
    ingot_params *params;
    assert_ok(ingot_device_open(&(ingot_device_desc){.name = "cpu", .threads = 1}, &device));
    assert_ok(ingot_params_new(device, NULL, &params));
    ingot_device_close(device);
    ingot_param_desc count = {.dtype = INGOT_I32, .role = INGOT_PARAM_STATE};
    assert_ok(ingot_params_declare(params, "count", &count));
    if (rows)
        assert_ok(ingot_params_declare(params, "weight",
                                       &(ingot_param_desc){.shape = INGOT_SHAPE(rows, 3)}));
    return params;
}

static void save(const ingot_params_save_desc *desc) {
    ingot_params *params = new_store(2);
    assert_ok(ingot_params_write(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, weight, 6));
    assert_ok(ingot_params_write(params, "count", INGOT_SLOT_VALUE, INGOT_I32, &(int32_t){7}, 1));
    assert_ok(ingot_params_save(params, "f", desc));
    ingot_params_free(params);
}

static int32_t count_of(ingot_params *params) {
    int32_t count;
    assert_ok(ingot_params_read(params, "count", INGOT_SLOT_VALUE, INGOT_I32, &count, 1));
    return count;
}

static void values_come_back(void **state) {
    (void)state;
    ingot_params *params = new_store(2);
    float read[6];
    save(NULL);
    assert_ok(ingot_params_load(params, "f", NULL));
    assert_ok(ingot_params_read(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, read, 6));
    assert_memory_equal(read, weight, sizeof weight);
    save(&(ingot_params_save_desc){.convert = true, .dtype = INGOT_BF16});
    assert_ok(ingot_params_load(params, "f", NULL));
    assert_ok(ingot_params_read(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, read, 6));
    assert_true(read[0] == 1.5F && read[2] == 0x1.9ap-4F);
    assert_int_equal(count_of(params), 7);
    ingot_params_free(params);
}

static void a_mismatch_changes_nothing(void **state) {
    (void)state;
    save(NULL);
    ingot_params *params = new_store(4);
    assert_refused(ingot_params_load(params, "f", NULL), INGOT_ERROR_FORMAT, "[4, 3] is needed");
    assert_int_equal(count_of(params), 0);
    ingot_params_free(params);

    params = new_store(0);
    assert_refused(ingot_params_load(params, "f", NULL), INGOT_ERROR_FORMAT, "the store lacks");
    assert_ok(ingot_params_declare(params, "bias", &(ingot_param_desc){.shape = INGOT_SHAPE(2)}));
    ingot_params_load_desc desc = {.allow_extra = true};
    assert_refused(ingot_params_load(params, "f", &desc), INGOT_ERROR_FORMAT, "no tensor \"bias\"");
    assert_int_equal(count_of(params), 0);
    desc.allow_missing = true;
    assert_ok(ingot_params_load(params, "f", &desc));
    assert_int_equal(count_of(params), 7);
    ingot_params_free(params);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(values_come_back),
        scratch_test(a_mismatch_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
