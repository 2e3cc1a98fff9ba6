// From a graph to a plan: runs the passes, plans the memory, and then allocates and records.
#include "graph/plan.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "device/buffer.h"
#include "graph/staging.h"

#include <stdlib.h>

// A named tensor, or its gradient.
typedef struct name {
    const char *text;
    ingot_tensor x;
} name;

typedef struct compilation {
    const ingot_graph *source;
    const ingot_plan_desc *desc;
    const ig_toolkit *toolkit;
    ingot_graph *graph;            // the copy that the passes change
    IG_ARRAY(ingot_tensor) ported; // in the copy: the tensor behind each of the plan's ports
    IG_ARRAY(name) names;
    ingot_tensor pass_scale;
    ig_emitter emitter;
    ingot_plan *plan;
} compilation;

static ingot_status check_tensor(const ingot_graph *graph, ingot_tensor x, const char *what) {
    if (!ig_is_tensor_of(graph, x))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: %s is not a tensor of this graph",
                       what);
    return INGOT_OK;
}

static ingot_status check_desc(const ingot_graph *graph, const ingot_plan_desc *desc) {
    if (desc->output_count > 0 && !desc->outputs)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: `outputs` is NULL");
    for (size_t i = 0; i < desc->output_count; i++)
        IG_TRY(check_tensor(graph, desc->outputs[i], "one of the outputs"));
    if (ig_present(desc->minimize)) {
        IG_TRY(check_tensor(graph, desc->minimize, "`minimize`"));
        ig_type type = ig_type_of(desc->minimize);
        if (ingot_shape_count(type.shape) != 1 || !ig_is_floating(type.dtype))
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "ingot_compile: `minimize` must be a single number, not %s %s",
                           ingot_dtype_name(type.dtype), ig_shape_text(type.shape).text);
    }
    const ingot_plan *lender = desc->share_scratch;
    if (lender && (lender->params != graph->params || (!lender->program && !desc->dry_run)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_compile: `share_scratch` must be a plan on the "
                                             "same store, and a dry run has no scratch to share");
    return INGOT_OK;
}

static ingot_tensor in_copy(const compilation *c, int32_t id) {
    return (ingot_tensor){c->graph, c->graph->serial, id};
}

// Takes the port's name over. The plan has room for another port.
static ingot_status push_port(compilation *c, ingot_tensor x, ig_port port) {
    const ig_value *value = ig_get(x);
    bool input = port.input;
    if (!port.name)
        return INGOT_ERROR_MEMORY;
    c->plan->ports.items[c->plan->ports.count++] = port;
    // The store and the inputs can change before an output is read.
    if (!input && (value->node->op->flags & IG_OP_STORED || value->node->in_count == 0))
        x = c->toolkit->copy(x);
    IG_TRY(ingot_graph_get_status(c->graph));
    ig_get(x)->output |= !input;
    return IG_PUSH(&c->ported, x);
}

static ingot_status add_port(compilation *c, int32_t id, bool input) {
    const ig_value *value = ig_get(in_copy(c, id));
    IG_TRY(IG_RESERVE(&c->plan->ports, 1));
    char *title = value->name ? ig_format("\"%s\"", value->name)
                              : ig_format("the result of %s", value->node->op->name);
    return push_port(c, in_copy(c, id), (ig_port){id, input, title, ig_type_of(in_copy(c, id))});
}

static ingot_status add_ports(compilation *c) {
    for (size_t i = 0; i < c->source->inputs.count; i++)
        IG_TRY(add_port(c, c->source->inputs.items[i], true));
    for (size_t i = 0; i < c->source->checks.count; i++)
        IG_TRY(IG_PUSH(&c->plan->checks, c->source->checks.items[i]));
    for (size_t i = 0; i < c->desc->output_count; i++)
        IG_TRY(add_port(c, c->desc->outputs[i].id, false));
    return ig_present(c->desc->minimize) ? add_port(c, c->desc->minimize.id, false) : INGOT_OK;
}

static ingot_status add_name(compilation *c, const char *text, ingot_tensor x) {
    IG_TRY(ingot_graph_get_status(c->graph));
    IG_TRY(IG_PUSH(&c->names, (name){text, x}));
    if (!c->desc->debug)
        return INGOT_OK;
    IG_TRY(IG_RESERVE(&c->plan->ports, 1));
    return push_port(c, x, (ig_port){IG_KEPT_BY_NAME, false, ig_format("%s", text), ig_type_of(x)});
}

