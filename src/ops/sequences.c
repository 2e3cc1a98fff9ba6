// What the ops that carry a state along sequences ask of an ingot_sequences.
#include "ops/ops.h"

#include <inttypes.h>

bool ig_check_sequences(const char *op, ingot_tensor x, const ingot_sequences *sequences,
                        int64_t state_size) {
    ingot_graph *graph = IG_ENTER(op, 1, x, sequences->positions, sequences->slots);
    ingot_shape tokens = INGOT_SHAPE(ig_row_count(x));
    if (!IG_CHECK_DESC(graph, ingot_sequences, sequences) ||
        !ig_check_ints(op, "the positions", sequences->positions, tokens) ||
        !ig_check_ints(op, "the slots", sequences->slots, tokens))
        return false;
    const ingot_buffer_desc *states = ingot_buffer_get_desc(sequences->states);
    if (ig_present(sequences->slots) != (states != NULL) ||
        (states && !ig_present(sequences->positions)))
        ig_refuse(graph, op, "`states` and `slots` must be given together, and with `positions`");
    else if (states && (states->dtype != INGOT_F32 || states->shape.rank != 2 ||
                        states->shape.dims[0] == 0 || states->shape.dims[1] != state_size))
        ig_refuse(graph, op, "the states must be f32 [slots, %" PRId64 "], with 1 slot or more",
                  state_size);
    else if (!states && ig_present(sequences->positions))
        ig_check_on_write(sequences->positions, IG_CHECK_COUNTING, INT64_MAX,
                          "the positions of %s must each be 0, or one more than the last", op);
    return graph->status == INGOT_OK;
}
