// The optimizer's launches, and the tables that they read.
#include "optim/optimizer.h"

#include "ops/ops.h"

#include "optim/optimizer.k"

#include <math.h>
#include <stdlib.h>

enum { WIDEST_VECTOR = 16 };

typedef struct rule {
    int32_t updates, clears;
    float rate_factor, decay;
} rule;

// The counters that outlast a step.
typedef struct counters {
    int32_t steps, skipped, steady;
    float norm;
} counters;

_Static_assert(sizeof(ig_chunk) / 4 == CHUNK_WORDS && sizeof(rule) / 4 == RULE_WORDS &&
                   sizeof(counters) / 4 == COUNTER_FACTOR,
               "these are the kernels' tables");

ig_view ig_optimizer_take(const ingot_optimizer *optimizer, ingot_dtype dtype, uint64_t count) {
    ig_block *block = &optimizer->params->optimizer;
    ig_view taken =
        ig_block_view(block, dtype, block->stand_in.bytes / ingot_dtype_size(dtype), count);
    block->stand_in.bytes += ig_round_up(IG_MAX(taken.bytes, 1U), IG_ALIGNMENT);
    return taken;
}

static ig_view take_words(const ingot_optimizer *optimizer, uint64_t count) {
    return ig_optimizer_take(optimizer, INGOT_F32, count);
}

static bool is_awake(const ig_segment *segment) {
    return segment->role == INGOT_PARAM_TRAINED && !segment->dormant;
}

// Cuts a range into chunks, which count from its start, and lists its update if it has any. A
// parameter's last chunk takes in the zeros that follow it, so that its vectors are whole.
static ingot_status add_update(ingot_optimizer *optimizer, ig_range range, ig_updates *list) {
    const ingot_params *params = optimizer->params;
    ig_update update = {range, .grid = {0, CHUNK_ELEMENTS},
                        .first_chunk = optimizer->chunk_table.count};
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        uint64_t end = ig_round_up(param->first + param->count, param->after ? 1 : WIDEST_VECTOR);
        ig_range own = ig_overlap(range, param, 0, end - param->first);
        for (uint64_t done = 0; done < own.count; done += CHUNK_ELEMENTS) {
            ig_chunk chunk = {(int32_t)(own.first + done - range.first),
                              (int32_t)IG_MIN(own.count - done, (uint64_t)CHUNK_ELEMENTS),
                              (int32_t)i};
            IG_TRY(IG_PUSH(&optimizer->chunk_table, chunk));
            update.grid.groups++;
            update.grid.sizes |= (uint32_t)(chunk.first | chunk.count);
        }
    }
    for (int slot = 0; slot < IG_SLOT_MASTERS; slot++)
        update.slots[slot] = ig_range_view(params, range, slot);
    return update.grid.groups > 0 ? IG_PUSH(list, update) : INGOT_OK;
}

static ingot_status add_pieces(ingot_optimizer *optimizer, ig_range rest, ig_updates *list) {
    while (rest.count > 0) {
        ig_range piece = ig_first_piece(optimizer, rest);
        IG_TRY(add_update(optimizer, piece, list));
        rest = (ig_range){rest.segment, rest.first + piece.count, rest.count - piece.count,
                          rest.kept + piece.count};
    }
    return INGOT_OK;
}

static ingot_status list_updates(ingot_optimizer *optimizer, ig_updates *list) {
    const ingot_params *params = optimizer->params;
    const ig_replicas *sharded = ig_is_sharded(params) ? params->replicas : NULL;
    for (size_t i = 0; sharded && i < sharded->buckets.count; i++)
        if (is_awake(sharded->buckets.items[i].segment))
            IG_TRY(add_pieces(optimizer, ig_own_shard(sharded, i), list));
    for (size_t i = 0; !sharded && i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        if (is_awake(segment))
            IG_TRY(add_pieces(optimizer, (ig_range){segment, 0, segment->count}, list));
    }
    return INGOT_OK;
}

