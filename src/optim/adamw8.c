// AdamW with 8-bit moments. adamw8.k describes their codes.
#include "optim/optimizer.h"

#include "optim/adamw8.k"

enum { CODES = IG_SLOT_STATE, SCALES1, SCALES2 };

ingot_optimizer_desc ingot_adamw8(float rate) {
    ingot_optimizer_desc desc = ingot_adamw(rate);
    desc.method = INGOT_ADAMW8;
    return desc;
}

static ingot_status emit(ingot_optimizer *optimizer, const ig_update *update) {
    return IG_PUSH(&optimizer->launches,
                   IG_KERNEL(apply_step8, update->grid, IG_UPDATE_ARGS(optimizer, update),
                             .codes = update->slots[CODES], .scales1 = update->slots[SCALES1],
                             .scales2 = update->slots[SCALES2]));
}

static const ig_slot slots[] = {
    {"codes", INGOT_BF16},
    {"scales1", INGOT_F32, MOMENT_BLOCK},
    {"scales2", INGOT_F32, MOMENT_BLOCK},
};

const ig_method ig_adamw8 = {"adamw8", slots, IG_COUNT(slots), .emit = emit,
                             .check = ig_adam_check};
