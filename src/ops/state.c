// Assignments to state, the only ops that change a value in place.
#include "ops/ops.h"

#include "ops/state.k"

enum { STATE, VALUES, ROWS };

void ig_place_assignment(ig_node *node, ig_emitter *emitter) {
    (void)emitter;
    ig_place_in(node->out[0], node->in[STATE], 0, false);
}

static void lower_assignment(ig_node *node, ig_emitter *emitter) {
    ig_rows state = ig_rows_of(node->in[STATE]);
    ig_rows x = ig_rows_of(node->in[VALUES]);
    if (!ig_present(node->in[ROWS])) {
        state.adds = *(const bool *)node->attributes;
        ig_emit_copy(emitter, state, x);
        return;
    }
    ig_tiles tiles = ig_tile_rows(x, 0);
    ig_view ids = ig_dense(emitter, node->in[ROWS]);
    ig_emit(emitter,
            IG_TILED_KERNEL(assign_rows, tiles, .x = x.view, .ids = ids, .table = state.view,
                            .table_rows = state.rows, .x_stride = x.stride));
}

static const ig_op assign_op = {IG_ASSIGNMENT("assign"), .lower = lower_assignment};
static const ig_op assign_add_op = {IG_ASSIGNMENT("assign_add"), .lower = lower_assignment};
static const ig_op assign_rows_op = {IG_ASSIGNMENT("assign_rows"), .lower = lower_assignment};

static ingot_tensor record(const ig_op *op, ingot_tensor state, ingot_tensor values,
                           ingot_tensor rows) {
    bool adds = op == &assign_add_op;
    if (!ig_get(state)->mutable)
        return ig_refuse(state.graph, op->name,
                         "only a parameter with the role INGOT_PARAM_STATE can be assigned to");
    state = ig_latest(state);
    if (ig_same(values, state))
        values = ig_copy(values);
    return ig_succeed(IG_RECORD(NULL, op, IG_IN(state, values, rows), IG_OUT(ig_type_of(state)),
                                IG_ATTRIBUTES(adds)));
}

static bool check_whole(const char *op, ingot_tensor state, ingot_tensor value) {
    if (!IG_ENTER(op, 2, state, value))
        return false;
    if (!ig_shape_equal(ingot_tensor_shape(state), ingot_tensor_shape(value)))
        ig_refuse(state.graph, op, "the value is %s, but is to replace %s",
                  ig_type_text(value).text, ig_type_text(state).text);
    return state.graph->status == INGOT_OK;
}

ingot_tensor ingot_assign(ingot_tensor state, ingot_tensor value) {
    if (!check_whole(assign_op.name, state, value))
        return INGOT_NONE;
    return record(&assign_op, state, value, INGOT_NONE);
}

ingot_tensor ingot_assign_add(ingot_tensor state, ingot_tensor value) {
    const char *op = assign_add_op.name;
    if (!check_whole(op, state, value) || !ig_check_floating(op, "the state", state) ||
        !ig_check_floating(op, "the value", value))
        return INGOT_NONE;
    return record(&assign_add_op, state, value, INGOT_NONE);
}

ingot_tensor ingot_assign_rows(ingot_tensor state, ingot_tensor rows, ingot_tensor values) {
    const char *op = assign_rows_op.name;
    if (!IG_ENTER(op, 3, state, rows, values) || !ig_check_floating(op, "the state", state) ||
        !ig_check_floating(op, "the values", values))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(values);
    if (ingot_tensor_shape(state).rank != 2 || shape.rank != 2 ||
        ig_column_count(state) != ig_column_count(values))
        return ig_refuse(state.graph, op,
                         "the state %s and the values %s must be matrices of one width",
                         ig_type_text(state).text, ig_type_text(values).text);
    if (!ig_check_ints(op, "the rows", rows, INGOT_SHAPE(shape.dims[0])))
        return INGOT_NONE;
    return record(&assign_rows_op, state, values, rows);
}

ingot_tensor ig_buffer_to_change(ingot_graph *graph, ingot_buffer *buffer) {
    ingot_tensor place = ingot_from_buffer(graph, buffer);
    if (ig_present(place))
        ig_get(place)->mutable = true;
    return place;
}

ingot_tensor ingot_to_buffer(ingot_tensor x, ingot_buffer *buffer) {
    static const ig_op to_buffer_op = {IG_ASSIGNMENT("to_buffer"), .lower = lower_assignment};
    ingot_tensor place = ig_buffer_to_change(IG_ENTER(to_buffer_op.name, 1, x), buffer);
    if (!ig_present(place) || !check_whole(to_buffer_op.name, place, x))
        return INGOT_NONE;
    return record(&to_buffer_op, place, x, INGOT_NONE);
}
