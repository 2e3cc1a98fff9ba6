// Steps of each optimizer on the loss sum(sin(w) * x), with a new x and a new rate each time.
#include "parity/dump/dump.h"

#include "base/random.h"
#include "base/sizes.h"
#include "ingot/ops.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 12, PARAMETERS = 7, BAD_STEP = 4 };

static const char *const names[PARAMETERS] = {"a.weight", "a.bias", "b.weight", "tall",
                                              "table",    "twin",   "kernel"};
static const ingot_shape shapes[PARAMETERS] = {{2, {7, 13}},  {1, {7}},      {2, {3, 1031}},
                                               {2, {70, 9}},  {2, {20, 16}}, {2, {7, 13}},
                                               {3, {2, 3, 5}}};

typedef struct recipe {
    const char *name;
    ingot_optimizer_desc desc;
    bool alone;   // no plan: the gradients are written to the store
    bool grouped; // "b" has half the rate and a decay of 0.3
    bool partial; // alone, every third step leaves out all but "a"
    bool spoiled; // one step's gradient is infinite
    ingot_precision precision;
} recipe;

static const recipe recipes[] = {
    {"adamw", {0.05f, 0.9f, 0.999f, 1e-8f}},
    {"adamw with decay and clipping", {0.05f, 0.8f, 0.95f, 1e-3f, 0.1f, false, 1}, .spoiled = true},
    {"adamw with groups", {0.05f, 0.9f, 0.999f, 1e-8f, 0.1f, true, 1000}, .grouped = true},
    {"adamw alone", {0.05f, 0.9f, 0.99f, 1e-8f, 0.1f, true, 2}, .alone = true, .partial = true},
    {"adam", {0.05f, 0.9f, 0.999f, 1e-6f, 0.1f, true, 5, INGOT_ADAM}, .grouped = true},
    {"adam alone", {0.05f, 0, 0.9f, 1e-6f, 0.1f, false, 0, INGOT_ADAM}, .alone = true},
    {"sgd", {0.05f, .method = INGOT_SGD}, .spoiled = true},
    {"sgd with momentum", {0.05f, 0.9f, 0, 0, 0.1f, false, 5, INGOT_SGD}, .grouped = true},
    {"sgd alone", {0.05f, 0.5f, 0, 0, 0.1f, true, 0, INGOT_SGD}, .alone = true, .partial = true},
    {"muon",
     {0.05f, 0.9f, 0.999f, 1e-8f, 0.1f, false, 5, INGOT_MUON, 0.95},
     .grouped = true,
     .spoiled = true},
    {"muon alone",
     {0.05f, 0.8f, 0.9f, 1e-6f, 0.1f, true, 0, INGOT_MUON, 0.7, INGOT_MUON_ORIGINAL},
     .alone = true,
     .partial = true},
    {"muon in bf16",
     {0.05f, 0.9f, 0.999f, 1e-8f, 0.1f, false, 0, INGOT_MUON, 0.95},
     .alone = true,
     .precision = INGOT_PRECISION_BF16},
};

typedef struct training {
    const recipe *recipe;
    ingot_params *params;
    ingot_graph *graph;
    ingot_optimizer *optimizer;
    ingot_plan *plan;
    ingot_tensor inputs[PARAMETERS];
    ig_random random;
} training;

// The later ones are the kinds that Muon tells apart.
static int parameters_of(const training *t) {
    return t->recipe->desc.method == INGOT_MUON ? PARAMETERS : 3;
}

static void add_slots(const training *t, const char *kind, ingot_slot slot) {
    for (int i = 0; i < parameters_of(t); i++) {
        if (slot == INGOT_SLOT_MOMENT2 &&
            !ingot_optimizer_slot(&t->recipe->desc, ingot_params_find(t->params, names[i]), 1,
                                  &(ingot_slot_info){0}))
            continue;
        char name[64];
        snprintf(name, sizeof name, "%s %s", kind, names[i]);
        float *values = read_slot(t->params, names[i], slot);
        add_tensor(name, shapes[i], values);
        free(values);
    }
}

