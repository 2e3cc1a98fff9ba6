#include "graph/fixture.h"

#include "base/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

fixture fixture_new(ingot_precision precision) {
    fixture f = {0};
    assert_ok(ingot_params_new(test_device, &(ingot_params_desc){precision, .seed = 7}, &f.params));
    f.graph = ingot_graph_new(f.params);
    return f;
}

void fixture_free(fixture f) {
    ingot_graph_free(f.graph);
    ingot_params_free(f.params);
}

ingot_tensor trained(ingot_graph *graph, const char *name, ingot_shape shape, float deviation) {
    ingot_param_desc desc = {shape, .init = INGOT_INIT_NORMAL, .scale = deviation};
    return ingot_param(graph, name, &desc);
}

ingot_plan *plan_for(ingot_tensor output) {
    ingot_plan *plan;
    assert_ok(ingot_compile(output.graph, &(ingot_plan_desc){&output, 1}, &plan));
    return plan;
}

float read_number(ingot_plan *plan, ingot_tensor output) {
    float number;
    assert_ok(ingot_read(plan, output, &number, sizeof number));
    return number;
}

void check_output_near(ingot_plan *plan, ingot_tensor output, const float *want, double tolerance) {
    float *got = read_floats(plan, output);
    assert_near("the output", got, want, ingot_shape_count(ingot_tensor_shape(output)), tolerance);
    free(got);
}

void check_output(ingot_plan *plan, ingot_tensor output, const float *want) {
    check_output_near(plan, output, want, 0);
}

int count_launches(const ingot_plan *plan, const char *op) {
    int count = 0;
    for (size_t i = 0; ingot_plan_launch(plan, i); i++)
        count += !op || !strcmp(ingot_plan_launch(plan, i)->op, op);
    return count;
}

float *random_floats(uint64_t seed, int64_t count) {
    ig_random random = {seed};
    float *data = allocate(count, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)(2 * ig_random_uniform(&random) - 1);
    return data;
}

static int64_t trained_count(ingot_params *params, const char *name) {
    const ingot_param_desc *desc = ingot_params_find(params, name);
    return desc->role == INGOT_PARAM_TRAINED ? ingot_shape_count(desc->shape) : 0;
}

float *read_all(ingot_params *params, ingot_slot slot, size_t *count) {
    *count = 0;
    for (size_t i = 0; ingot_params_name(params, i); i++)
        *count += trained_count(params, ingot_params_name(params, i));
    float *data = allocate(*count, sizeof *data);
    float *next = data;
    for (size_t i = 0; ingot_params_name(params, i); i++) {
        const char *name = ingot_params_name(params, i);
        int64_t size = trained_count(params, name);
        if (size)
            assert_ok(ingot_params_read(params, name, slot, INGOT_F32, next, size));
        next += size;
    }
    return data;
}

void assert_near(const char *what, const float *got, const float *want, size_t count,
                 double tolerance) {
    double *wide = allocate(count, sizeof *wide);
    for (size_t i = 0; i < count; i++)
        wide[i] = want[i];
    assert_close(what, got, wide, count, tolerance);
    free(wide);
}

static ingot_tensor project(ingot_tensor x, int layer, const char *part, int64_t outputs) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", layer, part);
    return ingot_dense(x, name, &(ingot_dense_desc){outputs, .no_bias = true});
}

static ingot_tensor normalize(ingot_tensor x, int layer, const char *part) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", layer, part);
    return ingot_norm(x, name, &(ingot_norm_desc){INGOT_NORM_RMS});
}

static ingot_tensor block(ingot_tensor x, ingot_tensor positions, int layer) {
    ingot_rope_desc rope = {.head_size = MODEL_WIDTH / 2};
    ingot_attention_desc attention = {.heads = 2, .causal = true, .packed_positions = positions};
    ingot_tensor h = normalize(x, layer, "attention_norm");
    ingot_tensor q = ingot_rope(project(h, layer, "q", MODEL_WIDTH), positions, &rope);
    ingot_tensor k = ingot_rope(project(h, layer, "k", MODEL_WIDTH / 2), positions, &rope);
    ingot_tensor v = project(h, layer, "v", MODEL_WIDTH / 2);
    x = ingot_add(x, project(ingot_attention(q, k, v, &attention), layer, "o", MODEL_WIDTH));

    h = normalize(x, layer, "mlp_norm");
    ingot_tensor gate = ingot_activate(project(h, layer, "gate", 2 * MODEL_WIDTH), INGOT_SILU);
    ingot_tensor up = project(h, layer, "up", 2 * MODEL_WIDTH);
    return ingot_add(x, project(ingot_mul(gate, up), layer, "down", MODEL_WIDTH));
}

model model_new(ingot_graph *graph, int tokens) {
    model m = {.tokens = tokens};
    m.ids = ingot_input(graph, "ids", INGOT_I32, INGOT_SHAPE(tokens));
    m.positions = ingot_input(graph, "positions", INGOT_I32, INGOT_SHAPE(tokens));
    m.labels = ingot_input(graph, "labels", INGOT_I32, INGOT_SHAPE(tokens));
    ingot_tensor table = trained(graph, "table", INGOT_SHAPE(MODEL_VOCABULARY, MODEL_WIDTH), 0.2f);
    ingot_tensor x = ingot_gather_rows(table, m.ids);
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        x = block(x, m.positions, layer);
    ingot_tensor logits = ingot_linear(normalize(x, MODEL_LAYERS, "norm"), table, INGOT_NONE);
    m.loss = ingot_cross_entropy(logits, m.labels, INGOT_REDUCE_SUM);
    return m;
}

void model_feed(const model *m, ingot_plan *plan, const int *lengths, int count) {
    int32_t ids[MODEL_MAX_TOKENS] = {0};
    int32_t positions[MODEL_MAX_TOKENS] = {0};
    int32_t labels[MODEL_MAX_TOKENS];
    int used = 0;
    for (int i = 0; i < count; i++) {
        ig_random random = {(uint64_t)lengths[i]};
        for (int position = 0; position < lengths[i]; position++, used++) {
            ids[used] = (int32_t)ig_random_below(&random, MODEL_VOCABULARY);
            positions[used] = position;
            labels[used] = (int32_t)ig_random_below(&random, MODEL_VOCABULARY);
        }
    }
    while (used < m->tokens)
        labels[used++] = INGOT_IGNORE_LABEL;
    assert_ok(ingot_write(plan, m->ids, ids, m->tokens * sizeof *ids));
    assert_ok(ingot_write(plan, m->positions, positions, m->tokens * sizeof *ids));
    assert_ok(ingot_write(plan, m->labels, labels, m->tokens * sizeof *ids));
}