// Takes `sums`, and gives this rank's. When sharded, each rank has room for as many chunks as any
// can have.
static ig_view take_sums(ingot_optimizer *optimizer) {
    const ig_replicas *replicas = optimizer->params->replicas;
    if (!ig_is_sharded(optimizer->params))
        return optimizer->sums =
                   take_words(optimizer, ig_round_up(optimizer->chunk_table.count, WIDEST_VECTOR));
    const ingot_cluster_info *info = ingot_cluster_get_info(replicas->cluster);
    uint64_t most = replicas->param_count;
    for (size_t i = 0; i < replicas->buckets.count; i++) {
        const ig_range *bucket = &replicas->buckets.items[i];
        if (is_awake(bucket->segment))
            most += ig_portion_of(bucket->count, 0, info->ranks).count / CHUNK_ELEMENTS + 1;
    }
    most = ig_round_up(most, IG_SHARD_ALIGNMENT);
    optimizer->sums = take_words(optimizer, most * (uint64_t)info->ranks);
    return ig_subview(optimizer->sums, most * (uint64_t)info->rank, most);
}

static ingot_status add_launches(ingot_optimizer *optimizer, ig_updates *list) {
    ingot_params *params = optimizer->params;
    IG_TRY(list_updates(optimizer, list));
    optimizer->chunks = take_words(optimizer, optimizer->chunk_table.count * CHUNK_WORDS);
    ig_view sums = take_sums(optimizer), scale = ig_params_loss_scale(params);
    for (size_t i = 0; i < list->count; i++) {
        ig_update *update = &list->items[i];
        uint64_t first = update->first_chunk, count = update->grid.groups;
        update->chunks = ig_subview(optimizer->chunks, first * CHUNK_WORDS, count * CHUNK_WORDS);
        IG_TRY(IG_PUSH(&optimizer->launches,
                       IG_KERNEL(gradient_squares, update->grid,
                                 .gradients = update->slots[INGOT_SLOT_GRADIENT],
                                 .chunks = update->chunks, .rules = optimizer->rules,
                                 .loss_scale = scale, .sums = ig_subview(sums, first, count))));
    }
    // Every rank adds up the same squares in the same order, so all decide the step alike.
    if (ig_is_sharded(params))
        IG_TRY(IG_PUSH(&optimizer->launches,
                       ig_collective_launch(params, IG_ALL_GATHER, optimizer->sums)));
    uint32_t total = (uint32_t)(optimizer->sums.bytes / sizeof(float));
    IG_TRY(IG_PUSH(&optimizer->launches,
                   IG_KERNEL(decide_step, ((ig_grid){1, total, total}), .sums = optimizer->sums,
                             .settings = optimizer->settings, .rules = optimizer->rules,
                             .counters = optimizer->counters, .progress = optimizer->progress,
                             .loss_scale = scale, .count = total,
                             .params = (uint32_t)optimizer->param_count)));
    for (size_t i = 0; i < list->count; i++)
        IG_TRY(optimizer->method->emit(optimizer, &list->items[i]));
    if (optimizer->method->finish)
        IG_TRY(optimizer->method->finish(optimizer, list));
    if (ig_is_sharded(params) && !ig_scatters(params))
        IG_TRY(ig_sharded_add_launches(params, &optimizer->launches));
    for (size_t i = 0; i < optimizer->launches.count; i++)
        optimizer->launches.items[i].label = "optimizer";
    return ig_stream_pieces(optimizer);
}

// A cluster's buckets and a program's recorded commands both fix what a step covers.
static ingot_status check_late_params(const ingot_optimizer *optimizer) {
    const ingot_params *params = optimizer->params;
    size_t covered = ig_is_replicated(params) ? params->replicas->param_count
                     : params->stays_awake    ? optimizer->param_count
                                              : params->params.count;
    for (size_t i = covered; i < params->params.count; i++)
        if (params->params.items[i]->desc.role == INGOT_PARAM_TRAINED &&
            !params->params.items[i]->frozen)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "parameter \"%s\" was declared after the optimizer %s, and would "
                           "not be trained; declare it earlier, freeze it, or make a new optimizer",
                           params->params.items[i]->name,
                           params->replicas ? "joined its cluster" : "was recorded");
    return INGOT_OK;
}