static void start(training *t) {
    assert_ok(
        ingot_params_new(test_device, &(ingot_params_desc){t->recipe->precision}, &t->params));
    ingot_graph *graph = t->graph = ingot_graph_new(t->params);
    ingot_tensor loss = ingot_number(graph, 0);
    for (int i = 0; i < parameters_of(t); i++) {
        ingot_param_desc desc = {shapes[i], .init = INGOT_INIT_UNIFORM, .scale = 0.5f,
                                 .elementwise = !strcmp(names[i], "table")};
        t->inputs[i] = ingot_input(graph, "x", INGOT_F32, shapes[i]);
        loss = ingot_add(loss,
                         ingot_dot(ingot_sin(ingot_param(graph, names[i], &desc)), t->inputs[i]));
    }
    assert_ok(ingot_optimizer_new(t->params, &t->recipe->desc, &t->optimizer));
    if (t->recipe->grouped)
        assert_ok(ingot_optimizer_set_group(t->optimizer, "b", 0.5f, 0.3f));
    ingot_plan_desc desc = {.minimize = loss, .optimizer = t->optimizer};
    if (!t->recipe->alone)
        assert_ok(ingot_compile(graph, &desc, &t->plan));
}

static void feed(training *t, int index, bool spoil) {
    int64_t count = ingot_shape_count(shapes[index]);
    float *x = allocate(count, sizeof *x);
    for (int64_t i = 0; i < count; i++)
        x[i] = spoil && i == 3 ? INFINITY : (float)(ig_random_uniform(&t->random) - 0.3);
    add_tensor(names[index], shapes[index], x);
    if (t->plan) {
        write_floats(t->plan, t->inputs[index], x);
    } else {
        float *w = read_slot(t->params, names[index], INGOT_SLOT_VALUE);
        for (int64_t i = 0; i < count; i++)
            x[i] *= cosf(w[i]);
        assert_ok(
            ingot_params_write(t->params, names[index], INGOT_SLOT_GRADIENT, INGOT_F32, x, count));
        free(w);
    }
    free(x);
}

// Gives what PyTorch must know of the step.
static json_t *take_step(training *t, int step) {
    float rate = t->recipe->desc.rate * (1 - (float)step / (2 * STEPS));
    bool partial = t->recipe->partial && step % 3 == 1;
    for (int i = 0; i < parameters_of(t); i++)
        feed(t, i, t->recipe->spoiled && step == BAD_STEP);
    assert_ok(ingot_optimizer_set_rate(t->optimizer, rate));
    if (t->plan)
        assert_ok(ingot_submit(t->plan));
    else if (partial)
        assert_ok(ingot_optimizer_step_some(t->optimizer, (const char *[]){"a"}, 1));
    else
        assert_ok(ingot_optimizer_step(t->optimizer));
    return json_pack("{sf sb}", "rate", rate, "partial", partial);
}

void dump_optimizers(void) {
    for (const recipe *r = recipes; r < recipes + IG_COUNT(recipes); r++) {
        training t = {r};
        start(&t);
        add_slots(&t, "first", INGOT_SLOT_VALUE);
        json_t *steps = json_array();
        for (int step = 0; step < STEPS; step++)
            json_array_append_new(steps, take_step(&t, step));
        add_slots(&t, "last", INGOT_SLOT_VALUE);
        if (r->desc.method != INGOT_SGD || r->desc.beta1 > 0)
            add_slots(&t, "moment1", INGOT_SLOT_MOMENT1);
        add_slots(&t, "moment2", INGOT_SLOT_MOMENT2);
        const ingot_optimizer_desc *d = &r->desc;
        write_record(json_pack("{ss si s[ff] sf sf sb sf sb sf si sb so}", "name", r->name,
                               "method", d->method, "betas", d->beta1, d->beta2, "eps", d->eps,
                               "decay", d->weight_decay, "decay_vectors", d->decay_vectors, "clip",
                               d->clip, "grouped", r->grouped, "momentum", d->muon_momentum,
                               "scaling", d->muon_scaling, "bf16",
                               r->precision == INGOT_PRECISION_BF16, "steps", steps));
        ingot_plan_free(t.plan);
        ingot_optimizer_free(t.optimizer);
        ingot_graph_free(t.graph);
        ingot_params_free(t.params);
    }
}
