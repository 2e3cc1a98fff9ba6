// A mixture of gated MLPs, of which a router picks a few for each token, and the router's loss.
#include "model/blocks/blocks.h"

// The sum over a pass's tokens of x [tokens, experts], added to `sum` if that is present.
static ingot_tensor add_up(const ig_router_load *load, ingot_tensor sum, ingot_tensor x) {
    x = ingot_sum(ingot_mul(x, ingot_reshape(load->copies, INGOT_SHAPE(-1, 1))), INGOT_AXES(0));
    return sum.graph ? ingot_add(sum, x) : x;
}

static void note_load(const ig_forward *pass, ingot_tensor probabilities, ingot_tensor choices) {
    const ig_experts_form *how = &pass->layer->experts;
    ig_router_load *load = pass->load;
    ingot_tensor chosen = ingot_compare(ingot_reshape(choices, INGOT_SHAPE(-1, how->chosen, 1)),
                                        INGOT_EQUAL, ig_every_id(pass->graph, how->count));
    load->choices = add_up(load, load->choices, ingot_sum(chosen, INGOT_AXES(1)));
    load->probabilities = add_up(load, load->probabilities, probabilities);
    load->layers++;
}

ingot_tensor ig_balancing_loss(const ig_router_load *load) {
    ingot_tensor rows = ingot_scale(ingot_sum(load->copies, INGOT_ALL_AXES), (float)load->layers);
    // A plan may run on nothing but padding, when it is profiled.
    rows = ingot_maximum(rows, ingot_number(rows.graph, 1));
    ingot_tensor loss =
        ingot_dot(ingot_div(load->choices, rows), ingot_div(load->probabilities, rows));
    return ingot_scale(loss, (float)ig_width_of(load->choices));
}

// Gives each token's choices and their weights.
static ingot_tensor choose(const ig_forward *pass, ingot_tensor x, ingot_tensor *choices) {
    const ig_experts_form *how = &pass->layer->experts;
    ingot_tensor probabilities = ingot_softmax(ig_router(pass, &how->router, x, how->count), -1, 1);
    ingot_tensor weights = ingot_top_k(probabilities, how->chosen, choices);
    if (pass->load)
        note_load(pass, probabilities, *choices);
    if (how->normalize)
        weights = ingot_div(weights, ingot_sum(weights, INGOT_KEPT_AXES(-1)));
    if (!how->scales.name)
        return weights;
    ingot_tensor scales =
        ig_plain_weight(pass, &how->scales, "", INGOT_SHAPE(how->count), INGOT_INIT_CONSTANT, 1);
    scales = ingot_gather_rows(ingot_reshape(scales, INGOT_SHAPE(-1, 1)), *choices);
    return ingot_mul(weights, ingot_reshape(scales, ingot_tensor_shape(weights)));
}

static ingot_tensor activate(const ig_experts_form *how, ingot_tensor rows) {
    if (how->gate_up.interleaved)
        return ingot_clamped_swiglu(rows, how->alpha, how->limit);
    ingot_tensor halves[2];
    ingot_split(rows, -1, (int64_t[]){how->width, how->width}, 2, halves);
    return ingot_mul(ingot_activate(halves[0], how->activation), halves[1]);
}

ingot_tensor ig_mix_experts(const ig_forward *pass, ingot_tensor routed, ingot_tensor x) {
    const ig_experts_form *how = &pass->layer->experts;
    ingot_tensor choices, weights = choose(pass, routed, &choices);
    ingot_tensor routes = ingot_route(choices, how->count);
    ingot_dtype compute = ingot_params_get_compute_dtype(pass->params);
    ingot_tensor rows = ingot_dispatch(ingot_cast(x, compute), routes);
    rows = activate(how, ig_grouped_linear(pass, &how->gate_up, rows, routes, 2 * how->width));
    rows = ig_grouped_linear(pass, &how->down, rows, routes, ig_width_of(x));
    return ingot_combine(rows, routes, weights);
}

ingot_tensor ig_experts_block(const ig_forward *pass, ingot_tensor x) {
    const ig_module *shared_gate = &pass->layer->experts.shared_gate;
    ingot_tensor y = ig_mix_experts(pass, x, x);
    if (!shared_gate->name)
        return y;
    ingot_tensor shared = ig_mlp_block(pass, x);
    ingot_tensor share = ingot_activate(ig_linear(pass, shared_gate, x, 1), INGOT_SIGMOID);
    return ingot_add(y, ingot_mul(shared, share));
}
