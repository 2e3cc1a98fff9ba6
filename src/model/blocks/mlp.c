// The MLP, with or without a gate.
#include "model/blocks/blocks.h"

typedef struct feeding {
    const ig_forward *pass;
    ingot_tensor fused[2]; // the gate and up, where one matrix gives both
} feeding;

static ingot_tensor project(void *user, ig_projection which, ingot_tensor x, int64_t outputs) {
    feeding *f = user;
    const ig_mlp_form *how = &f->pass->layer->mlp;
    if (which == IG_DOWN)
        return ig_linear(f->pass, &how->down, ig_drop(f->pass, x, how->dropout), outputs);
    if (!how->gate_up.name)
        return ig_linear(f->pass, which == IG_GATE ? &how->gate : &how->up, x, outputs);
    if (which == IG_GATE)
        ingot_split(ig_linear(f->pass, &how->gate_up, x, 2 * outputs), -1,
                    (int64_t[]){outputs, outputs}, 2, f->fused);
    return f->fused[which == IG_UP];
}

ingot_tensor ig_mlp_block(const ig_forward *pass, ingot_tensor x) {
    const ig_mlp_form *how = &pass->layer->mlp;
    ingot_mlp_desc desc = {.hidden = how->width,
                           .activation = how->activation,
                           .gated = how->gate.name || how->gate_up.name};
    return ig_feed_forward(x, &desc, &(ig_block_parts){project, .user = &(feeding){pass}});
}
