#include "graph/lower.h"

#include "base/sizes.h"
#include "graph/debug.h"

static uint32_t stride_of(const ig_value *value) {
    while (value->parent && value->parent_rows)
        value = value->parent;
    return value->shape.rank > 0 ? (uint32_t)value->shape.dims[value->shape.rank - 1] : 1;
}

ig_rows ig_part(ig_rows whole, uint32_t row, uint32_t rows, uint32_t column, uint32_t columns) {
    uint64_t span = rows && columns ? (uint64_t)(rows - 1) * whole.stride + columns : 0;
    whole.view = ig_subview(whole.view, span ? (uint64_t)row * whole.stride + column : 0, span);
    if (span && whole.view.buffer && whole.stride > columns)
        whole.view.untouched = (rows - 1) * (whole.stride - columns);
    whole.rows = rows;
    whole.columns = columns;
    return whole;
}

ig_rows ig_as_rows(ig_view view, uint32_t rows, uint32_t columns) {
    return ig_part((ig_rows){.view = view, .stride = columns}, 0, rows, 0, columns);
}

ig_rows ig_rows_of(ingot_tensor x) {
    if (!ig_present(x))
        return (ig_rows){0};
    const ig_value *value = ig_get(x);
    const ig_value *root = value;
    uint64_t first = root->first;
    for (; root->parent; root = root->parent)
        first += root->parent->first;
    ig_rows whole = {ig_subview(root->memory, first, 0), .stride = stride_of(value),
                     .adds = value->adds};
    return ig_part(whole, 0, ig_row_count(x), 0, ig_column_count(x));
}

ig_rows ig_rows_if_used(ingot_tensor x) {
    return ig_get(x)->uses > 0 ? ig_rows_of(x) : (ig_rows){0};
}

bool ig_is_unplaced(ingot_tensor x) {
    const ig_value *value = ig_get(x);
    return !value->parent && !value->memory.buffer && !value->output;
}

bool ig_is_expendable(ingot_tensor x) {
    const ig_value *value = ig_get(x);
    while (value->uses == 1 && !value->hosts && value->parent)
        value = value->parent;
    const ig_block *block = ig_block_of(value->memory);
    return value->uses == 1 && !value->hosts && block && block->lifetime == IG_SCRATCH;
}

bool ig_lies_dense(ingot_tensor x) {
    return stride_of(ig_get(x)) == ig_column_count(x) || ig_row_count(x) <= 1;
}

void ig_place_in(ingot_tensor x, ingot_tensor parent, uint64_t first, bool parent_rows) {
    ig_value *value = ig_get(x);
    value->parent = ig_get(parent);
    value->first = first;
    value->parent_rows = parent_rows;
}

ig_view ig_new_bare_memory(ig_emitter *emitter, ig_lifetime lifetime, ingot_dtype dtype,
                           uint64_t count) {
    ingot_graph *graph = emitter->graph;
    const char *op = emitter->node->op->name;
    if (count > IG_MAX_ELEMENTS)
        ig_note(graph, ig_fail(INGOT_ERROR_UNSUPPORTED,
                               "%s needs 2^31 elements or more at once; use a smaller batch", op));
    ig_block *block = ig_graph_allocate(graph, 1, sizeof *block);
    if (!block || !ig_note(graph, IG_PUSH(&emitter->blocks, block)))
        return (ig_view){.dtype = dtype};
    uint64_t bytes = ig_round_up(IG_MAX(count, 1U) * ingot_dtype_size(dtype), IG_ALIGNMENT);
    *block = (ig_block){
        .stand_in = {bytes},
        .lifetime = lifetime,
        .name = op,
        .first_launch = -1,
        .last_launch = -1,
        .dtype = dtype,
        .count = count,
        .owner = emitter->node->owner,
        .backward = emitter->node->region == IG_BACKWARD,
    };
    return ig_block_view(block, dtype, 0, count);
}

