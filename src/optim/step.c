// The training step: a plan's pass, and then its optimizer's update.
#include "graph/plan.h"
#include "ops/ops.h"
#include "optim/optimizer.h"

#include <stdlib.h>

static const ig_toolkit toolkit = {ig_add_gradients, ig_copy, ig_loss_seed};

// Gives the store its replicas, unless it has them.
static ingot_status join_cluster(ingot_graph *graph, const ingot_plan_desc *desc) {
    ingot_params *params = graph->params;
    const ig_replicas *replicas = params->replicas;
    if (replicas && replicas->cluster == desc->cluster &&
        replicas->sharded == desc->shard_optimizer)
        return INGOT_OK;
    if (replicas || desc->optimizer->counted_params > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_compile: an optimizer's first plan decides its cluster and sharding");
    if (desc->shard_optimizer && ig_can_split(params)) {
        // A dry run finds the weights that are read in f32.
        ingot_plan_desc trial = *desc;
        trial.dry_run = true;
        ingot_plan *plan;
        IG_TRY(ig_plan_new(graph, &trial, &toolkit, INGOT_SLOT_GRADIENT, &plan));
        ig_plan_free(plan);
    }
    return ig_replicas_join(params, desc->cluster, desc->shard_optimizer, desc->dry_run);
}

static ingot_status plan_update(ingot_graph *graph, const ingot_plan_desc *desc) {
    if (!ig_present(desc->minimize))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: an optimizer needs `minimize`");
    if (desc->optimizer->params != graph->params)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_compile: the optimizer and the graph are on different stores");
    if (desc->cluster && !ig_scatters(graph->params))
        IG_TRY(join_cluster(graph, desc));
    return ig_optimizer_plan(desc->optimizer);
}

static ingot_status add_update(ingot_plan *plan, const ingot_plan_desc *desc) {
    plan->optimizer = desc->optimizer;
    plan->optimizer->holds++;
    if (!desc->dry_run)
        IG_TRY(ig_optimizer_start(plan->optimizer));
    return ig_report_launches(plan, &plan->optimizer->launches);
}

// Gives the caller the plan if `status` is good, and otherwise frees it.
static ingot_status hand_over(ingot_plan *plan, ingot_status status, ingot_plan **made) {
    if (status == INGOT_OK)
        *made = plan;
    else
        ingot_plan_free(plan);
    return status;
}

static ingot_status compile(ingot_graph *graph, ingot_plan_desc options, ingot_plan **made) {
    if (options.optimizer)
        IG_TRY(plan_update(graph, &options));
    ingot_slot slot = options.optimizer              ? (ingot_slot)IG_SLOT_STATE
                      : ig_present(options.minimize) ? INGOT_SLOT_GRADIENT
                                                     : INGOT_SLOT_VALUE;
    ingot_plan *plan = NULL;
    IG_TRY(ig_plan_new(graph, &options, &toolkit, slot, &plan));
    return hand_over(plan, options.optimizer ? add_update(plan, &options) : INGOT_OK, made);
}

// A plan on scattered weights holds collectives, which must be the same on every rank.
static ingot_status compile_together(ingot_graph *graph, ingot_plan_desc options,
                                     ingot_plan **made) {
    ig_replicas *replicas = graph->params->replicas;
    if (options.cluster != replicas->cluster)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the weights are sharded over the ranks, so only plans that all ranks run "
                       "together can use them; load the saved model for anything else");
    if (options.dry_run)
        return compile(graph, options, made);
    IG_TRY(ingot_cluster_agree(options.cluster, ig_params_lay_out(graph->params)));
    IG_TRY(ig_replicas_connect(graph->params));
    replicas->collectives = 0;
    ingot_plan *plan = NULL;
    ingot_status status = ingot_cluster_agree(options.cluster, compile(graph, options, &plan));
    uint64_t first = replicas->collectives;
    if (!status)
        status = ingot_cluster_broadcast(options.cluster, &first, sizeof first);
    if (!status)
        status = ingot_cluster_agree(
            options.cluster,
            first == replicas->collectives
                ? INGOT_OK
                : ig_fail(INGOT_ERROR_UNSUPPORTED,
                          "its plan gathers the sharded weights in another order than rank 0's; "
                          "give every rank the same graph, and devices of one kind"));
    return hand_over(plan, status, made);
}

