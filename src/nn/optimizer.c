#include "nn/optimizer.h"

#include "base/sizes.h"
#include "device/kernel_args.h"
#include "ops/ops.h"

#include "nn/optimizer.k"

#include <math.h>
#include <stdlib.h>

// Elements that one group squares, and that one updates.
enum {
    SQUARES_SPAN = 16384,
    CHUNK = 4096
};
// The optimizer's block holds its state, the sums of squares, then each segment's chunk table.
enum {
    ALIGNED_WORDS = IG_ALIGNMENT / sizeof(int32_t),
    WIDEST_VECTOR = 16
};

typedef struct chunk {
    int32_t first, count, decays;
} chunk;
typedef IG_ARRAY(chunk) chunk_table;

// The words of the state that outlast a step.
typedef struct counters {
    int32_t steps, skipped, steady;
    float norm;
} counters;
_Static_assert(sizeof(counters) == STATE_RATE * sizeof(int32_t), "counters start the state");

ingot_optimizer_desc ingot_adamw(float rate) {
    return (ingot_optimizer_desc){.rate = rate, .beta1 = 0.9F, .beta2 = 0.999F, .eps = 1e-8F};
}

static ingot_status check_amount(const char *name, float value) {
    if (!(value >= 0 && isfinite(value)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "the optimizer's %s is %g; it must be 0 or more", name,
                       value);
    return INGOT_OK;
}

static ingot_status check_desc(const ingot_optimizer_desc *desc) {
    IG_TRY(check_amount("rate", desc->rate));
    IG_TRY(check_amount("weight_decay", desc->weight_decay));
    IG_TRY(check_amount("clip", desc->clip));
    if (!(desc->beta1 >= 0 && desc->beta1 < 1 && desc->beta2 >= 0 && desc->beta2 < 1))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the optimizer's betas are %g and %g; each must be at "
                       "least 0 and below 1",
                       desc->beta1, desc->beta2);
    if (!(desc->eps > 0 && isfinite(desc->eps)))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the optimizer's eps is %g, but must be positive; "
                       "start from ingot_adamw()",
                       desc->eps);
    return INGOT_OK;
}