ig_view ig_new_memory(ig_emitter *emitter, ig_lifetime lifetime, ingot_dtype dtype,
                      uint64_t count) {
    ig_view view = ig_new_bare_memory(emitter, lifetime, dtype, count);
    return emitter->debug ? ig_fence(emitter, view) : view;
}

bool ig_has_one_lane(const ig_emitter *emitter) {
    return ig_device_has_one_lane(emitter->graph->params->device);
}

bool ig_takes_one_turn(const ig_emitter *emitter, ig_grid grid) {
    return ig_device_takes_one_turn(emitter->graph->params->device, grid);
}

bool ig_try_emit(ig_emitter *emitter, ig_launch launch) {
    ingot_graph *graph = emitter->graph;
    if (graph->status || (launch.kind == IG_LAUNCH_KERNEL && launch.kernel.grid.groups == 0))
        return true;
    ig_choice choice;
    if (!ig_device_choose(graph->params->device, &launch, &choice))
        return false;
    if (choice.workspace_bytes)
        launch.views[IG_WORKSPACE] =
            ig_scratch(emitter, INGOT_F32, ig_divide_up(choice.workspace_bytes, sizeof(float)));
    launch.label = emitter->node->op->name;
    int number = (int)emitter->launches.count;
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        ig_block *block = ig_block_of(launch.views[i]);
        if (block && block->lifetime == IG_SCRATCH) {
            block->first_launch = block->first_launch < 0 ? number : block->first_launch;
            block->last_launch = number;
        }
    }
    ig_note(graph, IG_PUSH(&emitter->launches, launch));
    return true;
}

void ig_emit(ig_emitter *emitter, ig_launch launch) {
    if (ig_try_emit(emitter, launch))
        return;
    char sizes[64];
    ig_launch_describe(&launch, sizes, sizeof sizes);
    ig_note(emitter->graph,
            ig_fail(INGOT_ERROR_UNSUPPORTED, "%s: %s cannot run %s; use another device",
                    emitter->node->op->name,
                    ingot_device_get_info(emitter->graph->params->device)->name, sizes));
}

static void place_outputs(ig_emitter *emitter, ig_node *node) {
    if (node->op->place)
        node->op->place(node, emitter);
    for (int i = 0; i < node->out_count; i++) {
        ig_value *value = ig_get(node->out[i]);
        if (value->parent || value->memory.buffer)
            continue;
        value->memory = ig_new_memory(emitter, value->output ? IG_KEPT : IG_SCRATCH, value->dtype,
                                      (uint64_t)ingot_shape_count(value->shape));
        if (value->name && value->memory.buffer)
            ig_block_of(value->memory)->name = value->name;
    }
}

static bool has_work(const ig_node *node) {
    for (int i = 0; i < node->out_count; i++)
        if (ig_count(node->out[i]) > 0)
            return true;
    return node->out_count == 0;
}

void ig_lower(ig_emitter *emitter, const ig_schedule *schedule) {
    const ingot_graph *graph = emitter->graph;
    for (size_t i = schedule->count; i > 0 && graph->status == INGOT_OK; i--)
        if (schedule->items[i - 1]->op->claim && !emitter->plain)
            schedule->items[i - 1]->op->claim(schedule->items[i - 1]);
    for (size_t i = 0; i < schedule->count && graph->status == INGOT_OK; i++) {
        emitter->node = schedule->items[i];
        place_outputs(emitter, schedule->items[i]);
    }
    for (size_t i = 0; i < schedule->count && graph->status == INGOT_OK; i++) {
        ig_node *node = schedule->items[i];
        emitter->node = node;
        size_t before = emitter->launches.count;
        if (node->op->lower && has_work(node))
            node->op->lower(node, emitter);
        if (emitter->launches.count > before)
            emitter->previous = node;
        if (emitter->debug)
            ig_check_node(emitter, before);
    }
}