// Lists the named tensors that the plan computes. A debug plan keeps each as it keeps an output.
static ingot_status collect_names(compilation *c) {
    ig_prune(c->graph);
    for (size_t id = 0, count = c->graph->values.count; id < count; id++) {
        const ig_value *value = c->graph->values.items[id];
        ingot_tensor x = in_copy(c, (int32_t)id);
        const ig_value *now = ig_get(x);
        bool inherited = now != value && now->name == value->name;
        if (!value->name || inherited || now->uses == 0 || now->node->op->flags & IG_OP_STORED)
            continue;
        IG_TRY(add_name(c, value->name, x));
        if (!ig_present(now->gradient))
            continue;
        const char *text = ig_part_name(c->graph, value->name, &IG_GRADIENT_SUFFIX[1]);
        IG_TRY(add_name(c, text, now->gradient));
    }
    return INGOT_OK;
}

// A block that holds just one gradient takes its name.
static void name_gradients(const compilation *c) {
    for (size_t i = 0; i < c->names.count; i++) {
        ig_value *value = ig_get(c->names.items[i].x);
        value->name = value->name ? value->name : c->names.items[i].text;
    }
}

static void differentiate(compilation *c) {
    ingot_tensor loss = c->ported.items[c->ported.count - 1];
    c->graph->region = IG_BACKWARD;
    ingot_tensor seed = c->toolkit->seed(loss);
    ig_differentiate(c->graph, &(ig_autodiff){loss, seed, c->toolkit->add});
    if (c->desc->debug)
        c->pass_scale = c->toolkit->copy(seed);
    if (ig_present(c->pass_scale))
        ig_get(c->pass_scale)->output = true;
}

static ingot_status run_passes(compilation *c) {
    bool debug = c->desc->debug;
    bool fuse = !c->desc->no_fusion && !debug;
    ig_rewrite(c->graph, IG_ROUND_RESOLVE, debug ? IG_ROUND_UNFUSE : IG_ROUND_RESOLVE);
    if (ig_present(c->desc->minimize)) {
        c->graph->awaits_autodiff = true;
        if (fuse)
            ig_rewrite(c->graph, IG_ROUND_TYPES, IG_ROUND_ALGEBRA);
        c->graph->awaits_autodiff = false;
        differentiate(c);
        ig_rewrite(c->graph, IG_ROUND_RESOLVE, IG_ROUND_RESOLVE); // custom gradients may use any op
    }
    IG_TRY(collect_names(c));
    name_gradients(c);
    if (fuse)
        ig_rewrite(c->graph, IG_ROUND_TYPES, IG_ROUND_FINAL);
    if (c->graph->params->fp8)
        ig_rewrite(c->graph, IG_ROUND_FP8, IG_ROUND_FP8);
    if (c->source->regions > 0)
        ig_recompute(c->graph);
    ig_schedule schedule = ig_make_schedule(c->graph, c->toolkit->copy);
    if (schedule.count == 0)
        ig_refuse(c->graph, "ingot_compile", "nothing to compute; give `outputs` or `minimize`");
    c->emitter =
        (ig_emitter){.graph = c->graph, .plain = !fuse, .debug = debug, .faults = &c->plan->faults};
    ig_lower(&c->emitter, &schedule);
    free(schedule.items);
    c->plan->pass_cost = ig_stage(&c->emitter);
    return ingot_graph_get_status(c->graph);
}

static ingot_status plan_memory(compilation *c, ingot_slot slot) {
    ingot_plan *plan = c->plan;
    const ingot_device *device = plan->params->device;
    const ig_blocks *blocks = &c->emitter.blocks;
    const ingot_plan *lender = c->desc->share_scratch;
    if (lender && !lender->debug && !plan->debug) // one plan would overwrite the other's guards
        IG_TRY(ig_arena_borrow(&plan->scratch, &lender->scratch));
    if (lender)
        IG_TRY(ig_arena_borrow(&plan->parked, &lender->parked));
    bool reuse = !c->desc->no_reuse && !c->desc->debug;
    IG_TRY(ig_arena_plan(&plan->scratch, device, blocks, IG_SCRATCH, reuse));
    IG_TRY(ig_arena_plan(&plan->parked, device, blocks, IG_PARKED, reuse));
    IG_TRY(ig_arena_plan(&plan->kept, device, blocks, IG_KEPT, false));
    plan->pass_launches = c->emitter.launches.count;
    IG_TRY(ig_report_launches(plan, &c->emitter.launches));
    for (size_t i = 0; i < c->names.count; i++)
        IG_TRY(ig_report_name(plan, c->names.items[i].text, c->names.items[i].x));
    return ig_report_memory(plan, blocks, slot);
}

