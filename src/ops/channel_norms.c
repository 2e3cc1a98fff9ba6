// Group norm and batch norm, each a few other ops.
#include "ops/ops.h"

#include <inttypes.h>
#include <math.h>

static bool check_operands(const char *op, ingot_tensor x, ingot_tensor gain, ingot_tensor bias,
                           float eps) {
    ingot_shape shape = ingot_tensor_shape(x);
    if (!IG_ENTER(op, 1, x, gain, bias) || !ig_check_floating(op, "x", x))
        return false;
    if (shape.rank < 2 || !(eps >= 0 && isfinite(eps)))
        ig_refuse(x.graph, op,
                  "x is %s and eps %g; x must be [batch, channels, ...], and eps 0 or more",
                  ig_shape_text(shape).text, eps);
    return ig_check_vector(op, "the gain", gain, shape.dims[1]) &&
           ig_check_vector(op, "the bias", bias, shape.dims[1]) && x.graph->status == INGOT_OK;
}

// A vector of channels, shaped to broadcast over x.
static ingot_tensor over_channels(ingot_tensor vector, ingot_tensor x) {
    ingot_shape shape = {ingot_tensor_shape(x).rank - 1, {ig_count(vector), 1, 1, 1, 1}};
    return ingot_reshape(vector, shape);
}

static ingot_tensor affine(ingot_tensor x, ingot_tensor gain, ingot_tensor bias) {
    if (ig_present(gain))
        x = ingot_mul(x, over_channels(gain, x));
    return ig_present(bias) ? ingot_add(x, over_channels(bias, x)) : x;
}

ingot_tensor ingot_group_norm(ingot_tensor x, int64_t groups, ingot_tensor gain, ingot_tensor bias,
                              float eps) {
    if (!check_operands("group_norm", x, gain, bias, eps))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(x);
    if (groups <= 0 || shape.dims[1] % groups)
        return ig_refuse(x.graph, "group_norm",
                         "%" PRId64 " groups do not divide the channels of %s", groups,
                         ig_shape_text(shape).text);
    ingot_shape rows =
        INGOT_SHAPE(shape.dims[0], groups, ig_axes_size(shape, 1, shape.rank) / groups);
    x = ingot_layer_norm(ingot_reshape(x, rows), INGOT_NONE, INGOT_NONE, eps);
    return affine(ingot_reshape(x, shape), gain, bias);
}

static void move_toward(ingot_tensor running, ingot_tensor observed, float momentum) {
    if (ig_present(running))
        ingot_assign_add(running, ingot_scale(ingot_sub(observed, running), momentum));
}

ingot_tensor ingot_batch_norm(ingot_tensor x, const ingot_running_statistics *running,
                              ingot_tensor gain, ingot_tensor bias, float eps) {
    const char *op = "batch_norm";
    ingot_running_statistics how =
        running ? *running : (ingot_running_statistics){.training = true};
    ingot_shape shape = ingot_tensor_shape(x);
    if (!check_operands(op, x, gain, bias, eps) ||
        !IG_ENTER(op, how.training ? 1 : 3, x, how.mean, how.variance) ||
        !ig_check_vector(op, "the running mean", how.mean, shape.dims[1]) ||
        !ig_check_vector(op, "the running variance", how.variance, shape.dims[1]))
        return INGOT_NONE;
    double samples = (double)shape.dims[0] * ig_axes_size(shape, 2, shape.rank);
    if (how.training && (samples < 2 || !(how.momentum >= 0 && how.momentum <= 1)))
        return ig_refuse(x.graph, op,
                         "x is %s and the momentum %g; training needs at least two "
                         "values a channel, and a momentum from 0 to 1",
                         ig_shape_text(shape).text, how.momentum);

    ingot_axes others = {shape.rank - 1, {0, 2, 3, 4, 5}};
    ingot_tensor mean = how.training ? ingot_mean(x, others) : ingot_cast(how.mean, INGOT_F32);
    ingot_tensor centred = ingot_sub(x, over_channels(mean, x));
    ingot_tensor variance = how.training ? ingot_mean(ingot_pow(centred, 2), others) : how.variance;
    if (how.training) {
        move_toward(how.mean, mean, how.momentum);
        move_toward(how.variance, ingot_scale(variance, (float)(samples / (samples - 1))),
                    how.momentum);
    }
    ingot_tensor deviation = ingot_sqrt(ingot_add(variance, ingot_number(x.graph, eps)));
    return affine(centred, ingot_div(ig_present(gain) ? gain : ingot_number(x.graph, 1), deviation),
                  bias);
}
