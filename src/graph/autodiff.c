// Reverse-mode differentiation: walks the nodes backward, and has each op record its gradient.
#include "graph/passes.h"

#include "base/dtype.h"

#include <stdlib.h>

// What is known of one value.
typedef struct trace {
    bool wanted; // it depends on something whose gradient was asked for
    ingot_tensor gradient;
} trace;

typedef struct walk {
    ingot_graph *graph;
    const ig_autodiff *job;
    trace *traces; // by id
} walk;

// A replaced value's id leads to another value, so traces go by the id that its node gives it.
static trace *trace_of(const walk *w, ingot_tensor x) {
    const ig_value *value = ig_get(x);
    return &w->traces[value->node->out[value->index].id];
}

// The nodes that `y` needs, each after its sources and otherwise as they were recorded.
static ig_schedule order_sources(ingot_graph *graph, ingot_tensor y) {
    ig_schedule order = {0};
    if (graph->status != INGOT_OK)
        return order;
    bool was_output = ig_get(y)->output;
    ig_get(y)->output = true;
    order = ig_order_nodes(graph);
    ig_get(y)->output = was_output;
    for (size_t i = 0; i < graph->nodes.count; i++)
        graph->nodes.items[i]->dead &= was_output; // a graph that is still being built keeps all
    return order;
}

static void mark_wanted(const walk *w, const ig_schedule *order) {
    for (size_t i = 0; i < w->job->count; i++)
        trace_of(w, w->job->x[i])->wanted = true;
    for (size_t i = 0; i < order->count; i++) {
        const ig_node *node = order->items[i];
        bool wanted = w->job->count == 0 && node->op->wants && node->op->wants(node);
        for (int j = 0; j < node->in_count && !(node->op->flags & IG_OP_CONSTANT); j++)
            wanted |= ig_present(node->in[j]) && trace_of(w, node->in[j])->wanted;
        for (int j = 0; j < node->out_count && wanted; j++)
            w->traces[node->out[j].id].wanted |= ig_is_floating(ingot_tensor_dtype(node->out[j]));
    }
}

// A parameter takes each contribution at once, so that whatever computes one can add it in place.
static void contribute(const walk *w, ingot_tensor x, ingot_tensor gradient) {
    ig_node *source = ig_get(x)->node;
    trace *found = trace_of(w, x);
    if (w->job->count == 0 && source->op->collect)
        source->op->collect(source, gradient);
    else
        found->gradient =
            ig_present(found->gradient) ? w->job->add(found->gradient, gradient) : gradient;
}

static void pass_back(const walk *w, ig_node *node) {
    ingot_tensor *out = ig_graph_allocate(w->graph, (size_t)node->out_count, sizeof *out);
    ingot_tensor *in = ig_graph_allocate(w->graph, (size_t)node->in_count, sizeof *in);
    bool *wanted = ig_graph_allocate(w->graph, (size_t)node->in_count, sizeof *wanted);
    if (!out || !in || !wanted)
        return;
    bool arrives = false;
    bool leaves = false;
    for (int i = 0; i < node->out_count; i++) {
        out[i] = w->traces[node->out[i].id].gradient;
        arrives |= ig_present(out[i]);
        if (w->job->count == 0)
            ig_get(node->out[i])->gradient = out[i];
    }
    for (int i = 0; i < node->in_count; i++) {
        wanted[i] = ig_present(node->in[i]) && trace_of(w, node->in[i])->wanted;
        leaves |= wanted[i];
    }
    if (!arrives || !leaves || node->op->flags & IG_OP_CONSTANT)
        return;
    if (!node->op->gradient) {
        ig_note(w->graph, ig_fail(INGOT_ERROR_UNSUPPORTED, "%s has no gradient", node->op->name));
        return;
    }
    w->graph->reversing = node;
    node->op->gradient(node, &(ig_flow){out, wanted, in});
    for (int i = 0; i < node->in_count && w->graph->status == INGOT_OK; i++)
        if (wanted[i] && ig_present(in[i]))
            contribute(w, node->in[i], in[i]);
    w->graph->reversing = NULL;
}

void ig_differentiate(ingot_graph *graph, const ig_autodiff *job) {
    ig_schedule order = order_sources(graph, job->y);
    walk w = {graph, job, ig_graph_allocate(graph, graph->values.count, sizeof(trace))};
    if (w.traces && graph->status == INGOT_OK) {
        mark_wanted(&w, &order);
        if (trace_of(&w, job->y)->wanted)
            contribute(&w, job->y, job->upstream);
        else if (job->count == 0)
            ig_refuse(graph, "minimize", "it depends on no trained parameter that is not frozen");
        for (size_t i = order.count; i > 0 && graph->status == INGOT_OK; i--)
            pass_back(&w, order.items[i - 1]);
        for (size_t i = 0; i < job->count; i++)
            job->gradients[i] = trace_of(&w, job->x[i])->gradient;
    }
    free(order.items);
}
