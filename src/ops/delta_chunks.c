// The gated delta rule in its chunked form, as batched matmuls. The names follow the formulas of
// docs/internals/recurrent-blocks.md.
#include "ops/delta_rule.h"

#include "ops/delta_chunks.k"

_Static_assert(DELTA_CHUNK == IG_DELTA_CHUNK, "one chunk size");

enum { CHUNK = IG_DELTA_CHUNK, NO_FACTOR = -1 };
enum { STATES = IG_DELTA_OPERANDS, D_RESULT }; // the backward node's further inputs

// Dense matrices of one size, end to end. An operand of a matmul may be read transposed.
typedef struct stack {
    ig_rows all;
    uint32_t height;
    bool transposed;
} stack;

// What both passes compute from the operands, for all chunks at once.
typedef struct chunks {
    ig_emitter *emitter;
    const ig_node *node;
    ig_delta_sizes sizes;
    ingot_dtype dtype; // of the matmuls' operands
    uint32_t matrices; // chunks * heads
    ig_view factors;
    stack decays, kk, qk, transitions; // f32
    stack q, k, qa, ke, p, t, w, u;
} chunks;

static stack new_stack(const chunks *c, ingot_dtype dtype, uint32_t height, uint32_t width) {
    return (stack){ig_scratch_rows(c->emitter, dtype, c->matrices * height, width), height};
}

// f32 states, with one more for each head than there are chunks.
static stack new_states(const chunks *c) {
    const ig_delta_sizes *s = &c->sizes;
    uint32_t rows = (c->matrices + s->heads) * s->key_size;
    return (stack){ig_scratch_rows(c->emitter, INGOT_F32, rows, s->value_size), s->key_size};
}

static stack part_of(stack x, uint32_t first, uint32_t count) {
    x.all = ig_part(x.all, first * x.height, count * x.height, 0, x.all.columns);
    return x;
}

static stack transposed(stack x) {
    x.transposed = true;
    return x;
}

static stack narrowed(const chunks *c, stack x) {
    return (stack){ig_dense_as(c->emitter, x.all, c->dtype), x.height};
}

static void multiply(const chunks *c, stack to, stack a, stack b) {
    ig_matmul_sizes sizes = {to.all.rows / to.height,
                             to.height,
                             to.all.columns,
                             a.transposed ? a.height : a.all.columns,
                             a.transposed,
                             b.transposed,
                             .tf32 = c->dtype != INGOT_F32 && a.all.view.dtype == INGOT_F32};
    ig_emit_matmul(c->emitter, &(ig_matmul_call){a.all, b.all, to.all, .sizes = sizes,
                                                 .a_step = a.height * a.all.columns,
                                                 .b_step = b.height * b.all.columns,
                                                 .c_step = to.height * to.all.columns});
}

static void add_product(const chunks *c, stack to, stack a, stack b) {
    to.all.adds = true;
    multiply(c, to, a, b);
}

static stack product(const chunks *c, ingot_dtype dtype, stack a, stack b) {
    stack to = new_stack(c, dtype, a.transposed ? a.all.columns : a.height,
                         b.transposed ? b.height : b.all.columns);
    multiply(c, to, a, b);
    return to;
}

static uint32_t section_size(const chunks *c) {
    return c->matrices * CHUNK;
}

static ig_view factor(const chunks *c, int which) {
    uint32_t size = section_size(c);
    return which == NO_FACTOR ? (ig_view){0} : ig_subview(c->factors, (uint64_t)which * size, size);
}

// How many heads use each of those of an input.
static uint32_t sharing_of(const chunks *c, int input) {
    return input == IG_DELTA_Q || input == IG_DELTA_K ? c->sizes.heads / c->sizes.key_heads : 1;
}

static float scale_of(const chunks *c, int input) {
    return input == IG_DELTA_Q ? c->sizes.scale : 1;
}

// An input as a stack, with each row multiplied by one of the factors.
static stack spread(const chunks *c, int input, int which) {
    ig_rows x = ig_rows_of(c->node->in[input]);
    uint32_t sharing = sharing_of(c, input);
    stack to = new_stack(c, c->dtype, CHUNK, x.columns / (c->sizes.heads / sharing));
    ig_tiles tiles = ig_tile_rows(to.all, x.stride);
    ig_emit(c->emitter,
            IG_TILED_KERNEL(delta_spread, tiles, .x = x.view, .factors = factor(c, which),
                            .stack = to.all.view, .tokens = c->sizes.tokens,
                            .heads = c->sizes.heads, .sharing = sharing, .stride = x.stride,
                            .scale = scale_of(c, input)));
    return to;
}

