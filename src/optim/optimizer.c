// An optimizer's life and its settings.
#include "optim/optimizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const ig_method *method_of(const ingot_optimizer_desc *desc) {
    static const ig_method *const methods[] = {
        [INGOT_ADAMW] = &ig_adamw,   [INGOT_ADAM] = &ig_adam, [INGOT_SGD] = &ig_sgd,
        [INGOT_ADAMW8] = &ig_adamw8, [INGOT_MUON] = &ig_muon,
    };
    return desc && (unsigned)desc->method < IG_COUNT(methods) ? methods[desc->method] : NULL;
}

const char *ingot_optimizer_name(const ingot_optimizer_desc *desc) {
    return method_of(desc) ? method_of(desc)->name : NULL;
}

bool ingot_optimizer_slot(const ingot_optimizer_desc *desc, const ingot_param_desc *param,
                          size_t index, ingot_slot_info *info) {
    const ig_method *method = method_of(desc);
    if (!method || !param || !info || param->role != INGOT_PARAM_TRAINED)
        return false;
    for (int i = 0; i < method->slot_count; i++) {
        const ig_slot *slot = &method->slots[i];
        *info = (ingot_slot_info){slot->name, (ingot_slot)(IG_SLOT_STATE + i), slot->dtype};
        if (ig_slot_shape(slot, param, &info->shape) && index-- == 0)
            return true;
    }
    return false;
}

static ingot_status check_amount(const char *name, float value) {
    if (!(value >= 0 && isfinite(value)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the optimizer's %s is %g; it must be 0 or more", name,
                       value);
    return INGOT_OK;
}

static ingot_status check_desc(const ingot_optimizer_desc *desc) {
    IG_TRY(IG_CHECK_RESERVED(ingot_optimizer_desc, desc));
    IG_TRY(check_amount("rate", desc->rate));
    IG_TRY(check_amount("weight_decay", desc->weight_decay));
    IG_TRY(check_amount("clip", desc->clip));
    if (!(desc->beta1 >= 0 && desc->beta1 < 1 && desc->beta2 >= 0 && desc->beta2 < 1))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the optimizer's betas are %g and %g; each must be at "
                       "least 0 and below 1",
                       desc->beta1, desc->beta2);
    const ig_method *method = method_of(desc);
    if (!method)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_optimizer_method", desc->method);
    return method->check ? method->check(desc) : INGOT_OK;
}

// The most elements of a parameter that share an element of the state.
static uint32_t block_of(const ig_method *method) {
    uint32_t block = 1;
    for (int i = 0; i < method->slot_count; i++)
        block = IG_MAX(block, method->slots[i].block);
    return block;
}

void ingot_private_optimizer_expect(ingot_params *params, const ingot_optimizer_desc *desc) {
    params->join_multiple = block_of(method_of(desc));
}

static ingot_status check_layout(const ingot_params *params, const ig_method *method) {
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->desc.role == INGOT_PARAM_TRAINED && param->first % block_of(method))
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "%s works on blocks of %u elements, and \"%s\" starts inside one; make "
                           "the optimizer before the weights are first written, read or compiled",
                           method->name, block_of(method), param->name);
    }
    return INGOT_OK;
}

