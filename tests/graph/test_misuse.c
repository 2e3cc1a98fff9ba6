// Every wrong shape, type, handle and id is refused with a message that names the op and the
// values, and the store goes on working.
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static fixture f;

static int set_up(void **state) {
    (void)state;
    f = fixture_new(INGOT_PRECISION_F32);
    return 0;
}

static int check_still_usable(void **state) {
    (void)state;
    ingot_graph_free(f.graph);
    f.graph = ingot_graph_new(f.params);
    ingot_tensor x = ingot_param(f.graph, "afterwards", &(ingot_param_desc){.scale = 3});
    ingot_tensor square = ingot_mul(x, x);
    ingot_plan *plan = plan_for(square);
    assert_ok(ingot_submit(plan));
    assert_true(read_number(plan, square) == 9);
    ingot_plan_free(plan);
    fixture_free(f);
    return 0;
}

#define F(...) ingot_input(f.graph, "reals", INGOT_F32, INGOT_SHAPE(__VA_ARGS__))
#define IDS(...) ingot_input(f.graph, "ids", INGOT_I32, INGOT_SHAPE(__VA_ARGS__))

// The mistake outlasts later ops, and compiling reports it. Then the graph is replaced.
static void check_mistake(const char *op, const char *words, int line) {
    ingot_tensor later = ingot_sum(ingot_add(F(8), F(9)), INGOT_AXES(5));
    ingot_plan *plan;
    check_refused(ingot_compile(f.graph, &(ingot_plan_desc){&later, 1}, &plan),
                  INGOT_ERROR_ARGUMENT, words, __FILE__, line);
    assert_null(plan);
    check_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT, op, __FILE__, line);
    ingot_graph_free(f.graph);
    f.graph = ingot_graph_new(f.params);
}

#define mistake(op, words, ...) ((void)ingot_##op(__VA_ARGS__), check_mistake(#op, words, __LINE__))

static void wrong_operands_of_simple_ops(void **state) {
    (void)state;
    mistake(input, "[2, -3]", f.graph, "x", INGOT_F32, INGOT_SHAPE(2, -3));
    mistake(input, "not a shape", f.graph, "x", INGOT_F32, (ingot_shape){7});
    mistake(input, "9 is not", f.graph, "x", (ingot_dtype)9, INGOT_SCALAR);
    mistake(constant, "NULL", f.graph, INGOT_F32, INGOT_SCALAR, NULL);
    mistake(constant, "[-1]", f.graph, INGOT_F32, INGOT_SHAPE(-1), &(float){0});
    mistake(add, "[2, 3] and [2]", F(2, 3), F(2));
    mistake(sub, "[0] and [2]", F(0), F(2));
    mistake(mul, "i32 [2]", F(2), IDS(2));
    mistake(div, "operand 2", F(2), INGOT_NONE);
    mistake(scale, "i32 [2]", IDS(2), 2);
    mistake(cast, "9 is not", F(2), (ingot_dtype)9);
    mistake(activate, "99 is not", F(2), (ingot_activation)99);
    mistake(activate, "i32 [2]", IDS(2), INGOT_RELU);
    mistake(sum, "[2, 3] has no axis 2", F(2, 3), INGOT_AXES(2));
    mistake(sum, "[2, 3] has no axis -3", F(2, 3), INGOT_AXES(-3));
    mistake(layer_norm, "gain must be [3], not [2]", F(2, 3), F(2), INGOT_NONE, 1);
    mistake(layer_norm, "bias must be [3], not [1, 3]", F(2, 3), F(3), F(1, 3), 1);
    mistake(rms_norm, "eps is -1", F(2, 3), F(3), -1);
    mistake(rms_norm, "eps is nan", F(2, 3), F(3), NAN);
}

