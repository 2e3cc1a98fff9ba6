// The losses between a prediction and a target of its shape, each a few other ops.
#include "ops/ops.h"

static bool check_pair(const char *op, ingot_tensor x, ingot_tensor target,
                       ingot_reduction reduction) {
    if (!IG_ENTER(op, 2, x, target) || !ig_check_floating(op, "the prediction", x) ||
        !ig_check_floating(op, "the target", target))
        return false;
    if (!ig_shape_equal(ingot_tensor_shape(x), ingot_tensor_shape(target)))
        ig_refuse(x.graph, op, "the prediction is %s, but the target is %s", ig_type_text(x).text,
                  ig_type_text(target).text);
    if ((unsigned)reduction > INGOT_REDUCE_SUM)
        ig_refuse(x.graph, op, "%d is not an ingot_reduction", reduction);
    return x.graph->status == INGOT_OK;
}

static ingot_tensor reduce(ingot_tensor losses, ingot_reduction reduction) {
    bool mean = reduction == INGOT_REDUCE_MEAN && ig_count(losses) > 0;
    return (mean ? ingot_mean : ingot_sum)(losses, INGOT_ALL_AXES);
}

static ingot_tensor error_of(ingot_tensor x, ingot_tensor target) {
    return ingot_sub(x, ingot_cast(target, INGOT_F32));
}

ingot_tensor ingot_mse(ingot_tensor x, ingot_tensor target, ingot_reduction reduction) {
    if (!check_pair("mse", x, target, reduction))
        return INGOT_NONE;
    return reduce(ingot_pow(error_of(x, target), 2), reduction);
}

ingot_tensor ingot_huber(ingot_tensor x, ingot_tensor target, float delta,
                         ingot_reduction reduction) {
    if (!check_pair("huber", x, target, reduction))
        return INGOT_NONE;
    return reduce(ig_huber(error_of(x, target), delta), reduction);
}

// target * softplus(-x) + (1 - target) * softplus(x): neither term cancels the other.
ingot_tensor ingot_binary_cross_entropy(ingot_tensor logits, ingot_tensor target,
                                        ingot_reduction reduction) {
    if (!check_pair("binary_cross_entropy", logits, target, reduction))
        return INGOT_NONE;
    ingot_tensor yes = ingot_mul(target, ig_softplus(ingot_neg(logits)));
    ingot_tensor rest = ingot_sub(ingot_number(logits.graph, 1), target);
    return reduce(ingot_add(yes, ingot_mul(rest, ig_softplus(logits))), reduction);
}
