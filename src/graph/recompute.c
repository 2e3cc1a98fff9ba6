// Recomputation. Where the backward pass reads a value of a marked region, it reads that of a copy
// of the node instead, which is scheduled just before it. Copies read copies in turn, back to what
// entered the region, so only those values outlive the forward pass.
#include "graph/passes.h"

#include <stdlib.h>

void ingot_recompute_begin(ingot_graph *graph) {
    if (graph && graph->region != 0)
        ig_refuse(graph, "ingot_recompute_begin", "a region is open already; end it first");
    else if (graph)
        graph->region = ++graph->regions;
}

void ingot_recompute_end(ingot_graph *graph) {
    if (graph && graph->region <= 0)
        ig_refuse(graph, "ingot_recompute_end", "no region is open");
    else if (graph)
        graph->region = 0;
}

// State may have changed by then, so neither an assignment nor a reader of state is repeated.
static bool may_repeat(const ig_node *node) {
    if (node->region <= 0 || node->in_count == 0 || node->op->flags & IG_OP_EFFECT)
        return false;
    for (int i = 0; i < node->in_count; i++)
        if (ig_present(node->in[i]) && ig_get(node->in[i])->mutable)
            return false;
    return true;
}

static ig_node *copy_of(const ig_node *node) {
    ingot_graph *graph = node->graph;
    ig_type *types = ig_graph_allocate(graph, (size_t)node->out_count, sizeof *types);
    if (!types)
        return NULL;
    for (int i = 0; i < node->out_count; i++)
        types[i] = ig_type_of(node->out[i]);
    return ig_record_anew(graph, &(ig_node_desc){node->op, node->in, node->in_count, types,
                                                 node->out_count, node->attributes,
                                                 node->attribute_bytes});
}

// Points a node's inputs at the copies of the nodes of `region`, or of any if that is 0. Adds the
// copies that it has to make to `pending`.
static void redirect(ig_node *reader, int region, ig_node **copies, ig_schedule *pending) {
    for (int i = 0; i < reader->in_count; i++) {
        const ig_value *value = ig_present(reader->in[i]) ? ig_get(reader->in[i]) : NULL;
        if (!value || !may_repeat(value->node) ||
            (region ? value->node->region != region : value->enters_region))
            continue;
        ig_node **copy = &copies[value->node->number];
        if (!*copy) {
            *copy = copy_of(value->node);
            if (!*copy || !ig_note(reader->graph, IG_PUSH(pending, *copy)))
                return;
            (*copy)->region = value->node->region;
        }
        reader->in[i] = (*copy)->out[value->index];
    }
}

// What enters a region is kept for that region's copies, so nothing need compute it again.
static void mark_entries(const ig_schedule *schedule) {
    for (size_t i = 0; i < schedule->count; i++) {
        const ig_node *node = schedule->items[i];
        for (int j = 0; j < node->in_count && may_repeat(node); j++) {
            ig_value *value = ig_present(node->in[j]) ? ig_get(node->in[j]) : NULL;
            if (value && value->node->region != node->region)
                value->enters_region = true;
        }
    }
}

void ig_recompute(ingot_graph *graph) {
    ig_schedule schedule = ig_order_nodes(graph);
    mark_entries(&schedule);
    ig_node **copies = ig_graph_allocate(graph, graph->nodes.count, sizeof(ig_node *));
    ig_schedule pending = {0};
    for (size_t i = 0; i < schedule.count && graph->status == INGOT_OK; i++) {
        if (schedule.items[i]->region != IG_BACKWARD)
            continue;
        graph->rewriting = schedule.items[i];
        redirect(schedule.items[i], 0, copies, &pending);
        while (pending.count > 0) {
            ig_node *copy = pending.items[--pending.count];
            redirect(copy, copy->region, copies, &pending);
        }
    }
    graph->rewriting = NULL;
    free(pending.items);
    free(schedule.items);
}
