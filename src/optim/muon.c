// Muon: momentum, then each matrix's update is orthogonalized by Newton-Schulz iterations. Other
// parameters get AdamW. The iterations compute in the store's precision, on batches of matrices of
// one shape.
//
// In a cluster, each batch is one rank's work. The others put zeros in its place, and the results
// are summed as the gradients were. That divides the time, and keeps the replicas equal even where
// their matmuls round differently. Scattered gradients are gathered and summed a matrix at a time.
#include "optim/optimizer.h"

#include "store/scattered.h"

#include "optim/muon.k"

#include <math.h>
#include <stdlib.h>

enum {
    ITERATIONS = 5,
    BATCH_ELEMENTS = 16 << 20, // fill a GPU, and bound the workspace
    MOST_BATCH = 64,
    MOST_PARTS = 1024, // of a norm
};

ingot_optimizer_desc ingot_muon(float rate) {
    ingot_optimizer_desc desc = ingot_adamw(rate);
    desc.method = INGOT_MUON;
    desc.muon_momentum = 0.95;
    return desc;
}

static ingot_status check(const ingot_optimizer_desc *desc) {
    if (!(desc->muon_momentum >= 0 && desc->muon_momentum < 1))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "Muon's momentum is %g; it must be at least 0 and below 1",
                       desc->muon_momentum);
    if ((unsigned)desc->muon_scaling > INGOT_MUON_ORIGINAL)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_muon_scaling", desc->muon_scaling);
    return ig_adam_check(desc);
}

static bool takes_adamw(const ingot_param_desc *param) {
    return param->shape.rank != 2 || param->elementwise;
}

// Neighbouring chunks of a range that one launch can update.
typedef struct stretch {
    ig_update update;
    bool matrices;
    uint32_t skipped; // as ig_adam_launch takes it
} stretch;

static stretch stretch_of(const ingot_optimizer *optimizer, const ig_param *param) {
    if (!takes_adamw(&param->desc))
        return (stretch){.matrices = true};
    uint64_t at =
        ig_index_in_slot(optimizer->params, param->segment, INGOT_SLOT_MOMENT2, param->first);
    return (stretch){.skipped = (uint32_t)(param->first - at)};
}

// Takes the next stretch off the front of `rest`; false if that is empty.
static bool next_stretch(const ingot_optimizer *optimizer, ig_update *rest, stretch *next) {
    const ig_chunk *chunks = optimizer->chunk_table.items + rest->first_chunk;
    uint32_t count = 0;
    for (; count < rest->grid.groups; count++) {
        if (count > 0 && chunks[count].param == chunks[count - 1].param)
            continue;
        stretch own = stretch_of(optimizer, optimizer->params->params.items[chunks[count].param]);
        if (count > 0 && (own.matrices != next->matrices || own.skipped != next->skipped))
            break;
        *next = own;
    }
    next->update = *rest;
    next->update.grid.groups = count;
    rest->grid.groups -= count;
    rest->first_chunk += count;
    rest->chunks = ig_subview(rest->chunks, (uint64_t)count * CHUNK_WORDS,
                              (uint64_t)rest->grid.groups * CHUNK_WORDS);
    return count > 0;
}

static ingot_status emit(ingot_optimizer *optimizer, const ig_update *update) {
    ig_update rest = *update;
    for (stretch part; next_stretch(optimizer, &rest, &part);)
        IG_TRY(IG_PUSH(
            &optimizer->launches,
            part.matrices ? IG_KERNEL(muon_momentum, part.update.grid, .chunks = part.update.chunks,
                                      .counters = optimizer->counters,
                                      .settings = optimizer->settings, .rules = optimizer->rules,
                                      .gradients = update->slots[INGOT_SLOT_GRADIENT],
                                      .moment1 = update->slots[INGOT_SLOT_MOMENT1])
                          : ig_adam_launch(optimizer, &part.update, INGOT_ADAMW, part.skipped)));
    return INGOT_OK;
}

