// Random ops. They are pure functions of a run's number, which one node of the graph takes from the
// store: so a gradient or a recomputation repeats a draw by repeating the op.
#include "ops/ops.h"

#include "base/random.h"
#include "ops/random.k"

typedef struct draw {
    uint64_t key;
    uint32_t kind;
    float rate;
} draw;

static void lower_run(ig_node *node, ig_emitter *emitter) {
    ig_emit(emitter, IG_KERNEL(count_run, ((ig_grid){1, 1}), .runs = ig_view_of(node->in[0]),
                               .run = ig_view_of(node->out[0])));
}

static const ig_op run_op = {"random", IG_OP_SHARED | IG_OP_OVERWRITES, .lower = lower_run};

static void lower_random(ig_node *node, ig_emitter *emitter) {
    const draw *how = node->attributes;
    uint32_t count = ig_count(node->out[0]);
    ig_grid grid = {(uint32_t)ig_divide_up(count, RANDOM_SPAN), RANDOM_SPAN, count};
    ig_view x = ig_dense(emitter, node->in[1]);
    ig_view run = ig_view_of(node->in[0]);
    ig_view y = ig_view_of(node->out[0]);
    uint32_t low = (uint32_t)how->key;
    uint32_t high = (uint32_t)(how->key >> 32);
    if (how->kind == RANDOM_DROPOUT)
        ig_emit(emitter, IG_KERNEL(dropout, grid, .run = run, .x = x, .y = y, .count = count,
                                   .key_low = low, .key_high = high, .rate = how->rate));
    else
        ig_emit(emitter, IG_KERNEL(random, grid, .run = run, .x = x, .y = y, .count = count,
                                   .kind = how->kind, .key_low = low, .key_high = high));
}

// It takes the result's type, which in 16 bits spares the matmuls that read it a cast.
static void dropout_gradient(ig_node *node, const ig_flow *flow) {
    flow->in[1] = IG_RECORD(NULL, node->op, IG_IN(node->in[0], flow->out[0]),
                            IG_OUT(ig_type_of(node->out[0])), IG_ATTRIBUTES_OF(node));
}

static const ig_op random_ops[] = {
    [RANDOM_UNIFORM] = {"uniform", IG_OP_ANY_TYPE, .lower = lower_random},
    [RANDOM_NORMAL] = {"normal", IG_OP_ANY_TYPE, .lower = lower_random},
    [RANDOM_GUMBEL] = {"categorical", IG_OP_CONSTANT, .lower = lower_random},
    [RANDOM_DROPOUT] = {"dropout", IG_OP_ANY_TYPE, .gradient = dropout_gradient,
                        .lower = lower_random},
};

static ingot_tensor record(ingot_graph *graph, uint32_t kind, ingot_tensor x, ig_type result,
                           float rate) {
    ingot_tensor runs = ingot_param(
        graph, IG_DRAWS, &(ingot_param_desc){.dtype = INGOT_I32, .role = INGOT_PARAM_STATE});
    if (!ig_present(runs))
        return INGOT_NONE;
    ingot_tensor run = IG_RECORD(graph, &run_op, IG_IN(runs), IG_OUT({INGOT_I32}));
    uint64_t store_key = ig_random_next(&(ig_random){graph->params->seed});
    draw how = {ig_random_next(&(ig_random){store_key + graph->random_ops++}), kind, rate};
    return IG_RECORD(graph, &random_ops[kind], IG_IN(run, x), IG_OUT(result), IG_ATTRIBUTES(how));
}

ingot_tensor ingot_uniform(ingot_graph *graph, ingot_shape shape) {
    return record(graph, RANDOM_UNIFORM, INGOT_NONE, (ig_type){INGOT_F32, shape}, 0);
}

ingot_tensor ingot_normal(ingot_graph *graph, ingot_shape shape) {
    return record(graph, RANDOM_NORMAL, INGOT_NONE, (ig_type){INGOT_F32, shape}, 0);
}

ingot_tensor ingot_categorical(ingot_tensor logits) {
    const char *op = "categorical";
    if (!IG_ENTER(op, 1, logits) || !ig_check_floating(op, "the logits", logits))
        return INGOT_NONE;
    ig_type noisy = {INGOT_F32, ingot_tensor_shape(logits)};
    if (noisy.shape.rank == 0 || ig_column_count(logits) == 0)
        return ig_refuse(logits.graph, op, "the logits are %s, but need a last axis of classes",
                         ig_shape_text(noisy.shape).text);
    return ingot_argmax(record(logits.graph, RANDOM_GUMBEL, logits, noisy, 0), INGOT_AXES(-1));
}

ingot_tensor ingot_dropout(ingot_tensor x, float rate) {
    if (!IG_ENTER("dropout", 1, x) || !ig_check_floating("dropout", "x", x))
        return INGOT_NONE;
    if (!(rate >= 0 && rate <= 1))
        return ig_refuse(x.graph, "dropout", "the rate is %g; it must be from 0 to 1", rate);
    return rate > 0 ? record(x.graph, RANDOM_DROPOUT, x, ig_type_of(x), rate) : x;
}