static void wrong_axes_and_options(void **state) {
    (void)state;
    mistake(compare, "9 is not", F(2), (ingot_comparison)9, F(2));
    mistake(where, "do not broadcast", F(3), F(2), F(2));
    mistake(exp, "i32 [2]", IDS(2));
    mistake(mean, "axis 1 is given twice", F(2, 3), INGOT_AXES(1, -1));
    mistake(max, "[2, 0] has no elements", F(2, 0), INGOT_AXES(1));
    mistake(argmax, "[0] has no elements", F(0), INGOT_ALL_AXES);
    mistake(dot, "[2] and f32 [1]", F(2), F(1));
    mistake(softmax, "temperature is 0", F(2), 0, 0);
    mistake(log_softmax, "no axis 1", F(2), 1, 1);
    mistake(top_k, "k is 3", F(2), 3, NULL);
    mistake(top_k, "k is 0", F(2), 0, NULL);
    mistake(route, "experts, not 0", IDS(2, 2), 0);
    mistake(dispatch, "a result of ingot_route", F(2, 3), IDS(2, 2));
    mistake(pad, "by -1", F(2), 0, -1, 0, 0);
    mistake(permute, "each axis of [2, 3] once", F(2, 3), INGOT_AXES(0, 0));
    mistake(transpose, "no axis 2", F(2, 3), 0, 2);
    mistake(gather, "i32 [3, 1]", F(2, 3), 1, IDS(3, 1));
    mistake(mse, "[2, 1]", F(2), F(2, 1), INGOT_REDUCE_MEAN);
    mistake(huber, "-1", F(2), F(2), -1, INGOT_REDUCE_MEAN);
    mistake(dropout, "rate is 1.5", F(2), 1.5f);
    mistake(assign, "INGOT_PARAM_STATE", F(2), F(2));
}

static void wrong_operands_of_products_and_losses(void **state) {
    (void)state;
    mistake(matmul, "[2, 3] by [4, 5]", F(2, 3), F(4, 5), NULL);
    mistake(matmul, "[2, 3] transposed", F(2, 3), F(3, 5), &(ingot_matmul_desc){true});
    mistake(matmul, "[2, 3] by [3]", F(2, 3), F(3), NULL);
    mistake(matmul, "[6, 2, 3] by [7, 3, 5]", F(6, 2, 3), F(7, 3, 5), NULL);
    mistake(matmul, "[3] by [7, 3, 5]", F(3), F(7, 3, 5), NULL);
    mistake(linear, "sizes 3 and 5", F(2, 3), F(3, 5), INGOT_NONE);
    mistake(linear, "bias must be [5], not [3]", F(2, 3), F(5, 3), F(3));
    mistake(linear, "i32 [2, 3]", IDS(2, 3), F(5, 3), INGOT_NONE);
    mistake(cross_entropy, "i32 [2], not i32 [3]", F(2, 3), IDS(3), INGOT_REDUCE_SUM);
    mistake(cross_entropy, "not f32 [2]", F(2, 3), F(2), INGOT_REDUCE_SUM);
    mistake(cross_entropy, "[2, 0]", F(2, 0), IDS(2), INGOT_REDUCE_SUM);
    mistake(cross_entropy, "7 is not", F(2, 3), IDS(2), (ingot_reduction)7);
    ingot_tensor gradient;
    mistake(gradients, "f32 [2]", F(2), INGOT_NONE, (ingot_tensor[]){F(2)}, 1, &gradient);
    mistake(gradients, "f32 [3]", F(2), F(3), (ingot_tensor[]){F(2)}, 1, &gradient);
    mistake(gradients, "i32 [2]", F(1), INGOT_NONE, (ingot_tensor[]){IDS(2)}, 1, &gradient);
}

static void fields_of_a_later_release_are_refused(void **state) {
    (void)state;
    ingot_device *device;
    ingot_params *params;
    assert_refused(ingot_device_open(&(ingot_device_desc){.reserved = {1}}, &device),
                   INGOT_ERROR_ARGUMENT, "an ingot_device_desc sets a field");
    assert_refused(ingot_params_new(test_device, &(ingot_params_desc){.reserved[14] = 1}, &params),
                   INGOT_ERROR_ARGUMENT, "an ingot_params_desc sets a field");
    assert_ok(ingot_params_new(test_device, NULL, &params));
    ingot_graph *graph = ingot_graph_new(params);
    ingot_conv(ingot_input(graph, "x", INGOT_F32, INGOT_SHAPE(1, 2, 3)), "conv",
               &(ingot_conv_desc){4, INGOT_SHAPE(1), .window.reserved = {1}});
    assert_refused(ingot_graph_get_status(graph), INGOT_ERROR_ARGUMENT,
                   "an ingot_window_desc sets");
    ingot_graph_free(graph);
    ingot_params_free(params);
}

