// An MLP and a mixture of experts whose results are added, each with norms of its own.
#include "model/blocks/blocks.h"

#include <math.h>

ingot_tensor ig_side_by_side_block(const ig_forward *pass, ingot_tensor x) {
    const ig_side_by_side_form *how = &pass->layer->sides;
    const ig_config *config = &pass->network->config;
    ingot_tensor dense = ig_mlp_block(pass, ig_norm(pass, &how->before_mlp, x));
    ingot_tensor gain = ig_plain_weight(pass, &how->before_router, "", INGOT_SHAPE(config->width),
                                        INGOT_INIT_CONSTANT, 1);
    ingot_tensor routed =
        ingot_rms_norm(x, ingot_scale(gain, 1 / sqrtf((float)config->width)), config->eps);
    ingot_tensor sparse = ig_mix_experts(pass, routed, ig_norm(pass, &how->before_experts, x));
    dense = ig_norm(pass, &how->after_mlp, dense);
    return ingot_add(dense, ig_norm(pass, &how->after_experts, sparse));
}
