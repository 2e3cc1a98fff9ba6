#include "bench/op_cases.h"

static const float EPS = 1e-5F;

ingot_tensor random_tensor(ingot_graph *graph, const char *name, ingot_dtype dtype,
                           ingot_shape shape) {
    return ingot_param(
        graph, name, &(ingot_param_desc){shape, dtype, INGOT_PARAM_FROZEN, INGOT_INIT_UNIFORM, 1});
}

static ingot_tensor operand(operands *from, ingot_dtype dtype, ingot_shape shape) {
    char name[] = {(char)('a' + from->count), 0};
    return from->items[from->count++] = random_tensor(from->graph, name, dtype, shape);
}

static ingot_tensor large(operands *from) {
    return operand(from, from->dtype, INGOT_SHAPE(from->rows, from->columns));
}

static ingot_tensor vector(operands *from, int64_t size) {
    return operand(from, INGOT_F32, INGOT_SHAPE(size));
}

static ingot_tensor ids(operands *from, ingot_shape shape, int64_t bound) {
    from->id_bound = (uint32_t)bound;
    return from->ids = ingot_input(from->graph, "ids", INGOT_I32, shape);
}

enum { ADD, MUL, SWIGLU, DOT, MSE, CONCAT };

static ingot_tensor binary(operands *from, int which) {
    ingot_tensor a = large(from);
    ingot_tensor b = large(from);
    switch (which) {
    case ADD:
        return ingot_add(a, b);
    case MUL:
        return ingot_mul(a, b);
    case SWIGLU:
        return ingot_swiglu(a, b);
    case DOT:
        return ingot_dot(a, b);
    case MSE:
        return ingot_mse(a, b, INGOT_REDUCE_MEAN);
    default:
        return ingot_concat((const ingot_tensor[]){a, b}, 2, 1);
    }
}

enum { SCALE, CAST, EXP, SOFTMAX, LOG_SOFTMAX, DROPOUT, TRANSPOSE, SWAP_HEADS, PAD };

static ingot_tensor unary(operands *from, int which) {
    ingot_tensor x = large(from);
    switch (which) {
    case SCALE:
        return ingot_scale(x, 2);
    case CAST:
        return ingot_cast(x, from->dtype == INGOT_F32 ? INGOT_BF16 : INGOT_F32);
    case EXP:
        return ingot_exp(x);
    case SOFTMAX:
        return ingot_softmax(x, -1, 1);
    case LOG_SOFTMAX:
        return ingot_log_softmax(x, -1, 1);
    case DROPOUT:
        return ingot_dropout(x, 0.1F);
    case TRANSPOSE:
        return ingot_transpose(x, 0, 1);
    case SWAP_HEADS:
        return ingot_transpose(
            ingot_reshape(x, INGOT_SHAPE(-1, SIZE_STEP, from->columns / SIZE_STEP, SIZE_STEP)), 1,
            2);
    default:
        return ingot_pad(x, 1, 8, 8, 0);
    }
}

static ingot_tensor activate(operands *from, int function) {
    return ingot_activate(large(from), (ingot_activation)function);
}

static ingot_tensor biased(operands *from, int function) {
    ingot_tensor x = large(from);
    return ingot_activate(ingot_add(x, operand(from, from->dtype, INGOT_SHAPE(from->columns))),
                          (ingot_activation)function);
}

// With a vector along the rows (axis 1), or down the columns.
static ingot_tensor broadcast(operands *from, int axis) {
    ingot_tensor x = large(from);
    ingot_shape shape = axis == 1 ? INGOT_SHAPE(from->columns) : INGOT_SHAPE(from->rows, 1);
    return ingot_mul(x, operand(from, from->dtype, shape));
}

static ingot_tensor sum(operands *from, int axis) {
    return ingot_sum(large(from), axis < 0 ? INGOT_ALL_AXES : INGOT_AXES(axis));
}

static ingot_tensor largest(operands *from, int its_place) {
    return (its_place ? ingot_argmax : ingot_max)(large(from), INGOT_AXES(1));
}

static ingot_tensor norm(operands *from, int kind) {
    ingot_tensor x = large(from);
    ingot_tensor gain = vector(from, from->columns);
    return kind == INGOT_NORM_RMS ? ingot_rms_norm(x, gain, EPS)
                                  : ingot_layer_norm(x, gain, vector(from, from->columns), EPS);
}

enum { MAX_POOL, AVERAGE_POOL, UPSAMPLE, GROUP_NORM, BATCH_NORM };

static ingot_tensor on_images(operands *from, ingot_tensor x, int which) {
    if (which == UPSAMPLE)
        return ingot_upsample(x, INGOT_SHAPE(2, 2));
    if (which < UPSAMPLE)
        return (which == MAX_POOL ? ingot_max_pool : ingot_average_pool)(x, INGOT_SHAPE(2, 2),
                                                                         NULL);
    ingot_tensor gain = vector(from, SIZE_STEP);
    ingot_tensor bias = vector(from, SIZE_STEP);
    return which == GROUP_NORM ? ingot_group_norm(x, 8, gain, bias, EPS)
                               : ingot_batch_norm(x, gain, bias, EPS, NULL);
}