static ingot_tensor cache(void) {
    ingot_param_desc desc = {INGOT_SHAPE(4, 3), .role = INGOT_PARAM_STATE};
    return ingot_param(f.graph, "cache", &desc);
}

static void wrong_shapes_and_rows(void **state) {
    (void)state;
    ingot_tensor parts[2];
    mistake(reshape, "[4]", F(2, 3), INGOT_SHAPE(4));
    mistake(reshape, "[4, -1]", F(2, 3), INGOT_SHAPE(4, -1));
    mistake(reshape, "[-1, -1]", F(2, 3), INGOT_SHAPE(-1, -1));
    mistake(reshape, "[0, -1]", F(0, 3), INGOT_SHAPE(0, -1));
    mistake(split, "add up to 3", F(2, 3), 1, (int64_t[]){1, 1}, 2, parts);
    mistake(split, "add up to 3", F(2, 3), 1, (int64_t[]){4, -1}, 2, parts);
    mistake(slice, "2 elements from 2", F(2, 3), 1, 2, 2);
    mistake(slice, "from -1", F(2, 3), 1, -1, 1);
    mistake(slice, "[2, 3]", F(2, 3), 1, INT64_MAX, INT64_MAX);
    mistake(concat, "[2, 3] and f32 [2, 4]", (ingot_tensor[]){F(2, 3), F(2, 4)}, 2, 0);
    mistake(concat, "i32 [2]", (ingot_tensor[]){F(2), IDS(2)}, 2, 0);
    mistake(concat, "no axis 1", (ingot_tensor[]){F(2), F(2)}, 2, 1);
    mistake(gather_rows, "not f32 [2]", F(4, 3), F(2));
    mistake(gather_rows, "table is [4]", F(4), IDS(2));
    mistake(gather_rows, "[1, 1, 1, 1, 1, 1]", F(4, 3), IDS(1, 1, 1, 1, 1, 1));
    mistake(assign_rows, "INGOT_PARAM_STATE", F(4, 3), IDS(2), F(2, 3));
    mistake(assign_rows, "[2, 5]", cache(), IDS(2), F(2, 5));
    mistake(assign_rows, "i32 [2], not i32 [3]", cache(), IDS(3), F(2, 3));
    mistake(dense, "\"layer\"", F(2), "layer", NULL);
    mistake(dense, "name", F(2), NULL, &(ingot_dense_desc){.outputs = 1});
    mistake(embedding, "\"layer\"", IDS(2), "layer", &(ingot_embedding_desc){.rows = 3});
}

static void wrong_constants_of_functions(void **state) {
    (void)state;
    mistake(pow, "not inf", F(2), INFINITY);
    mistake(clip, "at most `high`", F(2), 2, 1);
    mistake(leaky_relu, "not nan", F(2), NAN);
    mistake(elu, "not nan", F(2), NAN);
    mistake(sqrt, "i32 [2]", IDS(2));
    mistake(minimum, "[2] and [3]", F(2), F(3));
    mistake(min, "[0] has no elements", F(0), INGOT_ALL_AXES);
    mistake(binary_cross_entropy, "7 is not", F(2), F(2), (ingot_reduction)7);
    mistake(assign_add, "[3, 4]", cache(), F(3, 4));
    mistake(uniform, "[-2]", f.graph, INGOT_SHAPE(-2));
    mistake(normal, "[3, -1]", f.graph, INGOT_SHAPE(3, -1));
    mistake(categorical, "[2, 0]", F(2, 0));
}

#define WINDOW(...) (&(ingot_window_desc){__VA_ARGS__})

