// Recurrent cells, unrolled through time inside one op. A step is one product and one kernel, in
// each direction; the weight's gradient is one product over all steps.
//
// The op gives every state, the first included: [steps + 1, batch, hidden].
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/recurrence.k"

_Static_assert(CELL_LSTM == INGOT_CELL_LSTM && CELL_GRU == INGOT_CELL_GRU,
               "the kernel's numbers are the enum's");

enum { PROJECTED, WEIGHT, BIAS, FIRST_HIDDEN, FIRST_CELL };
enum { HIDDENS, CELLS, SAVED };
enum { BACK_WEIGHT = SAVED + 1, BACK_D_HIDDENS, BACK_D_CELLS }; // after the forward op's outputs
enum { D_PROJECTED, D_WEIGHT, D_BIAS, D_FIRST_HIDDEN, D_FIRST_CELL };

typedef struct unrolled {
    uint32_t kind, gates, steps, batch, hidden;
    bool tf32;
} unrolled;

int64_t ig_gate_count(ingot_cell cell) {
    return cell == INGOT_CELL_LSTM ? 4 : cell == INGOT_CELL_GRU ? 3 : 1;
}

static ig_rows at_step(const unrolled *u, ig_rows all, uint32_t step) {
    return ig_part(all, step * u->batch, u->batch, 0, all.columns);
}

static ig_rows new_rows(ig_emitter *emitter, uint32_t rows, uint32_t columns) {
    return ig_as_rows(ig_scratch(emitter, INGOT_F32, (uint64_t)rows * columns), rows, columns);
}

// An absent `from` is zeros.
static void start_from(ig_emitter *emitter, ig_rows to, ingot_tensor from) {
    if (ig_present(from))
        ig_emit_copy(emitter, to, ig_rows_of(from));
    else if (to.view.buffer)
        ig_emit_fill(emitter, to, 0);
}

static ig_tiles state_tiles(const unrolled *u) {
    return ig_tile_rows((ig_rows){.rows = u->batch, .columns = u->hidden}, 0);
}

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    const unrolled *u = node->attributes;
    ig_rows projected = ig_rows_of(node->in[PROJECTED]);
    projected = ig_dense_as(emitter, projected, projected.view.dtype);
    ig_rows hiddens = ig_rows_of(node->out[HIDDENS]);
    ig_rows cells = u->kind == CELL_LSTM ? ig_rows_of(node->out[CELLS]) : (ig_rows){0};
    ig_rows saved = ig_rows_if_used(node->out[SAVED]);
    start_from(emitter, at_step(u, hiddens, 0), node->in[FIRST_HIDDEN]);
    start_from(emitter, at_step(u, cells, 0), node->in[FIRST_CELL]);
    ig_product_call call = {
        .b = ig_dense_as(emitter, ig_rows_of(node->in[WEIGHT]), INGOT_F32),
        .c = new_rows(emitter, u->batch, projected.columns),
        .bias = ig_rows_of(node->in[BIAS]).view,
        .sizes = {1, u->batch, projected.columns, u->hidden, false, true, .tf32 = u->tf32},
    };
    ig_tiles tiles = state_tiles(u);
    for (uint32_t step = 0; step < u->steps; step++) {
        call.a = at_step(u, hiddens, step);
        ig_emit_product(emitter, &call);
        ig_emit(emitter,
                IG_TILED_KERNEL(cell_step, tiles, .projected = at_step(u, projected, step).view,
                                .recurred = call.c.view, .hidden = call.a.view,
                                .cell = at_step(u, cells, step).view,
                                .next_hidden = at_step(u, hiddens, step + 1).view,
                                .next_cell = at_step(u, cells, step + 1).view,
                                .saved = at_step(u, saved, step).view, .kind = u->kind,
                                .gates = u->gates));
    }
}

// The gradients of all states and of both shares of the gates, as they build up going backward.
typedef struct sweep {
    ig_rows d_hiddens, d_cells, d_projected, d_recurred;
} sweep;