// x + y * its factor + z * its factor. Any of the three may be absent.
typedef struct terms {
    stack x, y, z;
    int y_factor, z_factor;
} terms;

// Writes a sum of stacks to `to`, which has the layout of the input `like`.
static void collect(const chunks *c, ingot_tensor to, int like, terms sum) {
    uint32_t sharing = sharing_of(c, like), heads = c->sizes.heads / sharing;
    ig_rows rows = ig_as_rows(ig_view_of(to), c->sizes.tokens * heads, ig_column_count(to) / heads);
    ig_tiles tiles = ig_tile_rows(rows, 0);
    ig_emit(c->emitter, IG_TILED_KERNEL(delta_collect, tiles, .x = sum.x.all.view,
                                        .y = sum.y.all.view, .y_factors = factor(c, sum.y_factor),
                                        .z = sum.z.all.view, .z_factors = factor(c, sum.z_factor),
                                        .result = rows.view, .heads = c->sizes.heads,
                                        .sharing = sharing, .scale = scale_of(c, like)));
}

static void find_decays(chunks *c) {
    const ingot_tensor *in = c->node->in;
    ig_view log_decay = ig_dense(c->emitter, in[IG_DELTA_LOG_DECAY]);
    ig_view beta = ig_dense(c->emitter, in[IG_DELTA_BETA]);
    ig_view positions = ig_dense(c->emitter, in[IG_DELTA_POSITIONS]);
    c->factors = ig_scratch(c->emitter, INGOT_F32, (uint64_t)DELTA_FACTORS * section_size(c));
    c->decays = new_stack(c, INGOT_F32, CHUNK, CHUNK);
    ig_grid grid = {c->matrices, 4 * CHUNK, CHUNK};
    ig_emit(c->emitter, IG_KERNEL(delta_decays, grid, .log_decay = log_decay, .beta = beta,
                                  .positions = positions, .decays = c->decays.all.view,
                                  .factors = c->factors, .tokens = c->sizes.tokens,
                                  .heads = c->sizes.heads, .section = section_size(c)));
}

// P and T.
static void mask_and_solve(chunks *c) {
    stack a = new_stack(c, INGOT_F32, CHUNK, CHUNK), t = new_stack(c, INGOT_F32, CHUNK, CHUNK);
    c->p = new_stack(c, c->dtype, CHUNK, CHUNK);
    ig_tiles tiles = ig_tile_rows(a.all, 0);
    ig_emit(c->emitter,
            IG_TILED_KERNEL(delta_mask, tiles, .kk = c->kk.all.view, .qk = c->qk.all.view,
                            .decays = c->decays.all.view, .beta = factor(c, DELTA_BETA),
                            .a = a.all.view, .p = c->p.all.view));
    ig_grid grid = {(uint32_t)ig_divide_up(c->matrices, DELTA_SOLVED_TOGETHER),
                    DELTA_SOLVED_TOGETHER * CHUNK, CHUNK};
    ig_emit(c->emitter, IG_KERNEL(delta_solve, grid, .a = a.all.view, .t = t.all.view,
                                  .matrices = c->matrices));
    c->t = narrowed(c, t);
}

static chunks prepare(ig_emitter *emitter, const ig_node *node, ingot_dtype dtype) {
    chunks c = {emitter, node, *(const ig_delta_sizes *)node->attributes, dtype};
    c.matrices = (uint32_t)ig_divide_up(c.sizes.tokens, CHUNK) * c.sizes.heads;
    find_decays(&c);
    c.q = spread(&c, IG_DELTA_Q, NO_FACTOR);
    c.k = spread(&c, IG_DELTA_K, NO_FACTOR);
    c.kk = product(&c, INGOT_F32, c.k, transposed(c.k));
    c.qk = product(&c, INGOT_F32, c.q, transposed(c.k));
    mask_and_solve(&c);
    c.w = product(&c, dtype, c.t, spread(&c, IG_DELTA_K, DELTA_RECALL));
    c.u = product(&c, INGOT_F32, c.t, spread(&c, IG_DELTA_V, DELTA_BETA));
    c.qa = spread(&c, IG_DELTA_Q, DELTA_FROM_START);
    c.ke = spread(&c, IG_DELTA_K, DELTA_TO_END);
    c.transitions = product(&c, INGOT_F32, transposed(c.ke), c.w);
    ig_emit(emitter, IG_KERNEL(delta_diagonal, ((ig_grid){c.matrices, 4 * c.sizes.key_size}),
                               .from_start = factor(&c, DELTA_FROM_START),
                               .transitions = c.transitions.all.view, .size = c.sizes.key_size));
    return c;
}

