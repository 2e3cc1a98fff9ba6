// Where values enter a graph: inputs, constants and parameters; and where gradients leave it.
#include "ops/ops.h"

#include "device/buffer.h"
#include "store/scattered.h"

#include <limits.h>

static void place_input(ig_node *node, ig_emitter *emitter) {
    ig_value *value = ig_get(node->out[0]);
    value->memory = ig_new_memory(emitter, IG_KEPT, value->dtype, ig_count(node->out[0]));
    if (value->memory.buffer && value->name)
        ig_block_of(value->memory)->name = value->name;
}

const ig_op ig_input_op = {"input", .place = place_input};

static bool check_dtype(ingot_graph *graph, const char *op, ingot_dtype dtype) {
    if (graph && !ingot_dtype_size(dtype))
        ig_refuse(graph, op, "%d is not an ingot_dtype", dtype);
    return graph && graph->status == INGOT_OK;
}

ingot_tensor ingot_input(ingot_graph *graph, const char *name, ingot_dtype dtype,
                         ingot_shape shape) {
    if (!check_dtype(graph, "input", dtype))
        return INGOT_NONE;
    ingot_tensor x = IG_RECORD(graph, &ig_input_op, IG_OUT({dtype, shape}));
    if (ig_present(x))
        ig_note(graph, IG_PUSH(&graph->inputs, x.id));
    return ingot_named(x, name);
}

static void place_constant(ig_node *node, ig_emitter *emitter) {
    place_input(node, emitter);
    ig_preset preset = {ig_get(node->out[0])->memory, node->attributes};
    ig_note(node->graph, IG_PUSH(&emitter->presets, preset));
}

static const ig_op constant_op = {"constant", IG_OP_SHARED, .place = place_constant};

ingot_tensor ingot_constant(ingot_graph *graph, ingot_dtype dtype, ingot_shape shape,
                            const void *data) {
    if (!check_dtype(graph, "constant", dtype))
        return INGOT_NONE;
    int64_t count = ingot_shape_count(shape); // ig_record refuses a wrong one
    if (!data && count != 0)
        return ig_refuse(graph, "constant", "`data` is NULL");
    return IG_RECORD(graph, &constant_op, IG_OUT({dtype, shape}), .attributes = data,
                     .attribute_bytes = (size_t)count * ingot_dtype_size(dtype));
}

ingot_tensor ingot_number(ingot_graph *graph, float value) {
    return ingot_constant(graph, INGOT_F32, INGOT_SCALAR, &value);
}

static void place_buffer(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    const ingot_buffer *buffer = *(ingot_buffer *const *)node->attributes;
    ig_block *block = ig_graph_allocate(node->graph, 1, sizeof *block);
    if (!block)
        return;
    *block = (ig_block){*buffer->view.buffer, IG_STORED, .buffer = buffer->view.buffer};
    uint64_t first = buffer->view.offset / ingot_dtype_size(buffer->desc.dtype);
    ig_get(node->out[0])->memory =
        ig_block_view(block, buffer->desc.dtype, first, ig_count(node->out[0]));
}

static const ig_op buffer_op = {"buffer", IG_OP_SHARED | IG_OP_STORED, .place = place_buffer};

ingot_tensor ingot_from_buffer(ingot_graph *graph, ingot_buffer *buffer) {
    if (!graph || graph->status != INGOT_OK ||
        !ig_note(graph, ig_buffer_check_device(buffer, graph->params->device, "from_buffer")) ||
        !ig_note(graph, IG_PUSH(&graph->buffers, ig_buffer_hold(buffer))))
        return INGOT_NONE;
    ingot_tensor x = IG_RECORD(graph, &buffer_op, IG_OUT({buffer->desc.dtype, buffer->desc.shape}),
                               .attributes = &buffer, .attribute_bytes = sizeof(ingot_buffer *));
    return ig_latest(ingot_named(x, buffer->desc.name));
}

static void lower_fill(ig_node *node, ig_emitter *emitter) {
    ig_emit_fill(emitter, ig_rows_of(node->out[0]), *(const float *)node->attributes);
}

static const ig_op fill_op = {"fill", IG_OP_ANY_TYPE | IG_OP_STRIDED, .lower = lower_fill};

ingot_tensor ig_fill(ingot_graph *graph, ig_type type, float value) {
    return IG_RECORD(graph, &fill_op, IG_OUT(type), IG_ATTRIBUTES(value));
}

bool ig_is_zero(ingot_tensor x) {
    const ig_node *fill = ig_made_by(x, &fill_op);
    return fill && *(const float *)fill->attributes == 0;
}

// A parameter, or several that are joined. Its value's size tells how far it goes.
typedef struct stored {
    ig_param *param;
    int64_t slot;
} stored;

static ig_view stored_view(const ig_node *node, ingot_tensor like) {
    const stored *where = node->attributes;
    return ig_subview(ig_param_operand(node->graph->params, where->param, (int)where->slot), 0,
                      ig_count(like));
}

// Tells sharding which f32 weights every rank needs in full.
static void note_whole_read(ig_node *node, ig_param *param) {
    if (param->segment->split && !param->read_whole) {
        ig_refuse(node->graph, "param",
                  "\"%s\" is needed in f32, but its master is sharded, since the first training "
                  "plan read it only in 16 bits",
                  param->name);
        return;
    }
    while (param->before)
        param = param->before;
    for (; param; param = param->after)
        param->read_whole = true;
}