static ingot_status add_weight_updates(ingot_optimizer *optimizer, ig_update rest) {
    for (stretch part; next_stretch(optimizer, &rest, &part);)
        if (part.matrices)
            IG_TRY(
                IG_PUSH(&optimizer->launches, IG_KERNEL(muon_apply, part.update.grid,
                                                        IG_UPDATE_ARGS(optimizer, &part.update))));
    return INGOT_OK;
}

// Matrices of one shape, and their room in the workspace.
typedef struct batch {
    const ig_param *params[MOST_BATCH];
    uint32_t count, rows, columns;
    uint32_t size, stride; // of a Gram matrix's side; elements from one matrix to the next
    ig_view x[2], gram, square, sums;
    ig_view gathered; // room for any run of scattered gradients, which all batches share
} batch;
typedef IG_ARRAY(batch) batches;

// Gives the launch a workspace at the end of the optimizer's block, which grows to `*end`.
static ingot_status add_matmul(ingot_optimizer *optimizer, ig_view a, ig_view b, ig_view c,
                               ig_matmul matmul, uint64_t *end) {
    ingot_params *params = optimizer->params;
    ig_launch launch = {IG_LAUNCH_MATMUL, .matmul = matmul,
                        .views = {[IG_MATMUL_A] = a, [IG_MATMUL_B] = b, [IG_MATMUL_C] = c}};
    ig_choice choice;
    if (!ig_device_choose(params->device, &launch, &choice))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s cannot run Muon's matmuls; use another device",
                       ingot_device_get_info(params->device)->name);
    uint64_t start = params->optimizer.stand_in.bytes;
    if (choice.workspace_bytes)
        launch.views[IG_WORKSPACE] = ig_optimizer_take(
            optimizer, INGOT_F32, ig_divide_up(choice.workspace_bytes, sizeof(float)));
    *end = IG_MAX(*end, params->optimizer.stand_in.bytes);
    params->optimizer.stand_in.bytes = start;
    return IG_PUSH(&optimizer->launches, launch);
}

// With G the smaller of X X^T and X^T X, it multiplies X by a I + b G + c G G on that side.
static ingot_status add_iteration(ingot_optimizer *optimizer, const batch *b, ig_view from,
                                  ig_view to, uint64_t *end) {
    bool wide = b->rows <= b->columns;
    uint32_t size = b->size;
    ig_strides x = {b->columns, b->stride}, g = {size, size * size};
    IG_TRY(add_matmul(optimizer, from, from, b->gram,
                      (ig_matmul){b->count, size, size, IG_MAX(b->rows, b->columns), !wide, wide,
                                  .a = x, .b = x, .c = g},
                      end));
    IG_TRY(add_matmul(optimizer, b->gram, b->gram, b->square,
                      (ig_matmul){b->count, size, size, size, .a = g, .b = g, .c = g}, end));
    IG_TRY(IG_PUSH(&optimizer->launches,
                   IG_KERNEL(muon_polynomial, ((ig_grid){b->count * size, size, size}),
                             .square = b->square, .gram = b->gram, .size = size, .a = 3.4445F,
                             .b = -4.7750F, .c = 2.0315F)));
    return add_matmul(optimizer, wide ? b->gram : from, wide ? from : b->gram, to,
                      (ig_matmul){b->count, b->rows, b->columns, size, .a = wide ? g : x,
                                  .b = wide ? x : g, .c = x},
                      end);
}

static ig_grid grid_of(const ig_param *param) {
    uint64_t span = ig_round_up(ig_divide_up(param->count, MOST_PARTS), CHUNK_ELEMENTS);
    return (ig_grid){(uint32_t)ig_divide_up(param->count, span), (uint32_t)span,
                     (uint32_t)(span | param->count)};
}

static ig_view whole_gradient(const ingot_optimizer *optimizer, const batch *b,
                              const ig_param *param) {
    return param->run
               ? ig_subview(b->gathered, param->first - param->run->head->first, param->count)
               : ig_param_view(optimizer->params, param, INGOT_SLOT_GRADIENT);
}