ingot_status ingot_compile(ingot_graph *graph, const ingot_plan_desc *desc, ingot_plan **made) {
    if (!made)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: `plan` is NULL");
    *made = NULL;
    IG_TRY(ingot_graph_get_status(graph));
    IG_TRY(IG_CHECK_RESERVED(ingot_plan_desc, desc));
    ingot_plan_desc options = desc ? *desc : (ingot_plan_desc){0};
    if (ig_scatters(graph->params))
        return compile_together(graph, options, made);
    if ((options.cluster && !options.optimizer) || (options.shard_optimizer && !options.cluster))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: `shard_optimizer` needs a `cluster`, "
                                             "and that an `optimizer`");
    ingot_status status = compile(graph, options, made);
    if (graph->params->replicas && !graph->params->replicas->exchange)
        ig_replicas_leave(graph->params, false); // a dry run leaves the store as it was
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
    ingot_status status = ig_report_memory(plan, &(ig_blocks){0}, (ingot_slot)IG_SLOT_STATE);
    return hand_over(plan, status ? status : ig_report_launches(plan, &optimizer->launches), made);
}

void ingot_plan_free(ingot_plan *plan) {
    if (!plan)
        return;
    ingot_optimizer_free(plan->optimizer);
    ig_plan_free(plan);
}

static ingot_status submit_in_pieces(ingot_plan *plan) {
    ig_program *whole;
    IG_TRY(ig_plan_next_pass(plan, &whole));
    return ig_pieces_submit(plan->params,
                            whole == plan->program ? &plan->pieces : &plan->first_pieces);
}

ingot_status ingot_submit(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_submit"));
    if (plan->optimizer) // before the pass, whose gradients would otherwise stay for the next step
        IG_TRY(ig_optimizer_check(plan->optimizer, NULL, 0));
    IG_TRY(plan->optimizer && ig_is_replicated(plan->params) ? submit_in_pieces(plan)
                                                             : ingot_accumulate(plan));
    return plan->optimizer ? ingot_optimizer_step(plan->optimizer) : INGOT_OK;
}

// Recorded commands cannot change, so their step covers every parameter that may be unfrozen later.
static ingot_status fix_update(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    if (!params->stays_awake) {
        IG_TRY(ig_optimizer_plan(optimizer));
        params->stays_awake = true;
        ig_params_review(params);
        ig_program_free(params->device, optimizer->program);
        optimizer->program = NULL;
    }
    return ig_optimizer_prepare(optimizer, NULL, 0);
}

ingot_status ingot_plan_record(ingot_plan *plan, void *commands) {
    IG_TRY(ig_plan_check(plan, "ingot_plan_record"));
    if (!commands)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_plan_record: `commands` is NULL");
    if (plan->optimizer && plan->params->replicas)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a step in a cluster cannot be recorded; submit it");
    ingot_device *device = plan->params->device;
    if (plan->trains) // the program may run the commands any number of times, unseen
        IG_TRY(ig_stop_overwriting(plan->params));
    if (plan->optimizer)
        IG_TRY(fix_update(plan->optimizer));
    IG_TRY(ig_device_mark(device, &(ig_ticket){0}));
    IG_TRY(ig_program_record(device, plan->program, commands));
    plan->has_run = true;
    return plan->optimizer ? ig_program_record(device, plan->optimizer->program, commands)
                           : INGOT_OK;
}

ingot_status ingot_plan_profile(ingot_plan *plan) {
    IG_TRY(ig_plan_check(plan, "ingot_plan_profile"));
    if (plan->optimizer && plan->params->replicas)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a step in a cluster cannot be profiled; profile one rank's without it");
    ingot_device *device = plan->params->device;
    if (plan->optimizer) { // parameters may have joined it since the plan was compiled
        IG_TRY(ig_optimizer_start(plan->optimizer));
        plan->launches.count = plan->pass_launches;
        plan->step_cost = 0;
        IG_TRY(ig_report_launches(plan, &plan->optimizer->launches));
    }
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
