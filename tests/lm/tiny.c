#include "tiny.h"

#include "base/file.h"
#include "base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int run_tests_on_cpu(const struct CMUnitTest *tests, size_t count) {
    if (ingot_device_open(&(ingot_device_desc){.name = "cpu"}, &test_device) != INGOT_OK) {
        print_error("%s\n", ingot_error_message());
        return 1;
    }
    int failures = _cmocka_run_group_tests("cpu", tests, count, NULL, NULL);
    ingot_device_close(test_device);
    return failures != 0;
}

ingot_model *open_model(ingot_model_desc desc) {
    ingot_model *model;
    assert_ok(ingot_model_open(test_device, &desc, &model));
    return model;
}

ingot_model *open_trainable(const char *config) {
    return open_model((ingot_model_desc){.config = config, .trainable = true});
}

ingot_dataset *random_data(const size_t *lengths, size_t count) {
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, NULL, &data));
    ig_random random = {7};
    for (size_t example = 0; example < count; example++) {
        int32_t *ids = allocate((int64_t)lengths[example], sizeof *ids);
        for (size_t i = 0; i < lengths[example]; i++)
            ids[i] = (int32_t)ig_random_below(&random, TINY_VOCABULARY);
        assert_ok(ingot_dataset_add_ids(data, ids, NULL, lengths[example]));
        free(ids);
    }
    return data;
}

ingot_dataset *mixed_data(void) {
    static const size_t lengths[] = {17, 2, 61, 33, 8, 40, 5, 29, 16, 50, 3};
    return random_data(lengths, COUNT(lengths));
}

ingot_trainer_desc quick_settings(const ingot_model *model, int64_t steps) {
    ingot_trainer_desc desc = ingot_trainer_defaults(model);
    desc.steps = steps;
    desc.batch_size = 4;
    desc.rate = 1e-2;
    desc.samples = 0;
    return desc;
}

ingot_trainer *new_trainer(ingot_model *model, const ingot_dataset *data, ingot_trainer_desc desc) {
    ingot_trainer *trainer;
    assert_ok(ingot_trainer_new(model, data, &desc, &trainer));
    return trainer;
}

ingot_step_report train(ingot_model *model, const ingot_dataset *data, ingot_trainer_desc desc) {
    ingot_trainer *trainer = new_trainer(model, data, desc);
    assert_ok(ingot_trainer_run(trainer, NULL, NULL));
    ingot_step_report report = *ingot_trainer_get_report(trainer);
    ingot_trainer_free(trainer);
    return report;
}

double loss_of(ingot_model *model, const ingot_dataset *data) {
    ingot_evaluation result;
    assert_ok(ingot_evaluate(model, data, NULL, &result));
    assert_int_equal(result.targets, ingot_dataset_get_info(data)->targets);
    return result.loss;
}

uint64_t hash_weights(ingot_model *model) {
    ingot_params *params;
    assert_ok(ingot_model_load(model, &params));
    uint64_t hash = 0;
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(params, i)) != NULL; i++) {
        const ingot_param_desc *desc = ingot_params_find(params, name);
        if (desc->role == INGOT_PARAM_STATE)
            continue;
        float *values = read_slot(params, name, INGOT_SLOT_VALUE);
        hash = ig_hash(hash, values, (size_t)ingot_shape_count(desc->shape) * sizeof *values);
        free(values);
    }
    return hash;
}

char *read_text(const char *path) {
    char *text;
    assert_ok(ig_file_read(path, UINT32_MAX, &text, NULL));
    return text;
}

void cut_file(const char *path, size_t bytes) {
    char *data;
    size_t size;
    assert_ok(ig_file_read(path, UINT32_MAX, &data, &size));
    assert_ok(ig_file_write(path, data, size - bytes));
    free(data);
}

void check_near(double got, double want, double tolerance, const char *file, int line) {
    if (!(fabs(got - want) <= tolerance * fabs(want)))
        check_failed(file, line, "%.9g is not %.9g within %g", got, want, tolerance);
}

static char warnings[4096];

static void collect(void *user, ingot_log_level level, const char *message) {
    (void)user;
    size_t used = strlen(warnings);
    if (level == INGOT_LOG_WARNING)
        snprintf(warnings + used, sizeof warnings - used, "%s\n", message);
}

void listen_for_warnings(void) {
    warnings[0] = 0;
    ingot_logger_set(collect, NULL);
}

bool was_warned(const char *words) {
    return strstr(warnings, words) != NULL;
}