static void sweep_back(const ig_node *node, ig_emitter *emitter, const sweep *s) {
    const unrolled *u = node->attributes;
    ig_rows hiddens = ig_rows_of(node->in[HIDDENS]);
    ig_rows cells = ig_rows_of(node->in[CELLS]);
    ig_product_call call = {
        .b = ig_dense_as(emitter, ig_rows_of(node->in[BACK_WEIGHT]), INGOT_F32),
        .sizes = {1, u->batch, u->hidden, u->gates * u->hidden, .tf32 = u->tf32}};
    ig_tiles tiles = state_tiles(u);
    for (uint32_t step = u->steps; step-- > 0;) {
        call.a = at_step(u, s->d_recurred, step);
        call.c = at_step(u, s->d_hiddens, step);
        call.c.adds = true;
        ig_emit(emitter,
                IG_TILED_KERNEL(
                    cell_step_backward, tiles,
                    .saved = at_step(u, ig_rows_of(node->in[SAVED]), step).view,
                    .hidden = at_step(u, hiddens, step).view, .cell = at_step(u, cells, step).view,
                    .next_hidden = at_step(u, hiddens, step + 1).view,
                    .next_cell = at_step(u, cells, step + 1).view,
                    .d_next_hidden = at_step(u, s->d_hiddens, step + 1).view,
                    .d_next_cell = at_step(u, s->d_cells, step + 1).view, .d_hidden = call.c.view,
                    .d_cell = at_step(u, s->d_cells, step).view,
                    .d_projected = at_step(u, s->d_projected, step).view,
                    .d_recurred = u->kind == CELL_GRU ? call.a.view : (ig_view){0}, .kind = u->kind,
                    .gates = u->gates));
        ig_emit_product(emitter, &call);
    }
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    const unrolled *u = node->attributes;
    ig_rows hiddens = ig_rows_of(node->in[HIDDENS]);
    sweep s = {new_rows(emitter, hiddens.rows, u->hidden),
               .d_projected = ig_rows_of(node->out[D_PROJECTED])};
    if (u->kind == CELL_LSTM)
        s.d_cells = new_rows(emitter, hiddens.rows, u->hidden);
    s.d_recurred = u->kind == CELL_GRU
                       ? new_rows(emitter, s.d_projected.rows, s.d_projected.columns)
                       : s.d_projected;
    start_from(emitter, s.d_hiddens, node->in[BACK_D_HIDDENS]);
    start_from(emitter, s.d_cells, node->in[BACK_D_CELLS]);
    sweep_back(node, emitter, &s);

    ig_rows d_weight = ig_rows_if_used(node->out[D_WEIGHT]);
    ig_emit_product(
        emitter,
        &(ig_product_call){
            s.d_recurred, ig_part(hiddens, 0, s.d_recurred.rows, 0, u->hidden), d_weight,
            .sizes = {1, d_weight.rows, u->hidden, s.d_recurred.rows, true, .tf32 = u->tf32}});
    if (ig_get(node->out[D_BIAS])->uses > 0)
        ig_emit_column_sums(emitter, ig_rows_of(node->out[D_BIAS]), s.d_recurred);
    ig_emit_copy(emitter, ig_rows_if_used(node->out[D_FIRST_HIDDEN]), at_step(u, s.d_hiddens, 0));
    ig_emit_copy(emitter, ig_rows_if_used(node->out[D_FIRST_CELL]), at_step(u, s.d_cells, 0));
}

static const ig_op backward_op = {
    "recur_backward",
    .adds = 1 << D_WEIGHT | 1 << D_BIAS,
    .lower = lower_backward,
};

