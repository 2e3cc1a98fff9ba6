#include "graph/lower.h"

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
        if (node->op->lower && !node->host && has_work(node))
            node->op->lower(node, emitter);
        if (emitter->debug)
            ig_check_node(emitter, before);
    }
}
