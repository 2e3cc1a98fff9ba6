// Changing a graph: copying it, replacing values and dropping what is then unused.
#include "graph/passes.h"

#include <stdlib.h>

static bool copy_node(ingot_graph *copy, const ig_node *node) {
    size_t tensor_count = (size_t)node->in_count + (size_t)node->out_count;
    ig_node *twin = ig_graph_allocate(copy, 1, sizeof *twin + tensor_count * sizeof(ingot_tensor));
    if (!twin || !ig_note(copy, IG_PUSH(&copy->nodes, twin)))
        return false;
    *twin = *node;
    twin->graph = copy;
    twin->visit = 0;
    twin->in = (ingot_tensor *)(twin + 1);
    twin->out = twin->in + node->in_count;
    for (size_t i = 0; i < tensor_count; i++)
        if (ig_present(node->in[i])) // the outputs follow the inputs
            twin->in[i] = (ingot_tensor){copy, copy->serial, node->in[i].id};
    return true;
}

ingot_graph *ig_graph_copy(const ingot_graph *graph) {
    ingot_graph *copy = ingot_graph_new(graph->params);
    ig_value *values = copy ? ig_graph_allocate(copy, graph->values.count, sizeof *values) : NULL;
    if (!values)
        return copy;
    copy->random_ops = graph->random_ops;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!copy_node(copy, graph->nodes.items[i]))
            return copy;
    for (size_t i = 0; i < graph->values.count; i++) {
        values[i] = *graph->values.items[i];
        values[i].node = copy->nodes.items[values[i].node->number];
        const ig_value *better = values[i].replacement;
        values[i].replacement = better ? &values[better->node->out[better->index].id] : NULL;
        if (!ig_note(copy, IG_PUSH(&copy->values, &values[i])))
            return copy;
    }
    return copy;
}

// Visits the nodes that those on the stack need, and empties it. A visit is the graph's `visits`.
static void visit_sources(ingot_graph *graph, ig_schedule *stack) {
    while (stack->count > 0) {
        const ig_node *node = stack->items[--stack->count];
        for (int i = 0; i < node->in_count; i++) {
            ig_node *source = ig_present(node->in[i]) ? ig_get(node->in[i])->node : NULL;
            if (!source || source->visit == graph->visits)
                continue;
            source->visit = graph->visits; // in a failed graph too, or every path would be walked
            ig_note(graph, IG_PUSH(stack, source));
        }
    }
    free(stack->items);
}

void ig_prune(ingot_graph *graph) {
    ig_schedule stack = {0};
    graph->visits++;
    for (size_t i = 0; i < graph->values.count; i++)
        if (graph->values.items[i]->output)
            graph->values.items[i]->node->visit = graph->visits;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        ig_node *node = graph->nodes.items[i];
        if (node->op->flags & IG_OP_EFFECT)
            node->visit = graph->visits;
        if (node->visit == graph->visits)
            ig_note(graph, IG_PUSH(&stack, node));
    }
    visit_sources(graph, &stack);
    for (size_t i = 0; i < graph->values.count; i++)
        graph->values.items[i]->uses = graph->values.items[i]->output;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        ig_node *node = graph->nodes.items[i];
        node->dead = node->visit != graph->visits;
        for (int j = 0; j < node->in_count && !node->dead; j++)
            if (ig_present(node->in[j]))
                ig_get(node->in[j])->uses++;
    }
}

bool ig_needs(ingot_tensor x, const ig_node *node) {
    if (!ig_present(x))
        return false;
    ingot_graph *graph = x.graph;
    ig_schedule stack = {0};
    ig_get(x)->node->visit = ++graph->visits;
    ig_note(graph, IG_PUSH(&stack, ig_get(x)->node));
    visit_sources(graph, &stack);
    return node->visit == graph->visits;
}

// It recurses only as deep as the pattern that a rule has just replaced.
static void drop_if_unused(ig_node *node) { // NOLINT(misc-no-recursion)
    if (node->dead || node->op->flags & IG_OP_EFFECT)
        return;
    for (int i = 0; i < node->out_count; i++)
        if (node->graph->values.items[node->out[i].id]->uses > 0)
            return;
    node->dead = true;
    for (int i = 0; i < node->in_count; i++)
        if (ig_present(node->in[i]) && --ig_get(node->in[i])->uses == 0)
            drop_if_unused(ig_get(node->in[i])->node);
}

void ig_replace(ingot_tensor old, ingot_tensor better) {
    if (!ig_present(better) || ig_same(old, better))
        return;
    ig_value *from = ig_get(old);
    ig_value *to = ig_get(better);
    to->uses += from->uses;
    to->output |= from->output;
    to->name = to->name ? to->name : from->name;
    from->uses = 0;
    from->output = false;
    from->replacement = to;
    drop_if_unused(from->node);
}

void ig_replace_going_back(ingot_tensor old, ingot_tensor again) {
    const ingot_graph *graph = old.graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        ig_node *reader = graph->nodes.items[i];
        for (int j = 0; j < reader->in_count && reader->region == IG_BACKWARD && !reader->dead;
             j++) {
            if (!ig_same(reader->in[j], old) || ig_needs(again, reader))
                continue;
            reader->in[j] = again;
            ig_get(old)->uses--;
            ig_get(again)->uses++;
        }
    }
}

ig_node *ig_sole_source(ingot_tensor x, const ig_op *op) {
    ig_node *node = ig_made_by(x, op);
    return node && ig_get(x)->uses == 1 ? node : NULL;
}

void ig_rewrite(ingot_graph *graph, ig_round first, ig_round last) {
    for (int round = (int)first; round <= (int)last; round++) {
        ig_prune(graph);
        for (size_t i = 0; i < graph->nodes.count && graph->status == INGOT_OK; i++) {
            ig_node *node = graph->nodes.items[i];
            graph->rewriting = node;
            if (!node->dead && node->op->rules[round])
                node->op->rules[round](node);
        }
        graph->rewriting = NULL;
    }
}
