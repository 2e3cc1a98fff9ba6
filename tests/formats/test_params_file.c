#include "base/file.h"
#include "ingot/safetensors.h"
#include "support/scratch.h"
#include "train/checkpoint.h"

#include <stdlib.h>
#include <string.h>

static const float weight[] = {1.5F, -2, 0.1F, 3, 4, 5};

static ingot_params *empty_store(void) {
    ingot_device *device;
    ingot_params *params;
    assert_ok(ingot_device_open(&(ingot_device_desc){.name = "cpu", .threads = 1}, &device));
    assert_ok(ingot_params_new(device, NULL, &params));
    ingot_device_close(device);
    return params;
}

// With `rows` of 0 it has no weight.
static ingot_params *new_store(int64_t rows) {
    ingot_params *params = empty_store();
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
    assert_true(read[0] == 1.5F && (read[2] == 0x1.9ap-4F || read[2] == 0x1.98p-4F));
    assert_refused(ingot_params_save(params, "f", &(ingot_params_save_desc){.dtype = INGOT_BF16}),
                   INGOT_ERROR_ARGUMENT, "`convert`");
    assert_int_equal(count_of(params), 7);
    ingot_params_free(params);
}

static void converting_keeps_an_update_below_the_last_place(void **state) {
    (void)state;
    enum { ROWS = 4096, COUNT = 3 * ROWS };
    static float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = 1 + 0x1p-10F; // an eighth of the way to the next bf16
    ingot_params *params = new_store(ROWS);
    assert_ok(ingot_params_write(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, values, COUNT));
    assert_ok(ingot_params_save(params, "f", &(ingot_params_save_desc){true, INGOT_BF16}));
    assert_ok(ingot_params_load(params, "f", NULL));
    assert_ok(ingot_params_read(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, values, COUNT));
    int raised = 0;
    for (int i = 0; i < COUNT; i++)
        raised += values[i] > 1;
    assert_in_range(raised, COUNT / 8 - 150, COUNT / 8 + 150); // four standard deviations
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

static ingot_params *with_head(const char *body, int64_t classes, float start) {
    ingot_params *params = empty_store();
    assert_ok(ingot_params_declare(params, body, &(ingot_param_desc){.scale = start}));
    assert_ok(ingot_params_declare(params, "head.weight",
                                   &(ingot_param_desc){INGOT_SHAPE(classes), .scale = start}));
    return params;
}

static void a_skipped_layer_stays_but_something_must_load(void **state) {
    (void)state;
    ingot_params *trained = with_head("body", 3, 7), *fresh = with_head("body", 1, 2),
                 *other = with_head("trunk", 1, 2);
    assert_ok(ingot_params_declare(trained, "head.bias", &(ingot_param_desc){0}));
    assert_ok(ingot_params_save(trained, "f", NULL));
    assert_refused(ingot_params_load(fresh, "f", NULL), INGOT_ERROR_FORMAT, "`skip`");
    assert_ok(ingot_params_load(fresh, "f", &(ingot_params_load_desc){.skip = "head"}));
    float body, head;
    assert_ok(ingot_params_read(fresh, "body", INGOT_SLOT_VALUE, INGOT_F32, &body, 1));
    assert_ok(ingot_params_read(fresh, "head.weight", INGOT_SLOT_VALUE, INGOT_F32, &head, 1));
    assert_true(body == 7 && head == 2);
    ingot_params_load_desc lenient = {true, true, .skip = "head"};
    assert_refused(ingot_params_load(other, "f", &lenient), INGOT_ERROR_FORMAT, "nothing in f");
    ingot_params_free(trained);
    ingot_params_free(fresh);
    ingot_params_free(other);
}

static void transient_state_is_neither_saved_nor_loaded(void **state) {
    (void)state;
    ingot_params *cached = new_store(2), *plain = new_store(2);
    ingot_param_desc cache = {.transient = true, .scale = 5};
    assert_refused(ingot_params_declare(cached, "cache", &cache), INGOT_ERROR_ARGUMENT,
                   "only state");
    cache.role = INGOT_PARAM_STATE;
    assert_ok(ingot_params_declare(cached, "cache", &cache));
    assert_ok(ingot_params_save(cached, "f", NULL));
    assert_ok(ingot_params_load(plain, "f", NULL));
    assert_ok(ingot_params_load(cached, "f", NULL));

    assert_ok(ingot_params_declare(plain, "cache", &(ingot_param_desc){.scale = 9}));
    assert_ok(ingot_params_save(plain, "f", NULL));
    assert_ok(ingot_params_load(cached, "f", NULL));
    float kept;
    assert_ok(ingot_params_read(cached, "cache", INGOT_SLOT_VALUE, INGOT_F32, &kept, 1));
    assert_true(kept == 5);
    ingot_params_free(cached);
    ingot_params_free(plain);
}

static void bookkeeping_does_not_stand_in_the_way(void **state) {
    (void)state;
    ingot_param_desc counter = {.dtype = INGOT_I32, .role = INGOT_PARAM_STATE};
    ingot_params *random = new_store(2), *plain = new_store(2);
    int32_t draws = 41;
    assert_ok(ingot_params_declare(random, "ingot.draws", &counter));
    assert_ok(ingot_params_write(random, "ingot.draws", INGOT_SLOT_VALUE, INGOT_I32, &draws, 1));
    assert_ok(ingot_params_save(random, "random", NULL));
    assert_ok(ingot_params_load(plain, "random", NULL));

    assert_ok(ingot_params_declare(plain, "norm.num_batches_tracked", &counter));
    assert_ok(ingot_params_save(plain, "plain", NULL));
    const char *const files[] = {"plain", "random"};
    for (int i = 0; i < 2; i++) {
        assert_ok(ingot_params_load(random, files[i], NULL));
        assert_ok(ingot_params_read(random, "ingot.draws", INGOT_SLOT_VALUE, INGOT_I32, &draws, 1));
        assert_int_equal(draws, i * 41);
    }
    ingot_params_free(random);
    ingot_params_free(plain);
}

static void values_load_from_memory_at_any_alignment(void **state) {
    (void)state;
    save(NULL);
    char *data, shifted[512];
    size_t bytes;
    assert_ok(ig_file_read("f", sizeof shifted - 1, &data, &bytes));
    memcpy(shifted + 1, data, bytes);
    free(data);
    ingot_params *params = new_store(2);
    assert_refused(ingot_params_load_memory(params, shifted + 1, bytes - 1, NULL),
                   INGOT_ERROR_FORMAT, "the file in memory is cut off");
    assert_ok(ingot_params_load_memory(params, shifted + 1, bytes, NULL));
    memset(shifted, 0, sizeof shifted);
    float read[6];
    assert_ok(ingot_params_read(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, read, 6));
    assert_memory_equal(read, weight, sizeof weight);
    ingot_params_free(params);
}

// The name of its second parameter is one that the first's selects too.
static ingot_optimizer *new_optimizer(ingot_optimizer_desc desc, int64_t rows) {
    ingot_params *params = new_store(rows);
    ingot_optimizer *optimizer;
    assert_ok(ingot_params_declare(params, "weight.gain", &(ingot_param_desc){.scale = 1}));
    assert_ok(ingot_optimizer_new(params, &desc, &optimizer));
    ingot_params_free(params);
    return optimizer;
}

// Odd steps move the gain alone, so that the two parameters' counts differ.
static void take_steps(ingot_optimizer *optimizer, int first, int end) {
    ingot_params *params = ingot_optimizer_params(optimizer);
    const char *const gain = "weight.gain";
    for (int step = first; step < end; step++) {
        assert_ok(ingot_params_write(params, "weight", INGOT_SLOT_GRADIENT, INGOT_F32, weight, 6));
        assert_ok(
            ingot_params_write(params, gain, INGOT_SLOT_GRADIENT, INGOT_F32, weight + step, 1));
        assert_ok(step % 2 ? ingot_optimizer_step_some(optimizer, &gain, 1)
                           : ingot_optimizer_step(optimizer));
    }
}

static void assert_same_files(const char *first, const char *second) {
    char *data[2];
    size_t bytes[2];
    assert_ok(ig_file_read(first, SIZE_MAX, &data[0], &bytes[0]));
    assert_ok(ig_file_read(second, SIZE_MAX, &data[1], &bytes[1]));
    assert_int_equal(bytes[0], bytes[1]);
    assert_memory_equal(data[0], data[1], bytes[0]);
    free(data[0]);
    free(data[1]);
}

static void a_reloaded_run_continues_bit_for_bit(void **state) {
    (void)state;
    const ingot_optimizer_desc methods[] = {ingot_adamw(0.1F), ingot_sgd(0.1F, 0.9F),
                                            ingot_adamw8(0.1F), ingot_muon(0.1F)};
    for (size_t i = 0; i < 4; i++) {
        ingot_optimizer *runs[] = {new_optimizer(methods[i], 2), new_optimizer(methods[i], 2)};
        take_steps(runs[0], 0, 3);
        assert_ok(ingot_params_save(ingot_optimizer_params(runs[0]), "f", NULL));
        assert_ok(ingot_optimizer_save(runs[0], "o"));
        assert_ok(ingot_params_load(ingot_optimizer_params(runs[1]), "f", NULL));
        assert_ok(ingot_optimizer_load(runs[1], "o"));
        for (int run = 0; run < 2; run++) {
            take_steps(runs[run], 3, 6);
            assert_ok(
                ingot_params_save(ingot_optimizer_params(runs[run]), run ? "f1" : "f0", NULL));
            assert_ok(ingot_optimizer_save(runs[run], run ? "o1" : "o0"));
            ingot_optimizer_free(runs[run]);
        }
        assert_same_files("f0", "f1");
        assert_same_files("o0", "o1");
    }
}

static void another_optimizers_file_is_refused(void **state) {
    (void)state;
    save(NULL);
    ingot_optimizer *optimizer = new_optimizer(ingot_adamw(0.1F), 2);
    take_steps(optimizer, 0, 1);
    assert_ok(ingot_optimizer_save(optimizer, "o"));
    assert_refused(ingot_optimizer_load(optimizer, "f"), INGOT_ERROR_FORMAT, "f: it is not what");
    ingot_optimizer_free(optimizer);
    const struct {
        ingot_optimizer_desc desc;
        int64_t rows;
        const char *words;
    } cases[] = {
        {ingot_sgd(0.1F, 0), 2, "the state of adamw, and this optimizer is sgd"},
        {ingot_adamw(0.1F), 3, "[3, 3] is needed"},
        {ingot_adamw(0.1F), 0, "parameters that the store does not train"},
    };
    for (size_t i = 0; i < 3; i++) {
        ingot_optimizer_state after;
        optimizer = new_optimizer(cases[i].desc, cases[i].rows);
        assert_refused(ingot_optimizer_load(optimizer, "o"), INGOT_ERROR_FORMAT, cases[i].words);
        assert_ok(ingot_optimizer_get_state(optimizer, &after));
        assert_int_equal(after.steps, 0);
        ingot_optimizer_free(optimizer);
    }
}

// It was saved after take_steps(optimizer, 0, 3).
static void version_1_of_an_optimizers_file_loads(void **state) {
    (void)state;
    ingot_optimizer *optimizer = new_optimizer(ingot_adamw(0.1F), 2);
    assert_ok(ingot_optimizer_load(optimizer, "formats/optimizer-v1.safetensors"));
    int64_t steps[2];
    float moment;
    assert_ok(ingot_optimizer_get_steps(optimizer, "weight", &steps[0]));
    assert_ok(ingot_optimizer_get_steps(optimizer, "weight.gain", &steps[1]));
    assert_true(steps[0] == 2 && steps[1] == 3);
    assert_ok(ingot_params_read(ingot_optimizer_params(optimizer), "weight.gain",
                                INGOT_SLOT_MOMENT1, INGOT_F32, &moment, 1));
    assert_close("the moment", &moment, &(double){0.1 * (0.81 * 1.5 - 0.9 * 2 + 0.1)}, 1, 1e-5);
    ingot_optimizer_free(optimizer);
}

// It was saved likewise. Its codes must keep their meaning.
static void an_8_bit_optimizers_file_continues_its_run(void **state) {
    (void)state;
    ingot_optimizer *runs[] = {new_optimizer(ingot_adamw8(0.1F), 2),
                               new_optimizer(ingot_adamw(0.1F), 2)};
    assert_ok(ingot_optimizer_load(runs[0], "formats/adamw8-v1.safetensors"));
    assert_ok(ingot_optimizer_load(runs[1], "formats/optimizer-v1.safetensors"));
    float changes[2][6] = {0};
    for (int run = 0; run < 2; run++) {
        ingot_params *params = ingot_optimizer_params(runs[run]);
        assert_ok(
            ingot_params_write(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, changes[run], 6));
        assert_ok(ingot_optimizer_step(runs[run]));
        assert_ok(
            ingot_params_read(params, "weight", INGOT_SLOT_VALUE, INGOT_F32, changes[run], 6));
        ingot_optimizer_free(runs[run]);
    }
    for (int i = 0; i < 4; i++)
        assert_close("a step on the moments alone", &changes[0][i], &(double){changes[1][i]}, 1,
                     0.12);
}

static void a_checkpoint_holds_the_slots_of_any_method(void **state) {
    (void)state;
    const ingot_optimizer_desc methods[] = {ingot_sgd(0.1F, 0.9F), ingot_adamw(0.1F)};
    for (size_t i = 0; i < 2; i++) {
        ingot_optimizer *optimizer = new_optimizer(methods[i], 2);
        ig_run_state run = {ingot_optimizer_params(optimizer), optimizer};
        take_steps(optimizer, 0, 1);
        assert_ok(ig_checkpoint_write("c", &run));
        assert_ok(ig_checkpoint_read("c", &run));
        ig_safetensors *file;
        assert_ok(ig_safetensors_open("c", &file));
        uint64_t bytes = 0, values = 7 * sizeof(float);
        for (size_t at = 0; ig_safetensors_at(file, at); at++)
            bytes += ig_stored_bytes(ig_safetensors_at(file, at));
        assert_int_equal(bytes, (2 + i) * values);
        ig_manifest manifest = {&(ig_weight){.desc.shape = INGOT_SHAPE(7)}, 1};
        assert_int_equal(ig_checkpoint_bytes(&manifest, &methods[i], false), bytes);
        assert_int_equal(ig_checkpoint_bytes(&manifest, &methods[i], true), bytes + values);
        ig_safetensors_close(file);
        ingot_optimizer_free(optimizer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(values_come_back),
        scratch_test(converting_keeps_an_update_below_the_last_place),
        scratch_test(a_mismatch_changes_nothing),
        scratch_test(a_skipped_layer_stays_but_something_must_load),
        scratch_test(transient_state_is_neither_saved_nor_loaded),
        scratch_test(bookkeeping_does_not_stand_in_the_way),
        scratch_test(values_load_from_memory_at_any_alignment),
        scratch_test(a_reloaded_run_continues_bit_for_bit),
        scratch_test(a_checkpoint_holds_the_slots_of_any_method),
        scratch_test(another_optimizers_file_is_refused),
        cmocka_unit_test(version_1_of_an_optimizers_file_loads),
        cmocka_unit_test(an_8_bit_optimizers_file_continues_its_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
