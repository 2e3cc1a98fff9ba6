// Adam, and AdamW, whose weight decay is decoupled from the gradient.
#include "optim/optimizer.h"

#include "optim/moments.k"

#include <math.h>

_Static_assert(METHOD_ADAMW == INGOT_ADAMW, "the kernel tells the two apart by this");

ingot_optimizer_desc ingot_adamw(float rate) {
    return (ingot_optimizer_desc){.rate = rate, .beta1 = 0.9F, .beta2 = 0.999F, .eps = 1e-8F};
}

ingot_optimizer_desc ingot_adam(float rate) {
    ingot_optimizer_desc desc = ingot_adamw(rate);
    desc.method = INGOT_ADAM;
    return desc;
}

ingot_status ig_adam_check(const ingot_optimizer_desc *desc) {
    if (desc->eps > 0 && isfinite(desc->eps))
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "the optimizer's eps is %g, but must be positive; start from ingot_adamw()",
                   desc->eps);
}

ig_launch ig_adam_launch(const ingot_optimizer *optimizer, const ig_update *update,
                         ingot_optimizer_method method, uint32_t skipped) {
    return IG_KERNEL(apply_step, update->grid, IG_UPDATE_ARGS(optimizer, update),
                     .moment1 = update->slots[INGOT_SLOT_MOMENT1],
                     .moment2 = update->slots[INGOT_SLOT_MOMENT2], .method = method,
                     .skipped = skipped);
}

static ingot_status emit(ingot_optimizer *optimizer, const ig_update *update) {
    return IG_PUSH(&optimizer->launches,
                   ig_adam_launch(optimizer, update, optimizer->desc.method, 0));
}

static const ig_slot slots[] = {{"moment1", INGOT_F32}, {"moment2", INGOT_F32}};

const ig_method ig_adamw = {"adamw", slots, IG_COUNT(slots), .emit = emit, .check = ig_adam_check};
const ig_method ig_adam = {"adam", slots, IG_COUNT(slots), .emit = emit, .check = ig_adam_check};