static void wrong_windows_norms_and_cells(void **state) {
    (void)state;
    mistake(convolve, "[4, 2, 3]", F(1, 3, 9), F(4, 2, 3), INGOT_NONE, NULL);
    mistake(convolve, "[1, 3, 2]", F(1, 3, 2), F(4, 3, 3), INGOT_NONE, NULL);
    mistake(convolve, "[1, 3, 9]", F(1, 3, 9), F(4, 3, 3), INGOT_NONE, WINDOW(.stride = {-1}));
    mistake(convolve, "2 groups", F(1, 4, 9), F(3, 2, 3), INGOT_NONE, WINDOW(.groups = 2));
    mistake(convolve_transposed, "[1, 3, 9]", F(1, 3, 9), F(3, 2, 3), INGOT_NONE,
            WINDOW(.output_padding = {1}));
    mistake(max_pool, "[2]", F(1, 3, 9), INGOT_SHAPE(2), WINDOW(.padding = {2}));
    mistake(average_pool, "[2, 2]", F(1, 3, 9), INGOT_SHAPE(2, 2), NULL);
    mistake(upsample, "[0]", F(1, 3, 9), INGOT_SHAPE(0));
    mistake(group_norm, "2 groups", F(2, 3), 2, INGOT_NONE, INGOT_NONE, 1);
    mistake(batch_norm, "[1, 3]", F(1, 3), INGOT_NONE, INGOT_NONE, 1, NULL);
    mistake(recur, "9 is not", (ingot_cell)9, F(2, 1, 4), F(4, 1), INGOT_NONE, NULL);
    mistake(recur, "[1, 1], not f32 [2, 1]", INGOT_CELL_LSTM, F(2, 1, 4), F(4, 1), INGOT_NONE,
            &(ingot_cell_state){F(2, 1)});
}

// None leaves a parameter in the store, where its shape would stand in the way of a second try.
static void wrong_layers(void **state) {
    (void)state;
    ingot_conv_desc conv = {5, INGOT_SHAPE(3), {.groups = 2}, .transposed = true, .no_bias = true};
    mistake(conv, "2 groups, which must divide its 5 outputs", F(1, 4, 9), "l", &conv);
    mistake(conv, "[4, 9]", F(4, 9), "l", &conv);
    mistake(norm, "[batch, channels, ...], not f32 [3]", F(3), "l",
            &(ingot_norm_desc){INGOT_NORM_BATCH});
    mistake(norm, "9 is not", F(3), "l", &(ingot_norm_desc){(ingot_norm_kind)9});
    mistake(recurrent, "f32 [2, 3]", F(2, 3), "l", &(ingot_recurrent_desc){.hidden = 1});
    mistake(recurrent, "9 is not", F(1, 2, 3), "l", &(ingot_recurrent_desc){(ingot_cell)9, 1});
    mistake(dense_stack, "one size", F(2), "l", NULL, 0, INGOT_RELU);
    mistake(mlp, "`hidden`", F(2), "l", NULL);
    mistake(multi_head, "f32 [2, 5]", F(2, 5), "l", &(ingot_multi_head_desc){{.heads = 2}});
    mistake(transformer, "name", F(2, 5), "", NULL);
    mistake(residual, "NULL", F(2), (ingot_branch){0});
    mistake(parallel, "one branch", F(2), NULL, 0, INGOT_JOIN_SUM, 0);
    assert_null(ingot_params_name(f.params, 0));
}

#define QKV(...) F(__VA_ARGS__), F(__VA_ARGS__), F(__VA_ARGS__)
#define HEADS(...) (&(ingot_attention_desc){__VA_ARGS__})

static void wrong_attention(void **state) {
    (void)state;
    mistake(rope, "head_size 3", F(2, 6), IDS(2), &(ingot_rope_desc){3});
    mistake(rope, "head_size 4", F(2, 6), IDS(2), &(ingot_rope_desc){4});
    mistake(rope, "head_size 0", F(2, 6), IDS(2), NULL);
    mistake(rope, "base is -5", F(2, 6), IDS(2), &(ingot_rope_desc){2, -5});
    mistake(rope, "not i32 [3]", F(2, 6), IDS(3), &(ingot_rope_desc){2});
    mistake(attention, "0 heads", QKV(2, 6), NULL);
    mistake(attention, "4 heads", QKV(2, 6), HEADS(4));
    mistake(attention, "q is [6]", QKV(6), HEADS(1));
    mistake(attention, "k [2, 4]", F(2, 6), F(2, 4), F(2, 4), HEADS(3));
    mistake(attention, "v [3, 6]", F(2, 6), F(2, 6), F(3, 6), HEADS(3));
    mistake(attention, "one batch size", F(2, 2, 6), F(3, 2, 6), F(3, 2, 6), HEADS(3));
    mistake(attention, "`causal`", QKV(2, 6), HEADS(1, .window = 2));
    mistake(attention, "`causal`", QKV(2, 6), HEADS(1, .cache_positions = IDS(2)));
    mistake(attention, "`trees` needs", QKV(2, 6), HEADS(1, .causal = true, .trees = true));
    mistake(attention, "batch", QKV(1, 2, 6), HEADS(1, .causal = true, .cache_positions = IDS(2)));
    mistake(attention, "at most one", QKV(2, 6),
            HEADS(1, .causal = true, .packed_positions = IDS(2), .cache_positions = IDS(2)));
    mistake(attention, "i32 [3], not i32 [2]", QKV(3, 2, 6), HEADS(1, .key_lengths = IDS(2)));
    mistake(attention, "scale", QKV(2, 6), HEADS(1, .scale = INFINITY));
}