static ingot_status add_normalizing(ingot_optimizer *optimizer, const batch *b, uint32_t index,
                                    bool own) {
    const ig_param *param = b->params[index];
    if (param->run)
        IG_TRY(ig_add_gathering(&param->run->gradients.block, b->gathered, &optimizer->launches));
    if (!own)
        return INGOT_OK;
    ig_view x = whole_gradient(optimizer, b, param);
    ig_view sums = ig_subview(b->sums, (uint64_t)index * MOST_PARTS, MOST_PARTS);
    ig_grid grid = grid_of(param);
    uint32_t count = (uint32_t)param->count;
    IG_TRY(IG_PUSH(&optimizer->launches, IG_KERNEL(muon_squares, grid, .x = x, .sums = sums,
                                                   .count = count, .span = grid.span)));
    return IG_PUSH(&optimizer->launches,
                   IG_KERNEL(muon_normalize, grid, .x = x, .sums = sums,
                             .y = ig_subview(b->x[0], (uint64_t)index * b->stride, count),
                             .count = count, .span = grid.span, .parts = grid.groups,
                             .eps = 1e-7F));
}

static float scale_of(const ingot_optimizer *optimizer, const batch *b) {
    if (optimizer->desc.muon_scaling == INGOT_MUON_ORIGINAL)
        return (float)sqrt(fmax(1, (double)b->rows / b->columns));
    return (float)(0.2 * sqrt(IG_MAX(b->rows, b->columns)));
}

// An absent `results` stands for zeros.
static ingot_status add_directions(ingot_optimizer *optimizer, const batch *b, ig_view results) {
    for (uint32_t i = 0; i < b->count; i++) {
        const ig_param *param = b->params[i];
        ig_grid grid = grid_of(param);
        const ig_block *scattered = param->run ? &param->run->gradients.block : NULL;
        if (scattered)
            IG_TRY(ig_add_fetching(scattered, b->gathered, &optimizer->launches));
        IG_TRY(
            IG_PUSH(&optimizer->launches,
                    IG_KERNEL(muon_direction, grid,
                              .x = ig_subview(results, (uint64_t)i * b->stride, param->count),
                              .counters = optimizer->counters, .rules = optimizer->rules,
                              .y = whole_gradient(optimizer, b, param),
                              .count = (uint32_t)param->count, .span = grid.span,
                              .param = (uint32_t)param->number, .scale = scale_of(optimizer, b))));
        if (scattered)
            IG_TRY(ig_add_summing(scattered, b->gathered, &optimizer->launches));
    }
    return INGOT_OK;
}

// Gives the batch its room from `start` of the optimizer's block on, which grows to `*end`.
static void place(ingot_optimizer *optimizer, batch *b, uint64_t start, uint64_t *end) {
    ingot_params *params = optimizer->params;
    uint64_t squares = (uint64_t)b->count * b->size * b->size;
    params->optimizer.stand_in.bytes = start;
    for (int i = 0; i < 2; i++)
        b->x[i] = ig_optimizer_take(optimizer, params->compute, (uint64_t)b->count * b->stride);
    b->gram = ig_optimizer_take(optimizer, params->compute, squares);
    b->square = ig_optimizer_take(optimizer, INGOT_F32, squares);
    b->sums = ig_optimizer_take(optimizer, INGOT_F32, (uint64_t)b->count * MOST_PARTS);
    *end = IG_MAX(*end, params->optimizer.stand_in.bytes);
}

// A round has a batch for each rank, or fewer if it is the last.
static ingot_status add_round(ingot_optimizer *optimizer, const batch *round, size_t count,
                              size_t own, uint64_t *end) {
    for (size_t at = 0; at < count; at++)
        for (uint32_t i = 0; i < round[at].count; i++)
            IG_TRY(add_normalizing(optimizer, &round[at], i, at == own));
    const batch *b = round + IG_MIN(own, count - 1);
    for (int i = 0; own < count && i < ITERATIONS; i++)
        IG_TRY(add_iteration(optimizer, b, b->x[i % 2], b->x[1 - i % 2], end));
    for (size_t i = 0; i < count; i++)
        IG_TRY(add_directions(optimizer, &round[i],
                              i == own ? round[i].x[ITERATIONS % 2] : (ig_view){0}));
    return INGOT_OK;
}