// The deltas, U + W S. They take the place of U.
static stack find_deltas(const chunks *c, stack states) {
    add_product(c, c->u, c->w, states);
    return narrowed(c, c->u);
}

static void lower_forward(ig_node *node, ig_emitter *emitter) {
    chunks c = prepare(emitter, node, ingot_tensor_dtype(node->out[1]));
    uint32_t heads = c.sizes.heads;
    stack wide = new_states(&c), states = {ig_rows_of(node->out[1]), c.sizes.key_size};
    ig_emit_fill(emitter, part_of(wide, 0, heads).all, 0);
    multiply(&c, part_of(wide, heads, c.matrices), transposed(c.ke), narrowed(&c, c.u));
    for (uint32_t at = heads; at + heads < c.matrices; at += heads)
        add_product(&c, part_of(wide, at + heads, heads), part_of(c.transitions, at, heads),
                    part_of(wide, at, heads));
    ig_emit_copy(emitter, states.all, part_of(wide, 0, c.matrices).all);

    stack result = product(&c, INGOT_F32, c.p, find_deltas(&c, states));
    add_product(&c, result, c.qa, states);
    collect(&c, node->out[0], IG_DELTA_V, (terms){result});
}

// The gradient of the state after each chunk. `d_deltas` has what the chunk's own result gives.
static stack scan_backward(const chunks *c, stack d_result, stack d_deltas) {
    uint32_t heads = c->sizes.heads;
    stack wide = new_states(c), before = part_of(wide, 0, c->matrices);
    ig_emit_fill(c->emitter, part_of(wide, c->matrices, heads).all, 0);
    multiply(c, before, transposed(c->qa), d_result);
    add_product(c, before, transposed(c->w), narrowed(c, d_deltas));
    for (uint32_t after = c->matrices - heads; after > heads; after -= heads)
        add_product(c, part_of(wide, after - heads, heads),
                    transposed(part_of(c->transitions, after - heads, heads)),
                    part_of(wide, after, heads));
    return narrowed(c, part_of(wide, heads, c->matrices));
}

// What the steps of the backward pass hand on.
typedef struct backward {
    stack states, d_states, deltas, d_result, d_r;
    stack by_beta, by_decay, d_kk, d_qk; // see delta_mask_backward
    ig_view dots;
} backward;

// Fills a section of the dots with those of each row of x and y, or of each whole matrix.
static void find_dots(const chunks *c, const backward *b, uint32_t which, stack x, stack y) {
    uint32_t count = which == DELTA_DOT_STATE ? c->matrices : section_size(c);
    uint32_t columns = x.all.rows / count * x.all.columns;
    ig_view dots = ig_subview(b->dots, (uint64_t)which * section_size(c), count);
    ig_emit(c->emitter, IG_KERNEL(delta_dots, ((ig_grid){count, columns, columns}), .x = x.all.view,
                                  .y = y.all.view, .dots = dots, .columns = columns));
}

static void mask_backward(const chunks *c, backward *b) {
    b->by_beta = product(c, INGOT_F32, b->d_r, transposed(b->deltas));
    b->by_decay = product(c, INGOT_F32, b->d_result, transposed(b->deltas));
    b->d_kk = new_stack(c, c->dtype, CHUNK, CHUNK);
    b->d_qk = new_stack(c, c->dtype, CHUNK, CHUNK);
    ig_tiles tiles = ig_tile_rows(c->kk.all, 0);
    ig_emit(c->emitter,
            IG_TILED_KERNEL(delta_mask_backward, tiles, .kk = c->kk.all.view, .qk = c->qk.all.view,
                            .decays = c->decays.all.view, .beta = factor(c, DELTA_BETA),
                            .by_beta = b->by_beta.all.view, .by_decay = b->by_decay.all.view,
                            .d_kk = b->d_kk.all.view, .d_qk = b->d_qk.all.view));
}