// The plan for `y` takes the first pair of numbers in `ids` but not the second, and keeps the
// first.
static void check_ids(ingot_tensor y, ingot_tensor ids, const int32_t good[2], const int32_t bad[2],
                      const char *op, const char *words) {
    ingot_plan *plan = plan_for(y);
    assert_ok(ingot_write(plan, ids, good, 2 * sizeof *good));
    assert_refused(ingot_write(plan, ids, bad, 2 * sizeof *bad), INGOT_ERROR_ARGUMENT, words);
    assert_non_null(strstr(ingot_error_message(), op));
    assert_ok(ingot_submit(plan));
    float *result = read_floats(plan, y);
    for (int64_t i = 0; i < ingot_shape_count(ingot_tensor_shape(y)); i++)
        assert_true(isfinite(result[i]));
    free(result);
    ingot_plan_free(plan);
}

#define PAIR(a, b) ((const int32_t[]){a, b})

static void wrong_ids_are_refused_as_they_are_written(void **state) {
    (void)state;
    ingot_tensor ids = IDS(2);
    ingot_tensor y = ingot_gather_rows(F(4, 3), ingot_reshape(ids, INGOT_SHAPE(1, 2)));
    check_ids(y, ids, PAIR(0, 3), PAIR(0, 4), "gather_rows", "element 1 of \"ids\" is 4");
    check_ids(y, ids, PAIR(0, 3), PAIR(-1, 0), "gather_rows", "element 0 of \"ids\" is -1");
    ids = IDS(2);
    y = ingot_cross_entropy(F(2, 3), ids, INGOT_REDUCE_MEAN);
    check_ids(y, ids, PAIR(-100, 2), PAIR(0, 3), "cross_entropy", "is 3");
    check_ids(y, ids, PAIR(-100, 2), PAIR(-1, 0), "cross_entropy", "is -1");
    ids = IDS(2);
    y = ingot_attention(QKV(2, 4), HEADS(1, .causal = true, .packed_positions = ids));
    check_ids(y, ids, PAIR(0, 1), PAIR(0, 2), "attention", "is 2");
    check_ids(y, ids, PAIR(0, 0), PAIR(1, 2), "attention", "is 1");
    ids = IDS(2);
    y = ingot_attention(QKV(2, 4),
                        HEADS(1, .causal = true, .packed_positions = ids, .trees = true));
    check_ids(y, ids, PAIR(0, 1), PAIR(1, 1), "attention", "element 0 of \"ids\" is 1");
    ids = IDS(2);
    y = ingot_attention(QKV(2, 4), HEADS(1, .causal = true, .cache_positions = ids));
    check_ids(y, ids, PAIR(1, 1), PAIR(1, 0), "attention", "is 0");
    ids = IDS(2);
    y = ingot_attention(QKV(2, 3, 4), HEADS(1, .key_lengths = ids));
    check_ids(y, ids, PAIR(0, 3), PAIR(0, 4), "attention", "is 4");
}

