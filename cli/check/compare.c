#include "check/compare.h"

#include "output.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RESULTS = 16, TRAINING_STEPS = 8 };

typedef struct execution {
    ingot_params *params;
    ingot_graph *graph;
    ingot_optimizer *optimizer;
    ingot_plan *plan;
    ingot_tensor results[MOST_RESULTS];
    size_t count;
} execution;

static void free_execution(execution *run) {
    ingot_plan_free(run->plan);
    ingot_optimizer_free(run->optimizer);
    ingot_graph_free(run->graph);
    ingot_params_free(run->params);
}

static void add_gradients(execution *run) {
    ingot_tensor operands[MOST_RESULTS - 1];
    const char *name;
    size_t count = 0;
    while (count < COUNT(operands) && (name = ingot_params_name(run->params, count)))
        operands[count++] = ingot_param(run->graph, name, NULL);
    ingot_tensor upstream = ingot_uniform(run->graph, ingot_tensor_shape(run->results[0]));
    ingot_gradients(run->results[0], upstream, operands, count, run->results + 1);
    run->count += count;
}

static ingot_status start(const check_case *which, ingot_precision precision, ingot_device *device,
                          execution *run) {
    ingot_status status =
        ingot_params_new(device, &(ingot_params_desc){.precision = precision}, &run->params);
    if (status != INGOT_OK)
        return status;
    run->graph = ingot_graph_new(run->params);
    run->results[run->count++] = ingot_cast(which->build(run->graph), INGOT_F32);
    if (which->kind == CASE_PLAIN || which->kind == CASE_MIXED)
        add_gradients(run);
    ingot_plan_desc desc = {.outputs = run->results, .output_count = run->count};
    if (which->kind == CASE_TRAINED) {
        ingot_optimizer_desc adamw = ingot_adamw(3e-3F);
        adamw.clip = 1;
        status = ingot_optimizer_new(run->params, &adamw, &run->optimizer);
        desc = (ingot_plan_desc){.minimize = run->results[0], .optimizer = run->optimizer};
    }
    if (status == INGOT_OK)
        status = ingot_compile(run->graph, &desc, &run->plan);
    for (int i = 0; i < (run->optimizer ? TRAINING_STEPS : 1) && status == INGOT_OK; i++)
        status = ingot_submit(run->plan);
    return status;
}

// NaN if any element is.
static double error_of(const float *got, const float *want, size_t count) {
    float largest = 0;
    float worst = 0;
    for (size_t i = 0; i < count; i++) {
        float difference = fabsf(got[i] - want[i]);
        largest = fmaxf(largest, fabsf(want[i]));
        worst = difference > worst || isnan(difference) ? difference : worst;
    }
    return worst == 0 ? 0 : worst / largest;
}

// Gives why it could not, or NULL.
static const char *measure(const execution *tried, const execution *expected, double *error) {
    for (size_t i = 0; i < tried->count && !isnan(*error); i++) {
        size_t count = (size_t)ingot_shape_count(ingot_tensor_shape(tried->results[i]));
        size_t bytes = count * sizeof(float);
        float *both = calloc(2, bytes);
        if (!both)
            return "out of memory";
        bool read =
            ingot_read(tried->plan, tried->results[i], both, bytes) == INGOT_OK &&
            ingot_read(expected->plan, expected->results[i], both + count, bytes) == INGOT_OK;
        double own = error_of(both, both + count, count);
        *error = own <= *error ? *error : own;
        free(both);
        if (!read)
            return ingot_error_message();
    }
    return NULL;
}

comparison compare_case(const check_case *which, ingot_precision precision, ingot_device *device,
                        ingot_device *reference) {
    static const double bounds[] = {
        [INGOT_PRECISION_F32] = 1e-4, [INGOT_PRECISION_BF16] = 4e-2, [INGOT_PRECISION_F16] = 5e-3};
    comparison found = {.bound = which->kind == CASE_EXACT ? 0 : bounds[precision]};
    execution tried = {0};
    execution expected = {0};
    bool started = start(which, precision, device, &tried) == INGOT_OK &&
                   start(which, INGOT_PRECISION_F32, reference, &expected) == INGOT_OK;
    const char *failure =
        started ? measure(&tried, &expected, &found.error) : ingot_error_message();
    if (failure)
        snprintf(found.failure, sizeof found.failure, "%s", failure);
    free_execution(&tried);
    free_execution(&expected);
    return found;
}