static size_t count_awake(const ingot_params *params) {
    size_t count = 0;
    for (size_t i = 0; i < params->segments.count; i++)
        count += is_awake(params->segments.items[i]);
    return count;
}

ingot_status ig_optimizer_plan(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    IG_TRY(check_late_params(optimizer));
    if (optimizer->program && (ig_is_replicated(params) || params->stays_awake))
        return INGOT_OK;
    IG_TRY(ig_params_lay_out(params));
    if (optimizer->program && optimizer->awake_count == count_awake(params))
        return INGOT_OK;
    ig_program_free(params->device, optimizer->program);
    optimizer->program = NULL;
    if (ig_params_check_names(params, "") != INGOT_OK)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the optimizer's store has no trained parameter");
    optimizer->launches.count = optimizer->chunk_table.count = 0;
    optimizer->param_count = params->params.count;
    optimizer->awake_count = count_awake(params);
    params->optimizer.stand_in.bytes = 0;
    // What the device keeps comes first, so that it stays in its place when parameters are added.
    optimizer->counters = take_words(optimizer, COUNTER_WORDS);
    optimizer->progress = take_words(optimizer, optimizer->param_count * PROGRESS_WORDS);
    optimizer->settings = take_words(optimizer, SETTING_WORDS);
    optimizer->rules = take_words(optimizer, optimizer->param_count * RULE_WORDS);
    ig_updates list = {0};
    ingot_status status = add_launches(optimizer, &list);
    free(list.items);
    return status;
}

// Only an optimizer can lower a loss scale that proves too high, so there is none until one starts.
// Gradients that are already there are scaled up with it.
static ingot_status start_loss_scale(ingot_params *params) {
    const float first = 65536;
    float old;
    IG_TRY(ig_params_read_loss_scale(params, &old));
    if (!params->loss_scale.buffer)
        return INGOT_OK;
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_segment *segment = params->segments.items[i];
        ig_rows all =
            ig_as_rows(ig_resolve(ig_segment_view(params, segment, INGOT_SLOT_GRADIENT)), 1,
                       (uint32_t)(segment->scattered ? segment->shard_count : segment->count));
        ig_launch launch = ig_scale_launch(all, all, first / old);
        if (all.view.buffer)
            IG_TRY(ig_device_run(params->device, &launch, 1));
    }
    return ig_device_write(params->device, ig_resolve(ig_params_loss_scale(params)), &first);
}

static ingot_status send(const ingot_optimizer *optimizer, ig_view to, const void *data) {
    return ig_device_write(optimizer->params->device, ig_resolve(to), data);
}

// Gives the store's `optimizer` block a new buffer, with the counts of the steps so far.
static ingot_status allocate_tables(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    ig_block old = params->optimizer;
    params->optimizer.buffer = NULL;
    ingot_status status = ig_params_allocate_block(params, &params->optimizer, "optimizer");
    uint64_t bytes =
        optimizer->progress.offset + optimizer->counted_params * PROGRESS_WORDS * sizeof(float);
    if (!status)
        status = old.buffer
                     ? ig_device_copy(params->device, (ig_view){params->optimizer.buffer, 0, bytes},
                                      (ig_view){old.buffer, 0, bytes})
                     : start_loss_scale(params);
    ig_params_free_block(params, status ? &params->optimizer : &old);
    if (status) {
        params->optimizer = old;
        return status;
    }
    optimizer->counted_params = optimizer->param_count;
    optimizer->settings_sent = optimizer->rules_sent = false;
    return send(optimizer, optimizer->chunks, optimizer->chunk_table.items);
}

