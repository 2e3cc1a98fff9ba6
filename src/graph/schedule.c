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

// A node that must run before `node` and is not yet `done`; NULL if there is none.
static ig_node *obstacle(const ig_node *node, unsigned done) {
    for (int i = 0; i < node->in_count; i++)
        if (ig_present(node->in[i]) && ig_get(node->in[i])->node->visit != done)
            return ig_get(node->in[i])->node;
    for (size_t i = 0; node->op->flags & IG_OP_OVERWRITES && i < node->graph->nodes.count; i++) {
        ig_node *other = node->graph->nodes.items[i];
        if (other != node && !other->dead && other->visit != done && reads(other, node->in[0]))
            return other;
    }
    return NULL;
}

static void refuse_cycle(ingot_graph *graph, const ig_schedule *stack) {
    const ig_node *culprit = stack->items[0];
    for (size_t i = 0; i < stack->count; i++)
        if (stack->items[i]->op->flags & IG_OP_OVERWRITES)
            culprit = stack->items[i];
    const char *name = ig_get(culprit->in[0])->name;
    ig_refuse(graph, culprit->op->name,
              "the old value of \"%s\" is needed after it is overwritten; assign to it once, and "
              "go on from the value that the assignment returns",
              name ? name : "the state");
}

ig_schedule ig_make_schedule(ingot_graph *graph) {
    ig_prune(graph);
    ig_schedule live = {0};
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!graph->nodes.items[i]->dead)
            ig_note(graph, IG_PUSH(&live, graph->nodes.items[i]));
    if (live.count > 0)
        qsort(live.items, live.count, sizeof(ig_node *), by_order);

    ig_schedule schedule = {0};
    ig_schedule stack = {0};
    unsigned waiting = ++graph->visits;
    unsigned done = ++graph->visits;
    for (size_t i = 0; i < live.count; i++) {
        if (live.items[i]->visit != done)
            ig_note(graph, IG_PUSH(&stack, live.items[i]));
        while (stack.count > 0 && graph->status == INGOT_OK) {
            ig_node *node = stack.items[stack.count - 1];
            ig_node *first = obstacle(node, done);
            node->visit = first ? waiting : done;
            if (first && first->visit == waiting)
                refuse_cycle(graph, &stack);
            else if (first)
                ig_note(graph, IG_PUSH(&stack, first));
            else
                ig_note(graph, IG_PUSH(&schedule, stack.items[--stack.count]));
        }
    }
    free(stack.items);
    free(live.items);
    return schedule;
}
