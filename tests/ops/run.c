#include "ops/run.h"

#include "support/devices.h"
#include "support/tensors.h"

#include <stdlib.h>
#include <string.h>

// For one op's result, as a share of its largest element: 2.5 times what rounding once to 16 bits
// can cost, and for f32, room for long sums. A gradient gets twice as much.
static const double tolerances[] = {
    [INGOT_PRECISION_F32] = 1e-5,
    [INGOT_PRECISION_BF16] = 2.5 * 0x1p-8,
    [INGOT_PRECISION_F16] = 2.5 * 0x1p-11,
};

typedef enum source {
    FROM_INPUT,
    FROM_TRAINED,
    FROM_FROZEN,
    FROM_STATE,
} source;

typedef struct run {
    const sample *sample;
    variant variant;
    ingot_params *params;
    ingot_graph *graph;
    ingot_plan *plan;
    value operands[MAX_OPERANDS];
    ingot_tensor gradients[MAX_OPERANDS];
    ingot_tensor result, upstream;
} run;

static bool is_layers_own(const run *r, int index) {
    return r->sample->row->names && r->sample->row->names[index];
}

static const char *name_of(const run *r, int index) {
    static const char letters[MAX_OPERANDS][2] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j",
                                                  "k", "l", "m", "n", "o", "p", "q", "r", "s", "t"};
    return is_layers_own(r, index) ? r->sample->row->names[index] : letters[index];
}

static source source_of(const run *r, int index) {
    if (r->sample->row->operands[index].fill == FILL_STATE)
        return FROM_STATE;
    if (!r->sample->operands[index].real)
        return FROM_INPUT;
    switch (r->variant.usage) {
    case TRAINED:
        return FROM_TRAINED;
    case FROZEN:
        return index == 0 ? FROM_TRAINED : FROM_FROZEN;
    case FIRST_LAYER:
        return index == 0 ? FROM_INPUT : FROM_TRAINED;
    default:
        return is_layers_own(r, index) ? FROM_TRAINED : FROM_INPUT;
    }
}

static ingot_tensor declare_operand(const run *r, int index) {
    const sample_operand *o = &r->sample->operands[index];
    ingot_param_desc desc = {o->array.shape, ingot_params_get_compute_dtype(r->params)};
    switch (source_of(r, index)) {
    case FROM_INPUT:
        if (!o->real)
            desc.dtype = INGOT_I32;
        else if (r->variant.usage == FIRST_LAYER)
            desc.dtype = INGOT_F32;
        return ingot_input(r->graph, name_of(r, index), desc.dtype, desc.shape);
    case FROM_TRAINED:
        desc.dtype = INGOT_F32;
        break;
    case FROM_FROZEN:
        desc.role = INGOT_PARAM_FROZEN;
        break;
    case FROM_STATE:
        desc.role = INGOT_PARAM_STATE;
        break;
    }
    return ingot_param(r->graph, name_of(r, index), &desc);
}

static void write_operand(const run *r, int index) {
    const sample_operand *o = &r->sample->operands[index];
    int64_t count = o->array.count;
    ingot_tensor tensor = r->operands[index].tensor;
    if (!o->real) {
        int32_t *integers = allocate(count, sizeof *integers);
        for (int64_t i = 0; i < count; i++)
            integers[i] = (int32_t)o->array.data[i];
        assert_ok(ingot_write(r->plan, tensor, integers, count * sizeof *integers));
        free(integers);
        return;
    }
    float *reals = allocate(count, sizeof *reals);
    for (int64_t i = 0; i < count; i++)
        reals[i] = (float)o->array.data[i];
    if (source_of(r, index) == FROM_INPUT)
        write_floats(r->plan, tensor, reals);
    else
        assert_ok(ingot_params_write(r->params, name_of(r, index), INGOT_SLOT_VALUE, INGOT_F32,
                                     reals, count));
    free(reals);
}

// A loss is minimized as it is, as in training, and its gradients are scaled when they are read.
static bool minimizes_result(const run *r) {
    return r->variant.usage == TRAINED && r->sample->result.shape.rank == 0;
}

// Adds each real operand's gradient to `outputs`, and gives their number.
static size_t derive_gradients(run *r, ingot_tensor *outputs) {
    ingot_tensor wanted[MAX_OPERANDS];
    size_t count = 0;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (r->sample->operands[i].real)
            wanted[count++] = r->operands[i].tensor;
    ingot_gradients(r->result, r->upstream, wanted, count, outputs);
    for (int i = 0, next = 0; i < MAX_OPERANDS; i++)
        if (r->sample->operands[i].real)
            r->gradients[i] = outputs[next++];
    return count;
}