static void place_param(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    const stored *where = node->attributes;
    if (where->slot == INGOT_SLOT_VALUE)
        note_whole_read(node, where->param);
    ig_get(node->out[0])->memory = stored_view(node, node->out[0]);
}

// Has the op that computes the gradient add it to the store's itself.
static void claim_gradient(ig_node *node) {
    ig_value *gradient = ig_get(node->in[0]);
    if (gradient->index < CHAR_BIT && gradient->node->op->adds >> gradient->index & 1 &&
        gradient->dtype == INGOT_F32 && gradient->uses == 1 && ig_is_unplaced(node->in[0])) {
        gradient->memory = stored_view(node, node->in[0]);
        gradient->adds = true;
    }
}

static void lower_accumulate(ig_node *node, ig_emitter *emitter) {
    ig_rows from = ig_rows_of(node->in[0]);
    ig_rows to = ig_as_rows(stored_view(node, node->in[0]), from.rows, from.columns);
    to.adds = true;
    if (!from.adds)
        ig_emit_copy(emitter, to, from);
}

static const ig_op accumulate_op = {
    "accumulate",
    IG_OP_EFFECT,
    .claim = claim_gradient,
    .lower = lower_accumulate,
};

static bool wants_gradient(const ig_node *node) {
    return !((const stored *)node->attributes)->param->frozen;
}

static void collect_gradient(ig_node *node, ingot_tensor gradient) {
    stored where = {((const stored *)node->attributes)->param, INGOT_SLOT_GRADIENT};
    IG_NODE(NULL, &accumulate_op, IG_IN(gradient), IG_ATTRIBUTES(where));
}

static const ig_op trained_op = {
    "param",
    IG_OP_SHARED | IG_OP_STORED,
    .wants = wants_gradient,
    .collect = collect_gradient,
    .place = place_param,
};
static const ig_op untrained_op = {"param", IG_OP_SHARED | IG_OP_STORED, .place = place_param};

static ingot_tensor record_param(ingot_graph *graph, stored where, ig_type type) {
    ingot_param_role role = where.param->desc.role;
    ingot_tensor x = IG_RECORD(graph, role == INGOT_PARAM_TRAINED ? &trained_op : &untrained_op,
                               IG_OUT(type), IG_ATTRIBUTES(where));
    if (ig_present(x)) {
        ig_get(x)->name = where.param->name;
        ig_get(x)->mutable = role == INGOT_PARAM_STATE;
        ig_get(x)->node->weight = role != INGOT_PARAM_STATE;
        ig_get(x)->node->owner = role != INGOT_PARAM_STATE ? where.param : NULL;
    }
    return x;
}

ingot_tensor ingot_param(ingot_graph *graph, const char *name, const ingot_param_desc *desc) {
    ig_param *param = NULL;
    if (!graph || graph->status != INGOT_OK ||
        (desc && !ig_note(graph, ingot_params_declare(graph->params, name, desc))) ||
        !ig_note(graph, ig_params_get(graph->params, name, &param)) || !param)
        return INGOT_NONE;
    return ig_latest(
        record_param(graph, (stored){param}, (ig_type){param->desc.dtype, param->desc.shape}));
}

static const stored *stored_at(ingot_tensor x) {
    const ig_node *node = ig_made_by(x, &trained_op);
    node = node ? node : ig_made_by(x, &untrained_op);
    return node ? node->attributes : NULL;
}

ig_param *ig_param_of(ingot_tensor x) {
    const stored *where = stored_at(x);
    return where && where->param->count == ig_count(x) ? where->param : NULL;
}

ingot_tensor ig_param_span(ingot_tensor first, ingot_tensor last) {
    const stored *where = stored_at(first);
    ig_type type = ig_type_of(first);
    for (const ig_param *param = where->param; param != ig_param_of(last); param = param->after)
        type.shape.dims[0] += param->after->desc.shape.dims[0];
    return record_param(first.graph, *where, type);
}

ingot_tensor ig_narrow_param(ingot_tensor x, ingot_dtype dtype) {
    ig_param *param = ig_param_of(x);
    if (!param || dtype != ig_compute_dtype(x) || !ig_param_has_copy16(x.graph->params, param))
        return INGOT_NONE;
    return record_param(x.graph, (stored){param, IG_SLOT_COPY16},
                        (ig_type){dtype, param->desc.shape});
}

static void place_loss_scale(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    ig_get(node->out[0])->memory = ig_params_loss_scale(node->graph->params);
}

static const ig_op loss_scale_op = {"loss_scale", IG_OP_STORED, .place = place_loss_scale};

ingot_tensor ig_loss_seed(ingot_tensor loss) {
    static const float one = 1;
    ingot_shape shape = ingot_tensor_shape(loss);
    if (ig_params_loss_scale(loss.graph->params).buffer)
        return IG_RECORD(loss.graph, &loss_scale_op, IG_OUT({INGOT_F32, shape}));
    return ingot_constant(loss.graph, INGOT_F32, shape, &one);
}