ingot_status ingot_optimizer_new(ingot_params *params, const ingot_optimizer_desc *desc,
                                 ingot_optimizer **optimizer) {
    if (optimizer)
        *optimizer = NULL;
    if (!params || !desc || !optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_new: an argument is NULL");
    IG_TRY(check_desc(desc));
    if (params->has_optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the store already has an optimizer; free it and its plans first");
    *optimizer = ig_allocate(1, sizeof **optimizer);
    if (!*optimizer)
        return INGOT_ERROR_MEMORY;
    **optimizer = (ingot_optimizer){ig_params_hold(params), *desc, .holds = 1};
    params->has_optimizer = true;
    return INGOT_OK;
}

void ingot_optimizer_free(ingot_optimizer *optimizer) {
    if (!optimizer || --optimizer->holds > 0)
        return;
    ingot_params *params = optimizer->params;
    ig_program_free(params->device, optimizer->program);
    ig_params_free_block(params, &params->optimizer);
    for (size_t i = 0; i < params->segments.count; i++) {
        ig_params_free_block(params, &params->segments.items[i]->arrays[INGOT_SLOT_MOMENT1]);
        ig_params_free_block(params, &params->segments.items[i]->arrays[INGOT_SLOT_MOMENT2]);
    }
    params->has_optimizer = false;
    ingot_params_free(params);
    free(optimizer->launches.items);
    free(optimizer);
}

static ig_view words(const ingot_optimizer *optimizer, ingot_dtype dtype, uint64_t first,
                     uint64_t count) {
    return ig_block_view(&optimizer->params->optimizer, dtype, first, count);
}

// Takes the next `count` words of the block.
static ig_view take_words(const ingot_optimizer *optimizer, ingot_dtype dtype, uint64_t count) {
    uint64_t *bytes = &optimizer->params->optimizer.stand_in.bytes;
    uint64_t first = *bytes / sizeof(int32_t);
    *bytes += ig_round_up(IG_MAX(count, 1U), ALIGNED_WORDS) * sizeof(int32_t);
    return words(optimizer, dtype, first, count);
}

// A parameter's last chunk takes in the zeros that follow it, so that its vectors are whole.
static ingot_status list_chunks(const ingot_optimizer *optimizer, const ig_segment *segment,
                                chunk_table *table) {
    const ingot_params *params = optimizer->params;
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        uint64_t end = ig_round_up(param->first + param->count, param->after ? 1 : WIDEST_VECTOR);
        bool decays = param->desc.shape.rank > 1 || optimizer->desc.decay_vectors;
        for (uint64_t at = param->first; param->segment == segment && at < end; at += CHUNK)
            IG_TRY(IG_PUSH(
                table, (chunk){(int32_t)at, (int32_t)IG_MIN(end - at, (uint64_t)CHUNK), decays}));
    }
    return INGOT_OK;
}

// With `upload`, the block is allocated, and takes the table.
static ingot_status add_update(ingot_optimizer *optimizer, ig_segment *segment, bool upload) {
    ingot_params *params = optimizer->params;
    const ingot_optimizer_desc *desc = &optimizer->desc;
    chunk_table table = {0};
    ingot_status status = list_chunks(optimizer, segment, &table);
    ig_grid grid = {(uint32_t)table.count, CHUNK};
    for (size_t i = 0; i < table.count; i++)
        grid.sizes |= (uint32_t)(table.items[i].first | table.items[i].count);
    ig_view chunks = take_words(optimizer, INGOT_I32, table.count * 3);
    if (status == INGOT_OK && upload)
        status = ig_device_write(params->device, ig_resolve(chunks), table.items);
    free(table.items);
    IG_TRY(status);
    return IG_PUSH(
        &optimizer->launches,
        IG_KERNEL(adamw, grid, .state = words(optimizer, INGOT_F32, 0, STATE_WORDS),
                  .chunks = chunks, .weights = ig_segment_view(params, segment, INGOT_SLOT_VALUE),
                  .gradients = ig_segment_view(params, segment, INGOT_SLOT_GRADIENT),
                  .moment1 = ig_segment_view(params, segment, INGOT_SLOT_MOMENT1),
                  .moment2 = ig_segment_view(params, segment, INGOT_SLOT_MOMENT2),
                  .narrow = ig_segment_view(params, segment, IG_SLOT_NARROW), .beta1 = desc->beta1,
                  .beta2 = desc->beta2, .eps = desc->eps, .weight_decay = desc->weight_decay));
}

static ingot_status add_squares(ingot_optimizer *optimizer, ig_segment *segment) {
    ingot_params *params = optimizer->params;
    uint32_t count = (uint32_t)segment->count;
    ig_grid grid = {(uint32_t)ig_divide_up(count, SQUARES_SPAN), SQUARES_SPAN, count};
    return IG_PUSH(&optimizer->launches,
                   IG_KERNEL(gradient_squares, grid,
                             .gradients = ig_segment_view(params, segment, INGOT_SLOT_GRADIENT),
                             .loss_scale = ig_params_loss_scale(params),
                             .sums = take_words(optimizer, INGOT_F32, grid.groups), .count = count,
                             .span = SQUARES_SPAN));
}

static float log_of_beta(float beta) {
    return (float)fmax(log((double)beta), -100);
}

static ingot_status build(ingot_optimizer *optimizer, bool upload) {
    ingot_params *params = optimizer->params;
    const ingot_optimizer_desc *desc = &optimizer->desc;
    optimizer->launches.count = 0;
    optimizer->segment_count = params->segments.count;
    params->optimizer.stand_in.bytes = 0;
    ig_view state = take_words(optimizer, INGOT_F32, STATE_WORDS);
    for (size_t i = 0; i < params->segments.count; i++)
        if (params->segments.items[i]->role == INGOT_PARAM_TRAINED)
            IG_TRY(add_squares(optimizer, params->segments.items[i]));
    if (optimizer->launches.count == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the optimizer's store has no trained parameter");

    // The words between two segments' sums stay zero.
    uint32_t sums = (uint32_t)(params->optimizer.stand_in.bytes / sizeof(float) - ALIGNED_WORDS);
    IG_TRY(IG_PUSH(
        &optimizer->launches,
        IG_KERNEL(decide_step, ((ig_grid){1, sums, sums}),
                  .sums = words(optimizer, INGOT_F32, ALIGNED_WORDS, sums), .state = state,
                  .loss_scale = ig_params_loss_scale(params), .count = sums, .clip = desc->clip,
                  .log_beta1 = log_of_beta(desc->beta1), .log_beta2 = log_of_beta(desc->beta2))));
    for (size_t i = 0; i < params->segments.count; i++)
        if (params->segments.items[i]->role == INGOT_PARAM_TRAINED)
            IG_TRY(add_update(optimizer, params->segments.items[i], upload));
    for (size_t i = 0; i < optimizer->launches.count; i++)
        optimizer->launches.items[i].label = "optimizer";
    return INGOT_OK;
}

ingot_status ig_optimizer_plan(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    IG_TRY(ig_params_lay_out(params));
    if (!optimizer->program)
        return build(optimizer, false);
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->desc.role == INGOT_PARAM_TRAINED &&
            (size_t)param->segment->number >= optimizer->segment_count)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "parameter \"%s\" was declared after the optimizer started, and would "
                           "not be trained; declare it earlier, or make a new optimizer",
                           param->name);
    }
    return INGOT_OK;
}