static void wrong_handles(void **state) {
    (void)state;
    ingot_graph *other = ingot_graph_new(f.params);
    ingot_tensor foreign = ingot_input(other, "foreign", INGOT_F32, INGOT_SHAPE(2));
    ingot_plan *plan;
    assert_refused(ingot_compile(f.graph, &(ingot_plan_desc){&foreign, 1}, &plan),
                   INGOT_ERROR_ARGUMENT, "not a tensor of this graph");
    mistake(add, "different graphs", F(2), foreign);
    ingot_graph_free(other);
    ingot_tensor forged = F(2);
    forged.id = 1000;
    mistake(scale, "not a tensor of this graph", forged, 2);

    // As after ingot_graph_new runs out of memory.
    ingot_tensor orphan = ingot_scale(ingot_input(NULL, "x", INGOT_F32, INGOT_SCALAR), 2);
    assert_refused(ingot_compile(NULL, &(ingot_plan_desc){&orphan, 1}, &plan), INGOT_ERROR_MEMORY,
                   "NULL");
    assert_refused(ingot_submit(NULL), INGOT_ERROR_ARGUMENT, "NULL");
    ingot_plan_free(NULL);
    ingot_graph_free(NULL);
    ingot_optimizer_free(NULL);
    ingot_params_free(NULL);
}

#define refused(call, words) assert_refused(call, INGOT_ERROR_ARGUMENT, words)

static void wrong_use_of_a_plan(void **state) {
    (void)state;
    ingot_tensor x = F(2, 3);
    ingot_tensor hidden = ingot_scale(x, 2);
    ingot_tensor y = ingot_named(ingot_sum(hidden, INGOT_AXES(0)), "total");
    ingot_plan *plan;
    refused(ingot_compile(f.graph, NULL, &plan), "nothing to compute");
    refused(ingot_compile(f.graph, &(ingot_plan_desc){.minimize = y}, &plan), "f32 [3]");

    float data[6] = {0};
    plan = plan_for(y);
    refused(ingot_write(plan, x, data, 20), "\"reals\" is f32 [2, 3], which is 24 bytes, not 20");
    refused(ingot_write(plan, x, NULL, 24), "NULL");
    refused(ingot_write(plan, hidden, data, 24), "not an input");
    refused(ingot_write(plan, F(2, 3), data, 24), "not an input");
    refused(ingot_read(plan, y, data, 12), "\"total\" has no value yet; call ingot_submit");
    assert_ok(ingot_submit(plan));
    refused(ingot_read(plan, y, data, 24), "\"total\" is f32 [3], which is 12 bytes, not 24");
    refused(ingot_read(plan, hidden, data, 24), "not an output");
    refused(ingot_read(plan, INGOT_NONE, data, 12), "not of this plan");

    fixture other = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor w = trained(other.graph, "w", INGOT_SCALAR, 1);
    ingot_plan *second;
    refused(ingot_write(plan, w, data, 24), "not of this plan");
    refused(ingot_compile(other.graph, &(ingot_plan_desc){&w, 1, .share_scratch = plan}, &second),
            "same store");
    fixture_free(other);
    ingot_plan_free(plan);

    assert_ok(ingot_compile(f.graph, &(ingot_plan_desc){&y, 1, .dry_run = true}, &plan));
    refused(ingot_submit(plan), "dry run");
    refused(ingot_write(plan, x, data, 24), "dry run");
    refused(ingot_read(plan, y, data, 12), "dry run");
    refused(ingot_plan_profile(plan), "dry run");
    ingot_plan_free(plan);
}

#define DECLARE(name, ...) ingot_params_declare(f.params, name, &(ingot_param_desc){__VA_ARGS__})