ingot_status ig_optimizer_start(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    IG_TRY(ig_optimizer_plan(optimizer));
    if (optimizer->program)
        return INGOT_OK;
    IG_TRY(ig_params_allocate(params, (ingot_slot)IG_SLOT_STATE));
    if (ig_scatters(params))
        IG_TRY(ig_replicas_connect(params));
    IG_TRY(ig_params_initialize(params));
    IG_TRY(allocate_tables(optimizer));
    return ig_record_launches(params->device, &optimizer->launches, &optimizer->program);
}

static float log_of_beta(float beta) {
    return (float)fmax(log((double)beta), -100);
}

static ingot_status send_settings(ingot_optimizer *optimizer) {
    const ingot_optimizer_desc *desc = &optimizer->desc;
    float words[SETTING_WORDS] = {
        [SETTING_RATE] = desc->rate,
        [SETTING_BETA1] = desc->beta1,
        [SETTING_BETA2] = desc->beta2,
        [SETTING_EPS] = desc->eps,
        [SETTING_CLIP] = desc->clip,
        [SETTING_MOMENTUM] = (float)desc->muon_momentum,
        [SETTING_LOG_BETA1] = log_of_beta(desc->beta1),
        [SETTING_LOG_BETA2] = log_of_beta(desc->beta2),
    };
    IG_TRY(send(optimizer, optimizer->settings, words));
    optimizer->settings_sent = true;
    return INGOT_OK;
}

static rule rule_for(const ingot_optimizer *optimizer, const ig_param *param,
                     const char *const *names, size_t count) {
    bool chosen = !names;
    for (size_t i = 0; names && i < count; i++)
        chosen |= ig_param_is_named(param, names[i]);
    bool decays = param->desc.shape.rank > 1 || optimizer->desc.decay_vectors;
    float usual_decay = decays ? optimizer->desc.weight_decay : 0;
    rule made = {chosen && !param->frozen, chosen && (names || !param->overwritten), 1,
                 usual_decay};
    for (size_t i = 0; i < optimizer->groups.count; i++) {
        const ig_group *group = &optimizer->groups.items[i];
        float decay = group->weight_decay == INGOT_AUTO ? usual_decay : group->weight_decay;
        if (ig_param_is_named(param, group->names))
            made = (rule){made.updates, made.clears, group->rate_factor, decay};
    }
    return made;
}

static ingot_status send_rules(ingot_optimizer *optimizer, const char *const *names, size_t count) {
    rule *rules = ig_allocate(optimizer->param_count, sizeof *rules);
    if (!rules)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < optimizer->param_count; i++)
        rules[i] = rule_for(optimizer, optimizer->params->params.items[i], names, count);
    ingot_status status = send(optimizer, optimizer->rules, rules);
    optimizer->rules_sent = status == INGOT_OK && !names;
    optimizer->store_changes = optimizer->params->changes;
    free(rules);
    return status;
}

ingot_status ig_optimizer_check(const ingot_optimizer *optimizer, const char *const *names,
                                size_t count) {
    const ingot_params *params = optimizer->params;
    IG_TRY(check_late_params(optimizer));
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->left_out && !param->has_source && param->desc.role == INGOT_PARAM_TRAINED &&
            rule_for(optimizer, param, names, count).updates)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "parameter \"%s\" was frozen when the plans were compiled, so it has no "
                           "gradient and would not be trained; compile again, or freeze it",
                           param->name);
    }
    return INGOT_OK;
}

ingot_status ig_optimizer_prepare(ingot_optimizer *optimizer, const char *const *names,
                                  size_t count) {
    ingot_params *params = optimizer->params;
    IG_TRY(ig_optimizer_start(optimizer));
    IG_TRY(ig_optimizer_check(optimizer, names, count));
    IG_TRY(ig_params_settle_gradients(params));
    if (!optimizer->settings_sent)
        IG_TRY(send_settings(optimizer));
    if (names || !optimizer->rules_sent || optimizer->store_changes != params->changes)
        IG_TRY(send_rules(optimizer, names, count));
    return INGOT_OK;
}

