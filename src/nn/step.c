// The training step: a plan's pass, and then its optimizer's update.
#include "graph/plan.h"
#include "nn/optimizer.h"
#include "ops/ops.h"

#include <stdlib.h>

static const ig_toolkit toolkit = {ig_add_gradients, ig_copy, ig_loss_seed};

static ingot_status plan_update(const ingot_graph *graph, const ingot_plan_desc *desc) {
    if (!ig_present(desc->minimize))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: an optimizer needs `minimize`");
    if (desc->optimizer->params != graph->params)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_compile: the optimizer and the graph are on different stores");
    return ig_optimizer_plan(desc->optimizer);
}

static ingot_status add_update(ingot_plan *plan, const ingot_plan_desc *desc) {
    plan->optimizer = desc->optimizer;
    plan->optimizer->holds++;
    if (!desc->dry_run)
        IG_TRY(ig_optimizer_start(plan->optimizer));
    return ig_report_launches(plan, &plan->optimizer->launches);
}

ingot_status ingot_compile(ingot_graph *graph, const ingot_plan_desc *desc, ingot_plan **made) {
    if (!made)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: `plan` is NULL");
    *made = NULL;
    IG_TRY(ingot_graph_status(graph));
    ingot_plan_desc options = desc ? *desc : (ingot_plan_desc){0};
    if (options.optimizer)
        IG_TRY(plan_update(graph, &options));
    ingot_slot slot = options.optimizer              ? ig_optimizer_last_slot(options.optimizer)
                      : ig_present(options.minimize) ? INGOT_SLOT_GRADIENT
                                                     : INGOT_SLOT_VALUE;
    ingot_plan *plan = NULL;
    IG_TRY(ig_plan_new(graph, &options, &toolkit, slot, &plan));
    ingot_status status = options.optimizer ? add_update(plan, &options) : INGOT_OK;
    if (status == INGOT_OK)
        *made = plan;
    else
        ingot_plan_free(plan);
    return status;
}

ingot_status ingot_compile_optimizer(ingot_optimizer *optimizer, ingot_plan **made) {
    if (made)
        *made = NULL;
    if (!optimizer || !made)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile_optimizer: an argument is NULL");
    IG_TRY(ig_optimizer_plan(optimizer));
    ingot_plan *plan = ig_allocate(1, sizeof *plan);
    if (!plan)
        return INGOT_ERROR_MEMORY;
    plan->params = ig_params_hold(optimizer->params);
    ingot_status status =
        ig_report_memory(plan, &(ig_blocks){0}, ig_optimizer_last_slot(optimizer));
    if (status == INGOT_OK)
        status = ig_report_launches(plan, &optimizer->launches);
    if (status == INGOT_OK)
        *made = plan;
    else
        ingot_plan_free(plan);
    return status;
}

void ingot_plan_free(ingot_plan *plan) {
    if (!plan)
        return;
    ingot_optimizer_free(plan->optimizer);
    ig_plan_free(plan);
}

ingot_status ingot_submit(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_submit"));
    IG_TRY(ingot_accumulate(plan));
    return plan->optimizer ? ingot_optimizer_step(plan->optimizer) : INGOT_OK;
}

ingot_status ingot_plan_record(ingot_plan *plan, void *commands) {
    IG_TRY(ig_plan_check(plan, "ingot_plan_record"));
    if (!commands)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_plan_record: `commands` is NULL");
    ingot_device *device = plan->params->device;
    if (plan->trains) // the program may run the commands any number of times, unseen
        IG_TRY(ig_stop_overwriting(plan->params));
    if (plan->optimizer)
        IG_TRY(ig_optimizer_prepare(plan->optimizer, NULL, 0));
    IG_TRY(ig_device_mark(device, &(ig_ticket){0}));
    IG_TRY(ig_program_record(device, plan->program, commands));
    return plan->optimizer ? ig_program_record(device, plan->optimizer->program, commands)
                           : INGOT_OK;
}

ingot_status ingot_plan_profile(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_plan_profile"));
    ingot_device *device = plan->params->device;
    double *seconds = ig_allocate(plan->launches.count, sizeof *seconds);
    if (!seconds)
        return INGOT_ERROR_MEMORY;
    ig_program *pass;
    ingot_status status = ig_plan_next_pass(plan, &pass);
    if (status == INGOT_OK)
        status = ig_program_profile(device, pass, seconds);
    if (status == INGOT_OK && plan->optimizer)
        status = ig_optimizer_run(plan->optimizer, NULL, 0, seconds + plan->pass_launches);
    for (size_t i = 0; i < plan->launches.count && status == INGOT_OK; i++)
        plan->launches.items[i].seconds = seconds[i];
    free(seconds);
    return status;
}