// Channels come last in memory, as they do between two convolutions. The ends are flat because
// permutations cancel only inside a plan, not at its outputs.
static ingot_tensor images(operands *from, int which) {
    int64_t count = from->rows / SIZE_STEP * (from->columns / SIZE_STEP);
    int64_t side = 8;
    while (side < 64 && count % 4 == 0) {
        side *= 2;
        count /= 4;
    }
    ingot_shape shape = INGOT_SHAPE(count, which == UPSAMPLE ? side / 4 : side, side, SIZE_STEP);
    ingot_tensor x = operand(from, from->dtype, INGOT_SHAPE(ingot_shape_count(shape)));
    x = on_images(from, ingot_permute(ingot_reshape(x, shape), INGOT_AXES(0, 3, 1, 2)), which);
    return ingot_reshape(ingot_permute(x, INGOT_AXES(0, 2, 3, 1)), INGOT_SHAPE(-1));
}

static ingot_tensor gather(operands *from, int whole_rows) {
    if (!whole_rows)
        return ingot_gather(large(from), 1,
                            ids(from, INGOT_SHAPE(from->rows, from->columns), from->columns));
    int64_t rows = from->rows / 16;
    return ingot_gather_rows(operand(from, INGOT_F32, INGOT_SHAPE(rows, from->columns)),
                             ids(from, INGOT_SHAPE(from->rows), rows));
}

static ingot_tensor rope(operands *from, int head_size) {
    return ingot_rope(large(from), ids(from, INGOT_SHAPE(from->rows), 1024),
                      &(ingot_rope_desc){.head_size = head_size});
}

static ingot_tensor cross_entropy(operands *from, int reduction) {
    return ingot_cross_entropy(large(from), ids(from, INGOT_SHAPE(from->rows), from->columns),
                               (ingot_reduction)reduction);
}

const op_case op_cases[] = {
    {"scale", unary, READS_NOTHING, SCALE},
    {"cast", unary, READS_NOTHING, CAST},
    {"add", binary, NO_BACKWARD, ADD},
    {"mul", binary, READS_OPERANDS, MUL},
    {"mul by a row", broadcast, READS_OPERANDS, 1},
    {"mul by a column", broadcast, READS_OPERANDS, 0},
    {"exp", unary, READS_RESULT, EXP},
    {"relu", activate, READS_RESULT, INGOT_RELU},
    {"gelu", activate, READS_OPERANDS, INGOT_GELU},
    {"gelu_tanh", activate, READS_OPERANDS, INGOT_GELU_TANH},
    {"bias, gelu_tanh", biased, READS_OPERANDS, INGOT_GELU_TANH, .backward_only = true},
    {"swiglu", binary, READS_OPERANDS, SWIGLU},
    {"softmax", unary, READS_RESULT, SOFTMAX},
    {"log_softmax", unary, READS_RESULT, LOG_SOFTMAX},
    {"layer_norm", norm, READS_OPERANDS, INGOT_NORM_LAYER},
    {"rms_norm", norm, READS_OPERANDS, INGOT_NORM_RMS},
    {"sum of rows", sum, READS_NOTHING, 1},
    {"sum of columns", sum, READS_NOTHING, 0},
    {"sum of all", sum, READS_NOTHING, -1},
    {"max of rows", largest, READS_OPERANDS, false},
    {"argmax", largest, NO_BACKWARD, true},
    {"dot", binary, READS_OPERANDS, DOT},
    {"transpose", unary, READS_NOTHING, TRANSPOSE},
    {"permute heads", unary, READS_NOTHING, SWAP_HEADS},
    {"concat", binary, READS_NOTHING, CONCAT},
    {"pad", unary, READS_NOTHING, PAD},
    {"gather", gather, READS_NOTHING, false},
    {"gather_rows", gather, READS_NOTHING, true},
    {"rope", rope, READS_NOTHING, SIZE_STEP},
    {"cross_entropy", cross_entropy, WITH_FORWARD, INGOT_REDUCE_MEAN},
    {"mse", binary, READS_OPERANDS, MSE},
    {"dropout", unary, READS_NOTHING, DROPOUT},
    {"max_pool", images, READS_OPERANDS, MAX_POOL},
    {"average_pool", images, READS_NOTHING, AVERAGE_POOL},
    {"upsample", images, READS_NOTHING, UPSAMPLE},
    {"group_norm", images, READS_OPERANDS, GROUP_NORM},
    {"batch_norm", images, READS_OPERANDS, BATCH_NORM},
    {NULL},
};