static void recur_gradient(ig_node *node, const ig_flow *flow) {
    const unrolled *u = node->attributes;
    ig_type types[FIRST_CELL + 1];
    for (int i = 0; i <= FIRST_CELL; i++)
        types[i] = (ig_type){INGOT_F32, ingot_tensor_shape(node->in[i])};
    const ig_node *backward = ig_record(
        NULL, &(ig_node_desc){&backward_op,
                              IG_IN(node->out[HIDDENS],
                                    u->kind == CELL_LSTM ? node->out[CELLS] : INGOT_NONE,
                                    u->kind <= CELL_GRU ? node->out[SAVED] : INGOT_NONE,
                                    node->in[WEIGHT], flow->out[HIDDENS], flow->out[CELLS]),
                              types, FIRST_CELL + 1, IG_ATTRIBUTES(*u)});
    for (int i = 0; i <= FIRST_CELL; i++)
        flow->in[i] = ig_output(backward, i);
}

static const ig_op recur_op = {"recur", .gradient = recur_gradient, .lower = lower_forward};

static bool check_state(ingot_tensor state, const unrolled *u) {
    ingot_shape shape = INGOT_SHAPE(u->batch, u->hidden);
    if (!ig_present(state) || ig_shape_equal(ingot_tensor_shape(state), shape))
        return ig_check_floating("recur", "a state", state);
    ig_refuse(state.graph, "recur", "a state must be %s, not %s", ig_shape_text(shape).text,
              ig_type_text(state).text);
    return false;
}

static ingot_tensor last_of(ingot_tensor states, const unrolled *u) {
    return ingot_reshape(ingot_slice(states, 0, u->steps, 1), INGOT_SHAPE(u->batch, u->hidden));
}

ingot_tensor ingot_recur(ingot_cell cell, ingot_tensor projected, ingot_tensor weight,
                         ingot_tensor bias, ingot_cell_state *state) {
    const char *op = "recur";
    ingot_cell_state first = state ? *state : (ingot_cell_state){0};
    ingot_graph *graph = IG_ENTER(op, 2, projected, weight, bias, first.hidden, first.cell);
    if (!graph || !ig_check_floating(op, "`projected`", projected) ||
        !ig_check_floating(op, "the weight", weight))
        return INGOT_NONE;
    if ((unsigned)cell > INGOT_CELL_TANH || (cell != INGOT_CELL_LSTM && ig_present(first.cell)))
        return ig_refuse(graph, op, "%d is not an ingot_cell, or not one with a cell state", cell);
    ingot_shape shape = ingot_tensor_shape(projected);
    unrolled u = {cell,
                  (uint32_t)ig_gate_count(cell),
                  (uint32_t)shape.dims[0],
                  (uint32_t)shape.dims[1],
                  ig_column_count(weight),
                  graph->params->tf32};
    int64_t width = (int64_t)u.gates * u.hidden;
    if (shape.rank != 3 || shape.dims[2] != width ||
        !ig_shape_equal(ingot_tensor_shape(weight), INGOT_SHAPE(width, u.hidden)))
        return ig_refuse(graph, op,
                         "`projected` is %s and the weight %s; they must be [steps, batch, "
                         "%u * hidden] and [%u * hidden, hidden]",
                         ig_type_text(projected).text, ig_type_text(weight).text, u.gates, u.gates);
    if (!ig_check_vector(op, "the bias", bias, width) || !check_state(first.hidden, &u) ||
        !check_state(first.cell, &u))
        return INGOT_NONE;

    ig_type states = {INGOT_F32, INGOT_SHAPE(u.steps + 1LL, u.batch, u.hidden)};
    ig_type saved = {INGOT_F32, INGOT_SHAPE(u.steps, u.batch, (int64_t)CELL_SAVED * u.hidden)};
    const ig_node *node = ig_record(
        graph, &(ig_node_desc){&recur_op, IG_IN(projected, weight, bias, first.hidden, first.cell),
                               IG_OUT(states, states, saved), IG_ATTRIBUTES(u)});
    if (state) {
        state->hidden = last_of(ig_output(node, HIDDENS), &u);
        state->cell = cell == INGOT_CELL_LSTM ? last_of(ig_output(node, CELLS), &u) : INGOT_NONE;
    }
    return ingot_slice(ig_output(node, HIDDENS), 0, 1, u.steps);
}
