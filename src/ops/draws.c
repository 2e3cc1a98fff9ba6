// Drawing tokens from logits, with settings that differ from row to row and from run to run.
#include "ingot/decoding.h"
#include "ops/ops.h"

#include "ops/draws.k"

#include <stddef.h>

#define IS_WORD(field, word) (offsetof(ingot_draw, field) == (word) * sizeof(int32_t))
_Static_assert(IS_WORD(start, DRAW_START) && IS_WORD(length, DRAW_LENGTH) &&
                   IS_WORD(seed, DRAW_SEED) && IS_WORD(repetition_penalty, DRAW_PENALTY) &&
                   IS_WORD(temperature, DRAW_TEMPERATURE) && IS_WORD(top_k, DRAW_TOP_K) &&
                   IS_WORD(top_p, DRAW_TOP_P) && IS_WORD(min_p, DRAW_MIN_P) &&
                   DRAW_WORDS == INGOT_DRAW_WORDS &&
                   sizeof(ingot_draw) == DRAW_WORDS * sizeof(int32_t),
               "the kernels read an ingot_draw by its words");

enum { MOST_TOKENS = DRAW_SPAN * DRAW_MOST_BLOCKS };

static void lower_draws(ig_node *node, ig_emitter *emitter) {
    enum { HISTORY, LOGITS, DRAWS };
    enum { MANY_GROUPS = 2048 }; // which fill a GPU even with a quarter of the lanes each
    ig_rows logits = ig_rows_of(node->in[LOGITS]);
    ig_view penalized = ig_scratch(emitter, INGOT_F32, (uint64_t)logits.rows * logits.stride);
    penalized.untouched = logits.rows * logits.stride;
    ig_view draws = ig_dense(emitter, node->in[DRAWS]), history = ig_view_of(node->in[HISTORY]);
    uint32_t size = history.untouched = ig_count(node->in[HISTORY]);
    uint32_t spans = (uint32_t)ig_divide_up(logits.columns, DRAW_SPAN);
    uint32_t bits = DRAW_LEAST_BLOCK_BITS;
    while (logits.columns > DRAW_MOST_BLOCKS << bits)
        bits++;
    uint32_t blocks = (uint32_t)ig_divide_up(logits.columns, 1U << bits);
    ig_view bests = ig_scratch(emitter, INGOT_F32, 2ULL * logits.rows * spans);
    ig_view tops = ig_scratch(emitter, INGOT_I32, (uint64_t)logits.rows * blocks);
#define DRAWING(name, grid, ...)                                                                   \
    IG_KERNEL(name, grid, .draws = draws, .history = history, .logits = logits.view,               \
              .penalized = penalized, .bests = bests, .tops = tops, .vocabulary = logits.columns,  \
              .stride = logits.stride, .spans = spans, .blocks = blocks, .block_bits = bits,       \
              __VA_ARGS__)
    ig_grid grid = {logits.rows * spans, DRAW_SPAN, logits.columns | logits.stride};
    if (grid.groups >= MANY_GROUPS)
        grid.span /= 4;
    ig_emit(emitter, DRAWING(scan_logits, grid, .history_size = size));
    grid = (ig_grid){logits.rows, logits.columns, grid.sizes, .spread = true};
    ig_emit(emitter,
            DRAWING(choose_token, grid, .history_size = size, .tokens = ig_view_of(node->out[1])));
#undef DRAWING
}

static const ig_op draw_op = {IG_ASSIGNMENT("draw_tokens"), .lower = lower_draws};

static bool check_history(const char *op, ingot_tensor history) {
    return ig_present(history) &&
           ig_check_ints(op, "the history", history, INGOT_SHAPE(ig_count(history)));
}

ingot_tensor ingot_draw_tokens(ingot_tensor logits, ingot_tensor draws, ingot_buffer *history) {
    const char *op = draw_op.name;
    ingot_graph *graph = IG_ENTER(op, 2, logits, draws);
    if (!graph || !ig_check_floating(op, "the logits", logits))
        return INGOT_NONE;
    ingot_shape shape = ingot_tensor_shape(logits);
    if (shape.rank != 2 || shape.dims[1] == 0 || shape.dims[1] > MOST_TOKENS)
        return ig_refuse(graph, op, "the logits are %s, and must be rows of 1 to %d",
                         ig_type_text(logits).text, MOST_TOKENS);
    ingot_tensor state = ig_buffer_to_change(graph, history);
    if (!check_history(op, state) ||
        !ig_check_ints(op, "the draws", draws, INGOT_SHAPE(shape.dims[0], DRAW_WORDS)))
        return INGOT_NONE;
    const ig_node *node =
        IG_NODE(graph, &draw_op, IG_IN(state, logits, draws),
                IG_OUT(ig_type_of(state), {INGOT_I32, INGOT_SHAPE(shape.dims[0])}));
    ig_succeed(ig_output(node, 0));
    return ig_output(node, 1);
}

static void lower_recall(ig_node *node, ig_emitter *emitter) {
    ig_views in = ig_dense_inputs(emitter, node);
    uint32_t count = ig_count(node->out[0]), size = in.at[0].untouched = ig_count(node->in[0]);
    ig_grid grid = {(uint32_t)ig_divide_up(count, RECALLED_A_GROUP), 4 * RECALLED_A_GROUP};
    ig_emit(emitter,
            IG_KERNEL(recall_tokens, grid, .history = in.at[0], .places = in.at[1],
                      .tokens = ig_view_of(node->out[0]), .count = count, .history_size = size));
}

ingot_tensor ingot_recall_tokens(ingot_buffer *history, ingot_tensor places) {
    static const ig_op recall_op = {"recall_tokens", .lower = lower_recall};
    const char *op = recall_op.name;
    ingot_tensor state = ingot_from_buffer(IG_ENTER(op, 1, places), history);
    if (!check_history(op, state) ||
        !ig_check_ints(op, "the places", places, INGOT_SHAPE(ig_count(places))))
        return INGOT_NONE;
    return IG_RECORD(NULL, &recall_op, IG_IN(state, places), IG_OUT(ig_type_of(places)));
}
