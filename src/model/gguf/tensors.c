// A model's weights under GGUF's names and in its layouts.
#include "model/gguf/export.h"

#include <stdio.h>
#include <stdlib.h>

// Where a tensor comes from.
typedef struct source {
    const ig_weight *weight; // NULL for the table of RoPE's divisors
    int64_t first_row;       // of the weight's, as [out, in]; a vector's elements are its rows
    bool is_long;            // that table is the second of LongRoPE
} source;

typedef struct listing {
    ingot_model *model;
    const ig_config *config;
    const ig_gguf_network *network;
    ingot_gguf_type type;
    IG_ARRAY(ig_gguf_tensor) tensors;
    IG_ARRAY(source) sources;
} listing;

static ingot_gguf_type type_for(ingot_gguf_type wanted, const ig_weight *weight, int64_t columns) {
    bool table = weight->role == IG_WEIGHT_TOKENS || weight->role == IG_WEIGHT_BAND;
    if (!table && weight->role != IG_WEIGHT_LINEAR && weight->role != IG_WEIGHT_EXPERTS)
        return INGOT_GGUF_F32;
    if (!table && weight->layer < 0) // llama.cpp's quantizer spares the one such matrix
        return INGOT_GGUF_F32;
    if ((int64_t)ig_weight_count(weight) == columns) // and any single row
        return INGOT_GGUF_F32;
    if (wanted < INGOT_GGUF_Q8_0)
        return wanted;
    if (columns % IG_GGUF_BLOCK != 0)
        return INGOT_GGUF_F16;
    return table ? INGOT_GGUF_Q8_0 : wanted;
}

static bool is_of_experts(const ig_weight *weight) {
    return weight->role == IG_WEIGHT_EXPERTS ||
           (weight->role == IG_WEIGHT_BIAS && weight->desc.shape.rank == 2);
}

// Experts that came in MXFP4 and have no adapter go back to it without loss.
static bool stays_mxfp4(const listing *list, const ig_weight *weight) {
    const ig_network *network = &list->model->network;
    return network->mxfp4 && ig_model_quantizes(list->model, weight) &&
           !ig_adapter_covers(&network->adapter, weight) &&
           weight->desc.shape.dims[1] % IG_GGUF_BLOCK == 0;
}

// Their gates and their ups are a tensor each, and so are the biases of those.
static ingot_status list_experts(listing *list, const ig_weight *weight) {
    const int64_t *dims = weight->desc.shape.dims;
    bool bias = weight->role == IG_WEIGHT_BIAS;
    int64_t parts = weight->module->gguf[1] ? 2 : 1, rows = dims[1 + weight->transposed] / parts;
    int64_t columns = bias ? rows : dims[2 - weight->transposed];
    for (int64_t part = 0; part < parts; part++) {
        ig_gguf_tensor tensor = {"", type_for(list->type, weight, columns),
                                 dims[0] * (bias ? 1 : rows), columns, bias ? 0 : dims[0]};
        if (stays_mxfp4(list, weight))
            tensor.type = IG_GGUF_MXFP4;
        snprintf(tensor.name, sizeof tensor.name, "blk.%lld.%s.%s", (long long)weight->layer,
                 weight->module->gguf[part], bias ? "bias" : "weight");
        IG_TRY(IG_PUSH(&list->tensors, tensor));
        IG_TRY(IG_PUSH(&list->sources,
                       (source){weight, part * (weight->module->interleaved ? 1 : rows)}));
    }
    return INGOT_OK;
}

// ".weight" or ".bias". A weight with neither has its whole name in its module.
static const char *suffix_of(const ig_weight *weight) {
    const char *last = strrchr(weight->name, '.');
    return !strcmp(last, ".weight") || !strcmp(last, ".bias") ? last : "";
}