static void queries_backward(const chunks *c, const backward *b) {
    stack d_qa = product(c, c->dtype, b->d_result, transposed(b->states));
    find_dots(c, b, DELTA_DOT_QUERY, d_qa, c->qa);
    collect(c, c->node->out[IG_DELTA_Q], IG_DELTA_Q,
            (terms){product(c, c->dtype, b->d_qk, c->k), d_qa, .y_factor = DELTA_FROM_START});
}

static void keys_backward(const chunks *c, const backward *b) {
    stack d_kr = product(c, c->dtype, b->d_r, transposed(b->states));
    stack d_ke = product(c, c->dtype, b->deltas, transposed(b->d_states));
    find_dots(c, b, DELTA_DOT_RECALL, d_kr, c->k);
    find_dots(c, b, DELTA_DOT_END, d_ke, c->ke);
    stack d_k = product(c, INGOT_F32, b->d_kk, c->k);
    add_product(c, d_k, transposed(b->d_kk), c->k);
    add_product(c, d_k, transposed(b->d_qk), c->q);
    collect(c, c->node->out[IG_DELTA_K], IG_DELTA_K,
            (terms){d_k, d_kr, d_ke, DELTA_RECALL, DELTA_TO_END});
}

static void gates_backward(const chunks *c, const backward *b) {
    find_dots(c, b, DELTA_DOT_VALUE, b->d_r, spread(c, IG_DELTA_V, NO_FACTOR));
    find_dots(c, b, DELTA_DOT_STATE, b->states, b->d_states);
    ig_emit(c->emitter,
            IG_KERNEL(delta_gates_backward, ((ig_grid){c->matrices, 4 * CHUNK}),
                      .by_beta = b->by_beta.all.view, .by_decay = b->by_decay.all.view,
                      .dots = b->dots, .factors = c->factors,
                      .d_log_decay = ig_view_of(c->node->out[IG_DELTA_LOG_DECAY]),
                      .d_beta = ig_view_of(c->node->out[IG_DELTA_BETA]), .tokens = c->sizes.tokens,
                      .heads = c->sizes.heads, .section = section_size(c)));
}

static void lower_backward(ig_node *node, ig_emitter *emitter) {
    ig_rows states = ig_rows_of(node->in[STATES]);
    chunks c = prepare(emitter, node, ingot_tensor_dtype(node->in[STATES]));
    backward b = {.states = {states, c.sizes.key_size}};
    b.deltas = find_deltas(&c, b.states);
    b.d_result = spread(&c, D_RESULT, NO_FACTOR);
    stack d_deltas = product(&c, INGOT_F32, transposed(c.p), b.d_result);
    b.d_states = scan_backward(&c, b.d_result, d_deltas);
    add_product(&c, d_deltas, c.ke, b.d_states);
    b.d_r = product(&c, c.dtype, transposed(c.t), narrowed(&c, d_deltas));
    collect(&c, node->out[IG_DELTA_V], IG_DELTA_V, (terms){.y = b.d_r, .y_factor = DELTA_BETA});

    b.dots =
        ig_scratch(emitter, INGOT_F32, (uint64_t)DELTA_DOT_STATE * section_size(&c) + c.matrices);
    mask_backward(&c, &b);
    queries_backward(&c, &b);
    keys_backward(&c, &b);
    gates_backward(&c, &b);
}

static void gradient(ig_node *node, const ig_flow *flow) {
    static const ig_op backward_op = {IG_DELTA_NAME "_backward", .lower = lower_backward};
    const ingot_tensor *in = node->in;
    const ig_node *gradients =
        IG_NODE(NULL, &backward_op,
                IG_IN(in[0], in[1], in[2], in[3], in[4], in[5], node->out[1], flow->out[0]),
                IG_OUT(ig_type_of(in[0]), ig_type_of(in[1]), ig_type_of(in[2]), ig_type_of(in[3]),
                       ig_type_of(in[4])),
                IG_ATTRIBUTES_OF(node));
    for (int i = 0; i < IG_DELTA_POSITIONS; i++)
        flow->in[i] = ig_output(gradients, i);
}

ingot_tensor ig_delta_chunks(const ingot_tensor *in, ig_delta_sizes sizes, ig_type result,
                             ig_type states) {
    static const ig_op op = {IG_DELTA_NAME, .gradient = gradient, .lower = lower_forward};
    return IG_RECORD(NULL, &op, in, IG_DELTA_OPERANDS, IG_OUT(result, states),
                     IG_ATTRIBUTES(sizes));
}