static void wrong_use_of_a_store(void **state) {
    (void)state;
    assert_ok(DECLARE("w", INGOT_SHAPE(2, 3)));
    assert_ok(DECLARE("frozen", INGOT_SHAPE(2), .role = INGOT_PARAM_FROZEN));
    refused(DECLARE("w", INGOT_SHAPE(3, 2)), "\"w\" is [2, 3], not [3, 2]");
    refused(DECLARE("", INGOT_SHAPE(2)), "name");
    refused(DECLARE("x", INGOT_SHAPE(-2)), "[-2]");
    refused(DECLARE("x", INGOT_SHAPE(2), INGOT_BF16), "f32, not bf16");
    refused(DECLARE("x", INGOT_SHAPE(2), INGOT_I32, INGOT_PARAM_FROZEN, INGOT_INIT_NORMAL), "i32");
    refused(DECLARE("x", INGOT_SHAPE(2), .scale = NAN), "scale");
    assert_refused(DECLARE("x", INGOT_SHAPE(65536, 32768)), INGOT_ERROR_UNSUPPORTED, "2^31");
    assert_null(ingot_params_find(f.params, "x"));

    float data[6] = {0};
    const ingot_slot value = INGOT_SLOT_VALUE;
    assert_refused(ingot_params_read(f.params, "x", value, INGOT_F32, data, 6),
                   INGOT_ERROR_NOT_FOUND, "\"x\"");
    refused(ingot_params_write(f.params, "w", value, INGOT_F32, data, 5), "6 elements, not 5");
    refused(ingot_params_write(f.params, "w", value, INGOT_I32, data, 6), "i32");
    refused(ingot_params_read(f.params, "w", (ingot_slot)4, INGOT_F32, data, 6), "slot");
    refused(ingot_params_read(f.params, "frozen", INGOT_SLOT_GRADIENT, INGOT_F32, data, 2),
            "not trained");
    ingot_param(f.graph, "missing", NULL);
    assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_NOT_FOUND, "\"missing\"");
    ingot_params *params;
    refused(ingot_params_new(test_device, &(ingot_params_desc){(ingot_precision)9}, &params), "9");
}

#define OPTIMIZER(...) ingot_optimizer_new(f.params, &(ingot_optimizer_desc){__VA_ARGS__}, &other)

static void wrong_use_of_an_optimizer(void **state) {
    (void)state;
    ingot_optimizer *other;
    refused(OPTIMIZER(.rate = 1), "ingot_adamw()");
    refused(OPTIMIZER(.rate = -1, .eps = 1), "rate is -1");
    refused(OPTIMIZER(.beta2 = 1, .eps = 1), "betas are 0 and 1");
    refused(OPTIMIZER(.clip = NAN, .eps = 1), "clip is nan");
    assert_ok(OPTIMIZER(.eps = 1));
    ingot_optimizer *optimizer = other;
    refused(OPTIMIZER(.eps = 1, .method = INGOT_MUON, .muon_momentum = 1), "momentum is 1");
    refused(OPTIMIZER(.eps = 1, .method = INGOT_MUON, .muon_scaling = 2), "ingot_muon_scaling");
    refused(OPTIMIZER(.eps = 1), "already has");
    refused(ingot_optimizer_step(optimizer), "no trained parameter");
    refused(ingot_optimizer_set_rate(optimizer, INFINITY), "rate is inf");
    refused(ingot_optimizer_set_state(optimizer, &(ingot_optimizer_state){.steps = -1}), "counts");

    ingot_plan *plan;
    ingot_tensor w = trained(f.graph, "w", INGOT_SCALAR, 1);
    refused(ingot_compile(f.graph, &(ingot_plan_desc){&w, 1, .optimizer = optimizer}, &plan),
            "needs `minimize`");
    assert_ok(ingot_optimizer_step(optimizer));
    fixture elsewhere = fixture_new(INGOT_PRECISION_F32);
    ingot_plan_desc mixed = {.minimize = trained(elsewhere.graph, "w", INGOT_SCALAR, 1),
                             .optimizer = optimizer};
    refused(ingot_compile(elsewhere.graph, &mixed, &plan), "different stores");
    fixture_free(elsewhere);
    ingot_optimizer_free(optimizer);
}

#define misuse_test(test) cmocka_unit_test_setup_teardown(test, set_up, check_still_usable)

int main(void) {
    const struct CMUnitTest tests[] = {
        misuse_test(wrong_operands_of_simple_ops),
        misuse_test(wrong_axes_and_options),
        misuse_test(wrong_operands_of_products_and_losses),
        misuse_test(wrong_shapes_and_rows),
        misuse_test(fields_of_a_later_release_are_refused),
        misuse_test(wrong_constants_of_functions),
        misuse_test(wrong_windows_norms_and_cells),
        misuse_test(wrong_layers),
        misuse_test(wrong_attention),
        misuse_test(wrong_ids_are_refused_as_they_are_written),
        misuse_test(wrong_handles),
        misuse_test(wrong_use_of_a_plan),
        misuse_test(wrong_use_of_a_store),
        misuse_test(wrong_use_of_an_optimizer),
    };
    return run_on_devices(tests);
}