static ingot_status compile(run *r) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (r->sample->operands[i].array.data)
            r->operands[i] = recorded(declare_operand(r, i));
    size_t declared = 0;
    while (ingot_params_name(r->params, declared))
        declared++;
    value y = sample_apply(r->sample, r->operands);
    require(!r->sample->row->names || !ingot_params_name(r->params, declared),
            "the layer made \"%s\", which the row lacks", ingot_params_name(r->params, declared));
    r->result = y.tensor;

    ingot_tensor outputs[1 + MAX_OPERANDS] = {y.tensor};
    ingot_plan_desc desc = {outputs, 1, .no_fusion = r->variant.no_fusion,
                            .no_reuse = r->variant.no_reuse, .debug = r->variant.debug};
    if (minimizes_result(r)) {
        desc.minimize = y.tensor;
    } else if (r->variant.usage == GRADIENTS) {
        r->upstream = ingot_input(r->graph, "upstream", ingot_tensor_dtype(y.tensor), y.shape);
        desc.output_count += derive_gradients(r, outputs + 1);
    } else if (r->variant.usage != FORWARD) {
        r->upstream = ingot_input(r->graph, "upstream", INGOT_F32, y.shape);
        ingot_tensor weighted = ingot_mul(y.tensor, r->upstream);
        desc.minimize = ingot_sum(weighted, INGOT_ALL_AXES);
    }
    return ingot_compile(r->graph, &desc, &r->plan);
}

// NULL if the run derives none for that operand.
static float *read_gradient(const run *r, int index) {
    if (r->gradients[index].graph)
        return read_floats(r->plan, r->gradients[index]);
    if (source_of(r, index) != FROM_TRAINED || r->variant.usage == FORWARD)
        return NULL;
    float *gradient = read_slot(r->params, name_of(r, index), INGOT_SLOT_GRADIENT);
    float factor = (minimizes_result(r) ? r->sample->upstream[0] : 1) / PASSES;
    for (int64_t i = 0; i < r->operands[index].count; i++)
        gradient[i] *= factor;
    return gradient;
}

static void execute(run *r, outcome *o) {
    const sample *s = r->sample;
    if (compile(r) != INGOT_OK) {
        print_error("%s\n", ingot_error_message());
        return;
    }
    ingot_shape shape = ingot_tensor_shape(r->result);
    require(shape.rank == s->result.shape.rank &&
                !memcmp(shape.dims, s->result.shape.dims, shape.rank * sizeof(int64_t)),
            "the result's shape is not the reference's");
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (s->operands[i].array.data)
            write_operand(r, i);
    if (r->upstream.graph)
        write_floats(r->plan, r->upstream, s->upstream);
    for (int pass = 0; pass < PASSES; pass++)
        assert_ok(ingot_submit(r->plan));

    o->integers = ingot_tensor_dtype(r->result) == INGOT_I32;
    o->result = read_floats(r->plan, r->result);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        o->gradients[i] = read_gradient(r, i);
        if (source_of(r, i) == FROM_STATE)
            o->states[i] = read_slot(r->params, name_of(r, i), INGOT_SLOT_VALUE);
    }
}

outcome run_sample(const sample *s, variant v) {
    run r = {.sample = s, .variant = v};
    ingot_params_desc desc = {.precision = v.precision};
    assert_ok(ingot_params_new(test_device, &desc, &r.params));
    r.graph = ingot_graph_new(r.params);
    outcome o = {v};
    execute(&r, &o);
    ingot_plan_free(r.plan);
    ingot_graph_free(r.graph);
    ingot_params_free(r.params);
    return o;
}

void outcome_free(outcome *o) {
    free(o->result);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        free(o->gradients[i]);
        free(o->states[i]);
    }
}

static double tolerance_for(const sample *s, variant v) {
    return tolerances[v.precision] * (1 + s->row->depth / 2.0);
}

static void describe(variant v) {
    static const char *const precisions[] = {"f32", "bf16", "f16"};
    static const char *const usages[] = {"forward only", "through ingot_gradients",
                                         "with trained operands", "with frozen operands",
                                         "as a first layer"};
    print_error("    in %s, %s%s%s%s\n", precisions[v.precision], usages[v.usage],
                v.no_fusion ? ", without fusion" : "", v.no_reuse ? ", without reuse" : "",
                v.debug ? ", in a debug plan" : "");
}

bool outcome_matches(const sample *s, const outcome *o) {
    double tolerance = tolerance_for(s, o->variant);
    bool matches = o->result && result_matches(s, o->result, o->integers ? 0 : tolerance);
    for (int i = 0; i < MAX_OPERANDS && matches; i++)
        matches = !o->gradients[i] || gradient_matches(s, i, o->gradients[i], 2 * tolerance);
    if (!matches)
        describe(o->variant);
    return matches;
}

bool outcomes_agree(const sample *s, const outcome *a, const outcome *b) {
    // The cuda back end picks among cuBLASLt's algorithms by timing them.
    bool same_kernels = a->variant.no_fusion == b->variant.no_fusion &&
                        a->variant.debug == b->variant.debug &&
                        strcmp(ingot_device_get_info(test_device)->backend, "cuda") != 0;
    double tolerance = same_kernels ? 0 : 2 * tolerance_for(s, a->variant); // each may err
    bool agree = runs_agree(s, -1, a->result, b->result, tolerance);
    for (int i = 0; i < MAX_OPERANDS && agree; i++)
        agree =
            !a->gradients[i] || runs_agree(s, i, a->gradients[i], b->gradients[i], 2 * tolerance);
    if (!agree) {
        describe(a->variant);
        describe(b->variant);
    }
    return agree;
}