ingot_status ingot_optimizer_new(ingot_params *params, const ingot_optimizer_desc *desc,
                                 ingot_optimizer **optimizer) {
    if (optimizer)
        *optimizer = NULL;
    if (!params || !desc || !optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_new: an argument is NULL");
    IG_TRY(check_desc(desc));
    if (params->state_slots > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the store already has an optimizer; train its parts apart with "
                       "ingot_optimizer_set_group and ingot_optimizer_step_some, or free it and "
                       "its plans first");
    const ig_method *method = method_of(desc);
    IG_TRY(check_layout(params, method));
    *optimizer = ig_allocate(1, sizeof **optimizer);
    if (!*optimizer)
        return INGOT_ERROR_MEMORY;
    **optimizer = (ingot_optimizer){ig_params_hold(params), *desc, method, .holds = 1};
    ig_params_declare_state(params, method->slots, method->slot_count);
    ingot_private_optimizer_expect(params, desc);
    params->chooses_overwritten = true;
    return INGOT_OK;
}

void ingot_optimizer_free(ingot_optimizer *optimizer) {
    if (!optimizer || --optimizer->holds > 0)
        return;
    ingot_params *params = optimizer->params;
    ig_program_free(params->device, optimizer->program);
    ig_params_free_block(params, &params->optimizer);
    params->stays_awake = false;
    ig_params_declare_state(params, NULL, 0);
    ig_replicas_leave(params, false);
    ingot_params_free(params);
    for (size_t i = 0; i < optimizer->groups.count; i++)
        free(optimizer->groups.items[i].names);
    free(optimizer->groups.items);
    free(optimizer->launches.items);
    free(optimizer->chunk_table.items);
    free(optimizer);
}

ingot_params *ingot_optimizer_params(const ingot_optimizer *optimizer) {
    return optimizer ? optimizer->params : NULL;
}

const ingot_optimizer_desc *ingot_optimizer_get_desc(const ingot_optimizer *optimizer) {
    return optimizer ? &optimizer->desc : NULL;
}

ingot_status ingot_optimizer_set_rate(ingot_optimizer *optimizer, float rate) {
    if (!optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_rate: the optimizer is NULL");
    IG_TRY(check_amount("rate", rate));
    optimizer->settings_sent &= rate == optimizer->desc.rate;
    optimizer->desc.rate = rate;
    return INGOT_OK;
}

ingot_status ingot_optimizer_set_desc(ingot_optimizer *optimizer,
                                      const ingot_optimizer_desc *desc) {
    if (!optimizer || !desc)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_desc: an argument is NULL");
    IG_TRY(check_desc(desc));
    if (desc->method != optimizer->desc.method ||
        desc->muon_scaling != optimizer->desc.muon_scaling)
        return ig_fail(
            INGOT_ERROR_ARGUMENT,
            "an optimizer cannot change its method or `muon_scaling`; free it and make another");
    optimizer->desc = *desc;
    optimizer->settings_sent = false;
    optimizer->rules_sent = false;
    return INGOT_OK;
}

ingot_status ingot_optimizer_set_group(ingot_optimizer *optimizer, const char *names,
                                       float rate_factor, float weight_decay) {
    if (!optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_group: the optimizer is NULL");
    IG_TRY(ig_params_check_names(optimizer->params, names));
    IG_TRY(check_amount("rate_factor", rate_factor));
    if (weight_decay != INGOT_AUTO)
        IG_TRY(check_amount("weight_decay", weight_decay));
    IG_TRY(IG_RESERVE(&optimizer->groups, 1));
    ig_group group = {ig_format("%s", names), rate_factor, weight_decay};
    if (!group.names)
        return INGOT_ERROR_MEMORY;
    size_t kept = 0;
    for (size_t i = 0; i < optimizer->groups.count; i++) {
        if (strcmp(optimizer->groups.items[i].names, names) == 0)
            free(optimizer->groups.items[i].names);
        else
            optimizer->groups.items[kept++] = optimizer->groups.items[i];
    }
    optimizer->groups.items[kept] = group;
    optimizer->groups.count = kept + 1;
    optimizer->rules_sent = false;
    return INGOT_OK;
}

ingot_status ingot_optimizer_step(ingot_optimizer *optimizer) {
    if (!optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_step: the optimizer is NULL");
    return ig_optimizer_run(optimizer, NULL, 0, NULL);
}

ingot_status ingot_optimizer_step_some(ingot_optimizer *optimizer, const char *const *names,
                                       size_t count) {
    if (!optimizer || !names)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_step_some: an argument is NULL");
    for (size_t i = 0; i < count; i++)
        IG_TRY(ig_params_check_names(optimizer->params, names[i]));
    if (optimizer->params->replicas)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "in a cluster all parameters step together; freeze the others");
    if (optimizer->params->compute == INGOT_F16)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "in f16 all gradients share one loss scale, so all "
                       "parameters step together; freeze the others, or use bf16");
    return ig_optimizer_run(optimizer, names, count, NULL);
}