static ingot_status allocate(compilation *c, ingot_slot slot) {
    ingot_plan *plan = c->plan;
    ingot_device *device = plan->params->device;
    IG_TRY(ig_params_allocate(plan->params, slot));
    IG_TRY(ig_arena_allocate(&plan->scratch, device, &c->emitter.blocks, IG_SCRATCH));
    IG_TRY(ig_arena_allocate(&plan->parked, device, &c->emitter.blocks, IG_PARKED));
    return ig_arena_allocate(&plan->kept, device, &c->emitter.blocks, IG_KEPT);
}

// The optimizer refuses to update a parameter that every plan leaves without a gradient.
static void note_frozen(ingot_params *params) {
    for (size_t i = 0; i < params->params.count; i++) {
        ig_param *param = params->params.items[i];
        param->left_out |= param->frozen;
        param->has_source |= !param->frozen;
    }
}

static ingot_status record(compilation *c, ingot_slot slot) {
    ingot_plan *plan = c->plan;
    ingot_device *device = plan->params->device;
    ingot_status status = allocate(c, slot);
    if (status != INGOT_OK)
        return ig_fail_in(status, "the plan needs %s",
                          ig_bytes_text(plan->memory.total_bytes).text);
    IG_TRY(ig_params_initialize(plan->params));
    for (size_t i = 0; i < c->emitter.presets.count; i++) {
        const ig_preset *preset = &c->emitter.presets.items[i];
        if (ig_block_is_needed(ig_block_of(preset->view)))
            IG_TRY(ig_device_write(device, ig_resolve(preset->view), preset->data));
    }
    IG_TRY(ig_faults_start(&plan->faults));
    plan->pass_scale = ig_resolve(ig_view_of(c->pass_scale));
    for (size_t i = 0; i < plan->ports.count; i++)
        plan->ports.items[i].view = ig_resolve(ig_view_of(c->ported.items[i]));
    plan->trains = slot != INGOT_SLOT_VALUE;
    plan->params->pinned = plan->recorded = true;
    plan->params->plans++;
    if (plan->trains) {
        note_frozen(plan->params);
        IG_TRY(ig_record_first_pass(plan, &c->emitter.launches));
        IG_TRY(ig_pieces_record(plan->params, &c->emitter.launches, &plan->pieces));
    }
    return ig_record_launches(device, &c->emitter.launches, &plan->program);
}

// A custom gradient may have added buffers to the copy.
static ingot_status hold_buffers(ingot_plan *plan, const ingot_graph *graph) {
    for (size_t i = 0; i < graph->buffers.count; i++)
        IG_TRY(IG_PUSH(&plan->buffers, ig_buffer_hold(graph->buffers.items[i])));
    return INGOT_OK;
}

static ingot_status compile(compilation *c, ingot_slot slot) {
    IG_TRY(ig_params_lay_out(c->source->params));
    c->graph = ig_graph_copy(c->source);
    IG_TRY(ingot_graph_get_status(c->graph));
    IG_TRY(add_ports(c));
    IG_TRY(run_passes(c));
    IG_TRY(hold_buffers(c->plan, c->source));
    IG_TRY(hold_buffers(c->plan, c->graph));
    IG_TRY(plan_memory(c, slot));
    return c->desc->dry_run ? INGOT_OK : record(c, slot);
}

ingot_status ig_plan_new(ingot_graph *graph, const ingot_plan_desc *desc, const ig_toolkit *toolkit,
                         ingot_slot slot, ingot_plan **plan) {
    IG_TRY(check_desc(graph, desc));
    compilation c = {graph, desc, toolkit, .plan = ig_allocate(1, sizeof(ingot_plan))};
    if (!c.plan)
        return INGOT_ERROR_MEMORY;
    c.plan->params = ig_params_hold(graph->params);
    c.plan->serial = graph->serial;
    c.plan->debug = desc->debug;
    ingot_status status = compile(&c, slot);
    free(c.emitter.launches.items);
    free(c.emitter.blocks.items);
    free(c.emitter.presets.items);
    free(c.ported.items);
    free(c.names.items);
    ingot_graph_free(c.graph);
    if (status == INGOT_OK)
        *plan = c.plan;
    else
        ig_plan_free(c.plan);
    return status;
}
