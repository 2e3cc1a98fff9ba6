// Ordering nodes. They keep the order that they were recorded in, which for a backward pass frees
// memory early, except where a fused node or an assignment needs a later one first.
#include "graph/passes.h"

#include <stdlib.h>

static int by_order(const void *left, const void *right) {
    const ig_node *a = *(ig_node *const *)left;
    const ig_node *b = *(ig_node *const *)right;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

static bool reads(const ig_node *node, ingot_tensor x) {
    for (int i = 0; i < node->in_count; i++)
        if (ig_same(node->in[i], x))
            return true;
    return false;
}

// A source of `node` that is not yet `done`; NULL if there is none.
static ig_node *pending_source(const ig_node *node, unsigned done) {
    for (int i = 0; i < node->in_count; i++)
        if (ig_present(node->in[i]) && ig_get(node->in[i])->node->visit != done)
            return ig_get(node->in[i])->node;
    return NULL;
}

// Likewise a reader of what it overwrites.
static ig_node *pending_reader(const ig_node *node, unsigned done) {
    for (size_t i = 0; node->op->flags & IG_OP_OVERWRITES && i < node->graph->nodes.count; i++) {
        ig_node *other = node->graph->nodes.items[i];
        if (other != node && !other->dead && other->visit != done && reads(other, node->in[0]))
            return other;
    }
    return NULL;
}

// Each node on the stack waits for the next, and the last for one below it. Sources alone form no
// cycle, so the last node that waits for no source is an assignment in it, waiting for a reader.
static void break_cycle(const ig_schedule *stack, unsigned done,
                        ingot_tensor (*copy)(ingot_tensor)) {
    size_t at = stack->count - 1;
    while (at > 0 && pending_source(stack->items[at], done))
        at--;
    const ig_node *assignment = stack->items[at];
    ingot_graph *graph = assignment->graph;
    ig_node *reader = pending_reader(assignment, done);
    if (!copy || !reader ||
        (reader->op->flags & IG_OP_OVERWRITES && ig_same(reader->in[0], assignment->in[0]))) {
        ig_refuse(graph, assignment->op->name, "it cannot be ordered among the plan's other ops");
        return;
    }
    graph->rewriting = assignment;
    ingot_tensor kept = copy(assignment->in[0]);
    graph->rewriting = NULL;
    for (int i = 0; i < reader->in_count && ig_present(kept); i++)
        if (ig_same(reader->in[i], assignment->in[0]))
            reader->in[i] = kept;
}

static ig_schedule live_nodes(ingot_graph *graph) {
    ig_prune(graph);
    ig_schedule live = {0};
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!graph->nodes.items[i]->dead)
            ig_note(graph, IG_PUSH(&live, graph->nodes.items[i]));
    if (live.count > 0)
        qsort(live.items, live.count, sizeof(ig_node *), by_order);
    return live;
}

// Without `copy`, assignments wait for no reader. False if it changed the graph and must start
// over.
static bool try_order(ingot_graph *graph, ingot_tensor (*copy)(ingot_tensor),
                      ig_schedule *schedule) {
    ig_schedule live = live_nodes(graph);
    ig_schedule stack = {0};
    unsigned waiting = ++graph->visits;
    unsigned done = ++graph->visits;
    bool cycle = false;
    schedule->count = 0;
    for (size_t i = 0; i < live.count && !cycle; i++) {
        if (live.items[i]->visit != done)
            ig_note(graph, IG_PUSH(&stack, live.items[i]));
        while (stack.count > 0 && graph->status == INGOT_OK && !cycle) {
            ig_node *node = stack.items[stack.count - 1];
            ig_node *first = pending_source(node, done);
            first = first || !copy ? first : pending_reader(node, done);
            node->visit = first ? waiting : done;
            cycle = first && first->visit == waiting;
            if (cycle)
                break_cycle(&stack, done, copy);
            else if (first)
                ig_note(graph, IG_PUSH(&stack, first));
            else
                ig_note(graph, IG_PUSH(schedule, stack.items[--stack.count]));
        }
    }
    free(stack.items);
    free(live.items);
    return !cycle;
}

ig_schedule ig_make_schedule(ingot_graph *graph, ingot_tensor (*copy)(ingot_tensor)) {
    ig_schedule schedule = {0};
    while (!try_order(graph, copy, &schedule) && graph->status == INGOT_OK)
        continue;
    return schedule;
}

ig_schedule ig_order_nodes(ingot_graph *graph) {
    return ig_make_schedule(graph, NULL);
}
