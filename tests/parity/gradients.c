// usage: parity_gradients DEVICE bf16|f16 MODEL DATA [ADAPTER]
//
// Takes one training step over all of DATA. Writes a line of JSON about the plan's launches and the
// trained weights, and then each weight's gradient as f32 in that order.
#include <ingot/ingot.h>
#include <jansson.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TRIES = 20 // for f16's loss scale to find its level
};

static void check(ingot_status status) {
    if (status) {
        fprintf(stderr, "%s\n", ingot_error_message());
        exit(1);
    }
}

static json_t *describe_launches(const ingot_plan *plan) {
    json_t *launches = json_array();
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)) != NULL; i++)
        if (launch->flops > 0)
            json_array_append_new(launches,
                                  json_pack("{ss ss sb}", "kernel", launch->kernel, "detail",
                                            launch->detail, "matrix_units", launch->matrix_units));
    return launches;
}

static bool is_trained(ingot_params *params, size_t i) {
    return ingot_params_find(params, ingot_params_name(params, i))->role == INGOT_PARAM_TRAINED;
}

static void write_header(ingot_trainer *trainer, ingot_params *params) {
    json_t *names = json_array(), *sizes = json_array();
    for (size_t i = 0; ingot_params_name(params, i); i++) {
        if (!is_trained(params, i))
            continue;
        const char *name = ingot_params_name(params, i);
        json_array_append_new(names, json_string(name));
        json_array_append_new(
            sizes, json_integer(ingot_shape_count(ingot_params_find(params, name)->shape)));
    }
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(params));
    bool bf16 = ingot_params_get_compute_dtype(params) == INGOT_BF16;
    json_t *header = json_pack("{sf sb so so so}", "loss", ingot_trainer_get_report(trainer)->loss,
                               "has_matrix_units", bf16 ? device->matrix_bf16 : device->matrix_f16,
                               "launches", describe_launches(ingot_trainer_plan(trainer, 0)),
                               "names", names, "sizes", sizes);
    json_dumpf(header, stdout, 0);
    putchar('\n');
    json_decref(header);
}

// After one update without clipping, the first moment is (1 - beta1) times the gradient.
static bool write_gradient(ingot_params *params, const char *name) {
    size_t count = (size_t)ingot_shape_count(ingot_params_find(params, name)->shape);
    float *values = malloc(count * sizeof *values);
    if (!values)
        return false;
    check(ingot_params_read(params, name, INGOT_SLOT_MOMENT1, INGOT_F32, values, count));
    float share = 1 - ingot_adamw(0).beta1;
    for (size_t i = 0; i < count; i++)
        values[i] /= share;
    bool written = fwrite(values, sizeof *values, count, stdout) == count;
    free(values);
    return written;
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 6) {
        fputs("usage: parity_gradients DEVICE bf16|f16 MODEL DATA [ADAPTER]\n", stderr);
        return 2;
    }
    ingot_device *device;
    check(ingot_device_open(&(ingot_device_desc){.name = argv[1]}, &device));
    ingot_model_desc desc = {
        .source = argv[3],
        .trainable = true,
        .adapter = argv[5],
        .precision = !strcmp(argv[2], "f16") ? INGOT_PRECISION_F16 : INGOT_PRECISION_BF16,
    };
    ingot_model *model;
    check(ingot_model_open(device, &desc, &model));
    ingot_dataset *data;
    check(ingot_dataset_new(NULL, NULL, &data));
    check(ingot_dataset_add_file(data, argv[4]));

    ingot_trainer_desc settings = ingot_trainer_defaults(model);
    settings.batch_size = (int64_t)ingot_dataset_get_info(data)->examples;
    settings.steps = MOST_TRIES;
    settings.rate = settings.clip = 0;
    ingot_trainer *trainer;
    check(ingot_trainer_new(model, data, &settings, &trainer));
    do
        check(ingot_trainer_step(trainer));
    while (ingot_trainer_get_report(trainer)->skipped);

    ingot_params *params;
    check(ingot_model_load(model, &params));
    write_header(trainer, params);
    bool written = true;
    for (size_t i = 0; written && ingot_params_name(params, i); i++)
        written = !is_trained(params, i) || write_gradient(params, ingot_params_name(params, i));

    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
    ingot_device_close(device);
    return written && fflush(stdout) == 0 ? 0 : 1;
}
