// What models with learned positions, and encoders, do to the tokens' embeddings.
#include "model/blocks/blocks.h"

static ingot_tensor add_positions(const ig_forward *pass, ingot_tensor x) {
    const ig_config *config = &pass->network->config;
    int64_t first = config->first_position;
    ingot_tensor table = ig_table(pass, &config->positions, ".weight", IG_WEIGHT_POSITIONS,
                                  first + config->max_length);
    ingot_tensor rows = pass->positions;
    if (first > 0) {
        ingot_tensor offset = ingot_number(pass->graph, (float)first);
        rows = ingot_cast(ingot_add(ingot_cast(rows, INGOT_F32), offset), INGOT_I32);
    }
    return ingot_add(x, ingot_gather_rows(table, rows));
}

// A row's label is about the token after it, so the marks move down by a row.
static ingot_tensor add_types(const ig_forward *pass, ingot_tensor x) {
    const ig_config *config = &pass->network->config;
    ingot_tensor table =
        ig_table(pass, &config->types, ".weight", IG_WEIGHT_POSITIONS, config->type_count);
    if (config->type_count == 1 || !pass->type_marks.graph)
        return ingot_add(x, ingot_slice(table, 0, 0, 1));
    ingot_tensor none =
        ingot_constant(pass->graph, INGOT_I32, INGOT_SCALAR, &(int32_t){INGOT_IGNORE_LABEL});
    ingot_tensor marks =
        ingot_pad(ingot_compare(pass->type_marks, INGOT_NOT_EQUAL, none), 0, 1, 0, 0);
    ingot_tensor types = ingot_slice(marks, 0, 0, ingot_tensor_shape(pass->ids).dims[0]);
    return ingot_add(x, ingot_gather_rows(table, ingot_cast(types, INGOT_I32)));
}

ingot_tensor ig_finish_embeddings(const ig_forward *pass, ingot_tensor x) {
    const ig_config *config = &pass->network->config;
    if (config->types.name)
        x = add_types(pass, x);
    if (config->positions.name)
        x = add_positions(pass, x);
    return ig_drop(pass, ig_norm(pass, &config->embedding_norm, x), config->embedding_dropout);
}