// A fused matrix may be two tensors in GGUF.
static ingot_status list_weight(listing *list, const ig_weight *weight) {
    const ingot_shape *shape = &weight->desc.shape;
    int64_t parts = weight->module->gguf[1] ? 2 : 1, rows = shape->dims[weight->transposed] / parts;
    int64_t columns =
        shape->rank > 1 ? shape->dims[weight->transposed ? 0 : shape->rank - 1] : rows;
    char layer[32] = "";
    if (weight->layer >= 0)
        snprintf(layer, sizeof layer, "blk.%lld.", (long long)weight->layer);
    for (int64_t part = 0; part < parts; part++) {
        ig_gguf_tensor tensor = {"", type_for(list->type, weight, columns),
                                 shape->rank > 1 ? rows : 0, columns};
        snprintf(tensor.name, sizeof tensor.name, "%s%s%s", layer, weight->module->gguf[part],
                 suffix_of(weight));
        IG_TRY(IG_PUSH(&list->tensors, tensor));
        IG_TRY(IG_PUSH(&list->sources, (source){weight, part * rows}));
    }
    return INGOT_OK;
}

// The first band stands for the whole table.
static ingot_status list_band(listing *list, const ig_weight *band) {
    if (band->layer > 0)
        return INGOT_OK;
    int64_t columns = band->desc.shape.dims[1] * list->config->layer_count;
    ig_gguf_tensor tensor = {"", type_for(list->type, band, columns), band->desc.shape.dims[0],
                             columns};
    snprintf(tensor.name, sizeof tensor.name, "%s.weight", band->module->gguf[0]);
    IG_TRY(IG_PUSH(&list->tensors, tensor));
    return IG_PUSH(&list->sources, (source){band});
}

static ingot_status list_divisors(listing *list, const char *name, bool is_long) {
    ig_gguf_tensor tensor = {"", INGOT_GGUF_F32, .columns = list->config->rope.pairs};
    snprintf(tensor.name, sizeof tensor.name, "%s.weight", name);
    IG_TRY(IG_PUSH(&list->tensors, tensor));
    return IG_PUSH(&list->sources, (source){.is_long = is_long});
}

static ingot_status list_tensors(listing *list) {
    IG_EACH_WEIGHT(weight, &list->model->manifest)
        if (weight->role == IG_WEIGHT_BAND)
            IG_TRY(list_band(list, weight));
        else if (weight->role != IG_WEIGHT_ADAPTER)
            IG_TRY((is_of_experts(weight) ? list_experts : list_weight)(list, weight));
    const ig_rope *rope = &list->config->rope;
    if (rope->long_frequencies) {
        IG_TRY(list_divisors(list, "rope_factors_long", true));
        return list_divisors(list, "rope_factors_short", false);
    }
    return ig_gguf_needs_rope_table(list->config) ? list_divisors(list, "rope_freqs", false)
                                                  : INGOT_OK;
}

// What is done to the rows of a weight of attention.
typedef struct row_changes {
    int64_t paired;      // the size of a head whose rows are reordered for RoPE, or 0
    int64_t scaled_rows; // the first so many take the factor
    float factor;
} row_changes;

static row_changes changes_for(const listing *list, const ig_weight *weight) {
    if (weight->layer < 0)
        return (row_changes){0};
    const ig_attention_form *attention = &list->config->layers[weight->layer].attention;
    const ig_module *module = weight->module;
    bool queries = module == &attention->q || module == &attention->qkv;
    bool paired =
        list->config->family->gguf.neighbour_pairs && (queries || module == &attention->k);
    // A norm would undo a factor that came before it.
    bool scaled = attention->q_norm.name ? module == &attention->q_norm : queries;
    return (row_changes){paired ? attention->head_size : 0,
                         scaled ? attention->heads * attention->head_size : 0,
                         ig_gguf_query_factor(list->config, list->network, attention)};
}

static void arrange(const listing *list, size_t index, const float *stored, float *values) {
    const ig_gguf_tensor *tensor = &list->tensors.items[index];
    const source *from = &list->sources.items[index];
    const ig_weight *weight = from->weight;
    const ig_gguf_form *form = &list->config->family->gguf;
    if (form->convert && weight->layer >= 0 && form->convert(list->config, weight, stored, values))
        return;
    row_changes how = changes_for(list, weight);
    float addend = weight->role == IG_WEIGHT_GAIN && list->config->gain_from_one ? 1 : 0;
    int64_t rows = tensor->rows ? tensor->rows : tensor->columns;
    int64_t columns = tensor->rows ? tensor->columns : 1;
    int64_t row_step = weight->transposed ? 1 : columns;
    int64_t column_step = weight->transposed ? weight->desc.shape.dims[1] : 1;
    for (int64_t row = 0; row < rows; row++) {
        int64_t within = how.paired ? row % how.paired : 0;
        int64_t old = from->first_row + row - within + within / 2 + within % 2 * (how.paired / 2);
        float factor = row < how.scaled_rows ? how.factor : 1;
        for (int64_t column = 0; column < columns; column++)
            values[row * columns + column] =
                (stored[old * row_step + column * column_step] + addend) * factor;
    }
}

