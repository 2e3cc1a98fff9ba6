#include "check/cases.h"

static ingot_tensor operand(ingot_graph *graph, const char *name, ingot_shape shape) {
    return ingot_param(graph, name,
                       &(ingot_param_desc){.shape = shape, .init = INGOT_INIT_UNIFORM, .scale = 1});
}

static ingot_tensor dense(ingot_graph *graph, int64_t rows, int64_t inputs, int64_t outputs) {
    return ingot_dense(operand(graph, "x", INGOT_SHAPE(rows, inputs)), "dense",
                       &(ingot_dense_desc){.outputs = outputs, .activation = INGOT_GELU_TANH});
}

static ingot_tensor products(ingot_graph *graph) {
    return dense(graph, 512, 384, 640);
}

static ingot_tensor ragged_products(ingot_graph *graph) {
    return dense(graph, 131, 257, 67);
}

static ingot_tensor thin_products(ingot_graph *graph) {
    return dense(graph, 1, 1024, 520);
}

static ingot_tensor block(ingot_graph *graph, int64_t tokens, int64_t head_size) {
    enum { MOST_TOKENS = 160 };
    int32_t positions[MOST_TOKENS];
    for (int32_t i = 0; i < MOST_TOKENS; i++)
        positions[i] = 100 * i;
    ingot_transformer_desc llama = {
        .norm.kind = INGOT_NORM_RMS,
        .attention = {.attention = {.heads = 4, .causal = true},
                      .key_heads = 2,
                      .head_size = head_size,
                      .positions = ingot_constant(graph, INGOT_I32, INGOT_SHAPE(tokens), positions),
                      .no_bias = true},
        .mlp = {.hidden = 192, .activation = INGOT_SILU, .gated = true, .no_bias = true}};
    return ingot_transformer(operand(graph, "x", INGOT_SHAPE(2, tokens, 128)), "block", &llama);
}

static ingot_tensor transformer(ingot_graph *graph) {
    return block(graph, 157, 64);
}

static ingot_tensor wide_heads(ingot_graph *graph) {
    return block(graph, 70, 128);
}

static ingot_tensor decoding(ingot_graph *graph) {
    ingot_tensor cache = operand(graph, "cache", INGOT_SHAPE(700, 128));
    return ingot_attention(operand(graph, "query", INGOT_SHAPE(1, 256)), cache, cache,
                           &(ingot_attention_desc){.heads = 4});
}

static ingot_tensor loss(ingot_graph *graph) {
    ingot_tensor labels =
        ingot_argmax(operand(graph, "labels", INGOT_SHAPE(96, 1001)), INGOT_AXES(-1));
    ingot_tensor x =
        ingot_embedding(labels, "x", &(ingot_embedding_desc){.rows = 1001, .width = 64});
    x = ingot_norm(x, "norm", &(ingot_norm_desc){.kind = INGOT_NORM_LAYER});
    return ingot_cross_entropy(ingot_dense(x, "head", &(ingot_dense_desc){.outputs = 1001}), labels,
                               INGOT_REDUCE_MEAN);
}

static ingot_tensor convolution(ingot_graph *graph) {
    ingot_conv_desc conv = {.outputs = 32,
                            .size = INGOT_SHAPE(3, 3),
                            .window.padding = {1, 1},
                            .activation = INGOT_SILU};
    ingot_tensor x = ingot_conv(operand(graph, "x", INGOT_SHAPE(3, 16, 14, 18)), "conv", &conv);
    x = ingot_norm(x, "norm", &(ingot_norm_desc){.kind = INGOT_NORM_GROUP, .groups = 4});
    return ingot_average_pool(x, INGOT_SHAPE(2, 2), NULL);
}

static ingot_tensor lstm(ingot_graph *graph) {
    return ingot_recurrent(operand(graph, "x", INGOT_SHAPE(5, 9, 24)), "lstm",
                           &(ingot_recurrent_desc){.hidden = 40});
}

// Where a careless tanh or exponential overflows.
static ingot_tensor extremes(ingot_graph *graph) {
    static const float numbers[] = {-1000, -89, -44, -13, 0, 1, 21, 44, 89, 1000};
    ingot_tensor x = ingot_add(ingot_constant(graph, INGOT_F32, INGOT_SHAPE(10), numbers),
                               operand(graph, "x", INGOT_SHAPE(10)));
    ingot_tensor parts[] = {ingot_activate(x, INGOT_TANH), ingot_activate(x, INGOT_SIGMOID),
                            ingot_scale(ingot_activate(x, INGOT_GELU_TANH), 1e-3F),
                            ingot_softmax(x, 0, 1), ingot_sin(x)};
    return ingot_concat(parts, 5, 0);
}

static ingot_tensor rounding(ingot_graph *graph) {
    float numbers[4096];
    for (int i = 0; i < 4096; i++) // every tie of both types is among these
        numbers[i] = 1 + (float)i / 4096;
    ingot_tensor x = ingot_constant(graph, INGOT_F32, INGOT_SHAPE(4096), numbers);
    ingot_tensor halves = ingot_neg(ingot_cast(x, INGOT_F16));
    ingot_tensor brains = ingot_neg(ingot_cast(x, INGOT_BF16));
    ingot_tensor parts[] = {ingot_cast(halves, INGOT_F32), ingot_cast(brains, INGOT_F32)};
    return ingot_concat(parts, 2, 0);
}

static ingot_tensor draws(ingot_graph *graph) {
    return ingot_uniform(graph, INGOT_SHAPE(10007));
}

// More groups than some GPUs take at once.
static ingot_tensor long_grid(ingot_graph *graph) {
    return ingot_softmax(operand(graph, "x", INGOT_SHAPE(70001, 3)), -1, 1);
}

static ingot_tensor long_sum(ingot_graph *graph) {
    return ingot_sum(ingot_abs(operand(graph, "x", INGOT_SHAPE(2000003))), INGOT_ALL_AXES);
}

static ingot_tensor eigenvalues(ingot_graph *graph) {
    return ingot_symmetric_eigen(operand(graph, "x", INGOT_SHAPE(67, 67)), NULL);
}

const check_case check_cases[] = {
    {"products", CASE_MIXED, products},
    {"ragged products", CASE_MIXED, ragged_products},
    {"thin products", CASE_MIXED, thin_products},
    {"transformer block", CASE_MIXED, transformer},
    {"wide heads", CASE_MIXED, wide_heads},
    {"decoding", CASE_MIXED, decoding},
    {"embedding and loss", CASE_MIXED, loss},
    {"convolution", CASE_MIXED, convolution},
    {"LSTM", CASE_PLAIN, lstm},
    {"extreme numbers", CASE_PLAIN, extremes},
    {"long grid", CASE_PLAIN, long_grid},
    {"long sum", CASE_VALUE, long_sum},
    {"eigenvalues", CASE_VALUE, eigenvalues},
    {"rounding", CASE_EXACT, rounding},
    {"random draws", CASE_EXACT, draws},
    {"training", CASE_TRAINED, loss},
    {0},
};
