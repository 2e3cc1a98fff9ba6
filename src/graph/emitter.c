// What ops use while they are lowered: rows of memory, scratch blocks and launches.
#include "graph/lower.h"

#include "base/sizes.h"

#include <string.h>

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

bool ig_continues(ig_rows left, ig_rows right) {
    uint64_t row_bytes = left.columns * ingot_dtype_size(left.view.dtype);
    return left.view.buffer == right.view.buffer && left.stride == right.stride &&
           left.rows == right.rows && left.view.offset + row_bytes == right.view.offset &&
           left.columns + right.columns <= left.stride;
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

bool ig_may_view(ingot_tensor view, ingot_tensor of) {
    return ig_is_unplaced(view) && !ig_get(of)->mutable;
}

bool ig_lies_in(ingot_tensor part, ingot_tensor whole) {
    return ig_get(part)->parent == ig_get(whole);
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

ig_view ig_guard_of(ig_block *block, bool rear) {
    uint64_t offset = rear ? IG_GUARD_BYTES + block->count * ingot_dtype_size(block->dtype) : 0;
    return (ig_view){&block->stand_in, offset, IG_GUARD_BYTES, INGOT_BF16};
}

ig_view ig_new_memory(ig_emitter *emitter, ig_lifetime lifetime, ingot_dtype dtype,
                      uint64_t count) {
    ig_view view = ig_new_bare_memory(emitter, lifetime, dtype, count);
    ig_block *block = ig_block_of(view);
    char *marks = emitter->debug ? ig_graph_allocate(emitter->graph, IG_GUARD_BYTES, 1) : NULL;
    if (!block || !marks)
        return view;
    memset(marks, IG_GUARD_BYTE, IG_GUARD_BYTES);
    block->stand_in.bytes += 2 * (uint64_t)IG_GUARD_BYTES;
    view.offset = block->guard_bytes = IG_GUARD_BYTES;
    for (int rear = 0; rear <= 1; rear++)
        ig_note(emitter->graph,
                IG_PUSH(&emitter->presets, (ig_preset){ig_guard_of(block, rear), marks}));
    return view;
}

ig_rows ig_scratch_rows(ig_emitter *emitter, ingot_dtype dtype, uint32_t rows, uint32_t columns) {
    return ig_as_rows(ig_scratch(emitter, dtype, (uint64_t)rows * columns), rows, columns);
}

bool ig_has_one_lane(const ig_emitter *emitter) {
    return ig_device_has_one_lane(emitter->graph->params->device);
}

bool ig_takes_one_turn(const ig_emitter *emitter, ig_grid grid) {
    return ig_device_takes_one_turn(emitter->graph->params->device, grid);
}

bool ig_accepts(const ig_emitter *emitter, const ig_launch *launch) {
    ig_choice choice;
    return ig_device_choose(emitter->graph->params->device, launch, &choice);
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