ingot_status ig_optimizer_run(ingot_optimizer *optimizer, const char *const *names, size_t count,
                              double *seconds) {
    ingot_params *params = optimizer->params;
    IG_TRY(ig_optimizer_prepare(optimizer, names, count));
    if (ig_is_replicated(params))
        IG_TRY(ig_replicas_reduce(params));
    IG_TRY(seconds ? ig_program_profile(params->device, optimizer->program, seconds)
                   : ig_program_submit(params->device, optimizer->program));
    for (size_t i = 0; i < optimizer->param_count && !names; i++)
        params->stale_gradients |= params->params.items[i]->overwritten;
    return INGOT_OK;
}

static ig_view counters_view(const ingot_optimizer *optimizer) {
    return ig_resolve(ig_subview(optimizer->counters, 0, COUNTER_FACTOR));
}

ingot_status ingot_optimizer_get_state(ingot_optimizer *optimizer, ingot_optimizer_state *state) {
    if (!optimizer || !state)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_get_state: an argument is NULL");
    counters now = {0};
    if (optimizer->counted_params > 0)
        IG_TRY(ig_device_read(optimizer->params->device, counters_view(optimizer), &now));
    *state = (ingot_optimizer_state){now.steps, now.skipped, now.steady, now.norm};
    return ig_params_read_loss_scale(optimizer->params, &state->loss_scale);
}

static bool is_count(int64_t count) {
    return count >= 0 && count < INT32_MAX;
}

ingot_status ingot_optimizer_set_state(ingot_optimizer *optimizer,
                                       const ingot_optimizer_state *state) {
    if (!optimizer || !state)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_state: an argument is NULL");
    IG_TRY(IG_CHECK_RESERVED(ingot_optimizer_state, state));
    ingot_params *params = optimizer->params;
    ig_view scale = ig_params_loss_scale(params);
    if (!is_count(state->steps) || !is_count(state->skipped_steps) ||
        !is_count(state->steady_steps) ||
        (scale.buffer && !(state->loss_scale > 0 && isfinite(state->loss_scale))))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_state: step counts must be "
                                             "between 0 and 2^31, and the loss scale positive");
    IG_TRY(ig_optimizer_start(optimizer));
    counters now = {(int32_t)state->steps, (int32_t)state->skipped_steps,
                    (int32_t)state->steady_steps, state->gradient_norm};
    IG_TRY(ig_device_write(params->device, counters_view(optimizer), &now));
    IG_TRY(ingot_optimizer_set_steps(optimizer, "", now.steps));
    return send(optimizer, scale, &state->loss_scale);
}

static ig_view steps_view(const ingot_optimizer *optimizer, size_t param) {
    return ig_resolve(ig_subview(optimizer->progress, param * PROGRESS_WORDS + PROGRESS_STEPS, 1));
}

ingot_status ingot_optimizer_get_steps(ingot_optimizer *optimizer, const char *name,
                                       int64_t *steps) {
    if (!optimizer || !steps)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_get_steps: an argument is NULL");
    ig_param *param;
    IG_TRY(ig_params_get(optimizer->params, name, &param));
    IG_TRY(ig_params_check_names(optimizer->params, name));
    int32_t count = 0;
    if (param->number < optimizer->counted_params)
        IG_TRY(ig_device_read(optimizer->params->device, steps_view(optimizer, param->number),
                              &count));
    *steps = count;
    return INGOT_OK;
}

ingot_status ingot_optimizer_set_steps(ingot_optimizer *optimizer, const char *names,
                                       int64_t steps) {
    if (!optimizer || !is_count(steps))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_optimizer_set_steps needs an optimizer, and 0 to 2^31 steps");
    IG_TRY(ig_params_check_names(optimizer->params, names));
    IG_TRY(ig_optimizer_start(optimizer));
    for (size_t i = 0; i < optimizer->param_count; i++)
        if (ig_param_is_named(optimizer->params->params.items[i], names))
            IG_TRY(ig_device_write(optimizer->params->device, steps_view(optimizer, i),
                                   &(int32_t){(int32_t)steps}));
    return INGOT_OK;
}