static bool is_matrix(const ig_param *param) {
    return param->desc.role == INGOT_PARAM_TRAINED && !param->segment->dormant &&
           param->count > 0 && !takes_adamw(&param->desc);
}

static bool has_shape(const ig_param *param, ingot_shape shape) {
    return is_matrix(param) && ig_shape_equal(param->desc.shape, shape);
}

// Lists the batches of all matrices with the shape of `head`, unless an earlier one has it.
static ingot_status list_batches(const ingot_params *params, const ig_param *head, size_t ranks,
                                 batches *list) {
    ingot_shape shape = head->desc.shape;
    uint64_t alike = 0;
    for (size_t i = 0; i < params->params.count; i++) {
        alike += has_shape(params->params.items[i], shape);
        if (alike > 0 && i < head->number)
            return INGOT_OK;
    }
    batch empty = {.rows = (uint32_t)shape.dims[0],
                   .columns = (uint32_t)shape.dims[1],
                   .size = (uint32_t)IG_MIN(shape.dims[0], shape.dims[1]),
                   .stride = (uint32_t)ig_round_up(head->count, IG_PARAM_ALIGNMENT)};
    uint64_t most = IG_MIN(BATCH_ELEMENTS / empty.stride, (uint32_t)MOST_BATCH);
    most = IG_MAX(IG_MIN(most, ig_divide_up(alike, ranks)), 1U);
    for (size_t i = head->number, taken = 0; i < params->params.count; i++) {
        if (!has_shape(params->params.items[i], shape))
            continue;
        if (taken++ % most == 0)
            IG_TRY(IG_PUSH(list, empty));
        batch *last = &list->items[list->count - 1];
        last->params[last->count++] = params->params.items[i];
    }
    return INGOT_OK;
}

// All batches use the same workspace, at the end of the optimizer's block.
static ingot_status add_orthogonalizing(ingot_optimizer *optimizer, batches *list) {
    ingot_params *params = optimizer->params;
    const ingot_cluster_info *info =
        ingot_cluster_get_info(params->replicas ? params->replicas->cluster : NULL);
    size_t ranks = (size_t)info->ranks;
    uint64_t largest_run = 0;
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (!is_matrix(param))
            continue;
        IG_TRY(list_batches(params, param, ranks, list));
        if (param->run)
            largest_run = IG_MAX(largest_run, param->run->gradients.block.stand_in.bytes);
    }
    ig_view gathered = ig_optimizer_take(optimizer, INGOT_F32, largest_run / sizeof(float));
    uint64_t start = params->optimizer.stand_in.bytes, end = start;
    for (size_t i = 0; i < list->count; i++) {
        list->items[i].gathered = gathered;
        place(optimizer, &list->items[i], start, &end);
    }
    params->optimizer.stand_in.bytes = end;
    for (size_t i = 0; i < list->count; i += ranks)
        IG_TRY(add_round(optimizer, list->items + i, IG_MIN(ranks, list->count - i),
                         (size_t)info->rank, &end));
    params->optimizer.stand_in.bytes = end;
    return INGOT_OK;
}

static ingot_status finish(ingot_optimizer *optimizer, const ig_updates *ranges) {
    ingot_params *params = optimizer->params;
    if (ig_is_replicated(params) && ig_is_sharded(params))
        IG_TRY(ig_replicas_add_exchange(params, IG_ALL_GATHER, INGOT_SLOT_GRADIENT,
                                        &optimizer->launches));
    batches list = {0};
    ingot_status status = add_orthogonalizing(optimizer, &list);
    free(list.items);
    IG_TRY(status);
    if (ig_is_replicated(params))
        IG_TRY(ig_replicas_add_exchange(params, ig_reduction(params), INGOT_SLOT_GRADIENT,
                                        &optimizer->launches));
    for (size_t i = 0; i < ranges->count; i++)
        IG_TRY(add_weight_updates(optimizer, ranges->items[i]));
    return INGOT_OK;
}

static const ig_slot slots[] = {{"moment1", INGOT_F32},
                                {"moment2", INGOT_F32, .applies = takes_adamw}};

const ig_method ig_muon = {"muon",       slots,          IG_COUNT(slots),
                           .emit = emit, .check = check, .finish = finish};