static ingot_status write_rate(ingot_optimizer *optimizer) {
    return ig_device_write(optimizer->params->device,
                           ig_resolve(words(optimizer, INGOT_F32, STATE_RATE, 1)),
                           &optimizer->desc.rate);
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
        ig_rows all = ig_as_rows(ig_resolve(ig_segment_view(params, segment, INGOT_SLOT_GRADIENT)),
                                 1, (uint32_t)segment->count);
        ig_launch launch = ig_scale_launch(all, all, first / old);
        if (all.view.buffer)
            IG_TRY(ig_device_run(params->device, &launch, 1));
    }
    return ig_device_write(params->device, ig_resolve(ig_params_loss_scale(params)), &first);
}

ingot_status ig_optimizer_start(ingot_optimizer *optimizer) {
    ingot_params *params = optimizer->params;
    if (optimizer->program)
        return INGOT_OK;
    IG_TRY(ig_optimizer_plan(optimizer));
    IG_TRY(ig_params_allocate(params, INGOT_SLOT_MOMENT2));
    IG_TRY(ig_params_initialize(params));
    ig_params_free_block(params, &params->optimizer); // of a start that failed
    IG_TRY(ig_params_allocate_block(params, &params->optimizer));
    IG_TRY(build(optimizer, true));
    IG_TRY(write_rate(optimizer));
    IG_TRY(start_loss_scale(params));
    ig_launches resolved = optimizer->launches;
    resolved.items = ig_duplicate(resolved.items, resolved.count * sizeof(ig_launch));
    if (!resolved.items)
        return INGOT_ERROR_MEMORY;
    ig_resolve_launches(&resolved);
    ingot_status status =
        ig_program_new(params->device, resolved.items, resolved.count, &optimizer->program);
    free(resolved.items);
    return status;
}

ingot_status ingot_optimizer_set_rate(ingot_optimizer *optimizer, float rate) {
    if (!optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_set_rate: the optimizer is NULL");
    IG_TRY(check_amount("rate", rate));
    bool changes = rate != optimizer->desc.rate;
    optimizer->desc.rate = rate;
    return changes && optimizer->program ? write_rate(optimizer) : INGOT_OK;
}

ingot_status ingot_optimizer_step(ingot_optimizer *optimizer) {
    if (!optimizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_step: the optimizer is NULL");
    IG_TRY(ig_optimizer_start(optimizer));
    return ig_program_submit(optimizer->params->device, optimizer->program);
}

static ig_view counters_view(const ingot_optimizer *optimizer) {
    return ig_resolve(words(optimizer, INGOT_I32, 0, STATE_RATE));
}

ingot_status ingot_optimizer_get_state(ingot_optimizer *optimizer, ingot_optimizer_state *state) {
    if (!optimizer || !state)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_optimizer_get_state: an argument is NULL");
    counters now = {0};
    if (optimizer->program)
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
    return ig_device_write(params->device, ig_resolve(scale), &state->loss_scale);
}