static void arrange_experts(const listing *list, size_t index, const float *stored, float *values) {
    const source *from = &list->sources.items[index];
    const ig_weight *weight = from->weight;
    const int64_t *dims = weight->desc.shape.dims;
    int64_t outputs = dims[1 + weight->transposed], step = weight->module->interleaved ? 2 : 1;
    int64_t inputs = weight->role == IG_WEIGHT_BIAS ? 1 : dims[2 - weight->transposed];
    int64_t rows = weight->module->gguf[1] ? outputs / 2 : outputs;
    int64_t row_step = weight->transposed ? 1 : inputs,
            column_step = weight->transposed ? outputs : 1;
    for (int64_t row = 0; row < dims[0] * rows; row++) {
        const float *old = stored + row / rows * outputs * inputs +
                           (from->first_row + row % rows * step) * row_step;
        for (int64_t column = 0; column < inputs; column++)
            *values++ = old[column * column_step];
    }
}

static ingot_status fetch_bands(const listing *list, size_t index, float *table) {
    const ingot_model *model = list->model;
    float *values = ig_allocate(ig_weight_count(list->sources.items[index].weight), sizeof(float));
    ingot_status status = values ? INGOT_OK : INGOT_ERROR_MEMORY;
    IG_EACH_WEIGHT(band, &model->manifest) {
        if (status || band->role != IG_WEIGHT_BAND ||
            (status = ig_model_read_weight(model, band, false, values)) != INGOT_OK)
            continue;
        ig_model_round(model, band, ig_gguf_plain_dtype(list->tensors.items[index].type), values);
        ig_put_band(band, values, model->info.layers, INGOT_F32, table);
    }
    free(values);
    return status;
}

static ingot_status fetch(void *user, size_t index, float *values) {
    const listing *list = user;
    ingot_model *model = list->model;
    const ig_weight *weight = list->sources.items[index].weight;
    ig_rope rope = list->config->rope;
    if (list->sources.items[index].is_long)
        rope.frequencies = rope.long_frequencies;
    for (int64_t pair = 0; !weight && pair < rope.pairs; pair++)
        values[pair] = ig_rope_divisor(&rope, pair);
    if (!weight)
        return INGOT_OK;
    if (weight->role == IG_WEIGHT_BAND)
        return fetch_bands(list, index, values);
    // The tables, which are the largest, stay as they are.
    bool in_place = weight->role == IG_WEIGHT_TOKENS;
    float *stored = in_place ? values : ig_allocate(ig_weight_count(weight), sizeof(float));
    if (!stored)
        return INGOT_ERROR_MEMORY;
    ingot_status status = ig_model_read_weight(model, weight, model->info.lora_rank, stored);
    if (!status)
        status =
            ig_adapter_merge(&model->network.adapter, list->config, model->params, weight, stored);
    // Before the rows move, so that the file holds the same numbers as a saved folder would.
    ig_model_round(model, weight, ig_gguf_plain_dtype(list->tensors.items[index].type), stored);
    if (!in_place) {
        (is_of_experts(weight) ? arrange_experts : arrange)(list, index, stored, values);
        free(stored);
    }
    return status;
}

ingot_status ig_gguf_write_model(ingot_model *model, const ig_gguf_network *network,
                                 ingot_gguf_type type, const char *path) {
    listing list = {model, &model->network.config, network, type};
    ingot_status status = list_tensors(&list);
    double error = 0;
    if (!status)
        status = ig_gguf_write(path, network->keys, list.tensors.items, list.tensors.count, fetch,
                               &list, &error);
    if (!status && error > 0)
        ig_log(INGOT_LOG_INFO, "quantizing changed the weights by %.2g%% (root mean square)%s",
               100 * error,
               type == INGOT_GGUF_Q4_0 ? ", which can undo a light fine-tune; q8_0 keeps more"
                                       : "");
    free(list.tensors.items);
    free(list.sources.items);
    return status;
}
