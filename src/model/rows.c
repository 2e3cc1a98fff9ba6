// The rows of the embedding and the head for tokens that the base never learned: added tokens, and
// those that were reserved for later use, as a base model's end-of-turn token often is.
//
// An adapter alone cannot teach a model to write such a token. Rows that were never a target all
// get the same gradient, so they end up alike, and no hidden state can favour one over the others.
#include "model/model.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "store/replicas.h"
#include "text/tokenizer/tokenizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Untrained rows of SmolLM2 and Granite 4 have a cosine above 0.9995 with each other. After
// instruction tuning, the rows that it used have at most 0.993.
#define TWIN_COSINE 0.998
// Llama 3's untrained rows are all but zero instead. This is a share of a usual row's length.
#define NEGLIGIBLE_LENGTH 0.01

enum { USUAL_ROWS = 256, MOST_SPARE_ROWS = 256 };

static ig_table_kind table_count(const ig_config *config) {
    return config->tied ? IG_HEAD : IG_TABLE_COUNT;
}

// A table that the adapter trains whole needs no list.
static ingot_status train_row(ig_network *network, int32_t id) {
    ig_adapter *adapter = &network->adapter;
    for (ig_table_kind table = 0; adapter->rank && table < table_count(&network->config); table++)
        if (!ig_adapter_trains(adapter, ig_table_name(&network->config, table, ".weight").text))
            IG_TRY(ig_ids_include(&adapter->rows[table], id));
    return INGOT_OK;
}

ingot_status ig_model_add_tokens(ingot_model *model) {
    if (!model->tokenizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "adding tokens needs a tokenizer; give `tokenizer`");
    const ingot_tokenizer_info *tokens = ingot_tokenizer_get_info(model->tokenizer);
    ig_config *config = &model->network.config;
    for (size_t i = 0; i < tokens->added_count; i++) {
        config->vocabulary = IG_MAX(config->vocabulary, tokens->added_ids[i] + 1);
        IG_TRY(train_row(&model->network, tokens->added_ids[i]));
    }
    return INGOT_OK;
}

static void read_row(const ig_stored_tensor *table, int64_t id, float *row) {
    size_t width = (size_t)table->shape.dims[1];
    const char *start =
        (const char *)table->data + (size_t)id * width * ingot_dtype_size(table->dtype);
    ig_convert(row, INGOT_F32, start, table->dtype, width);
}

static double dot(const float *a, const float *b, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

// `reserved` are the rows that may never have been trained, and `row` has room for two.
static bool is_unlearned(const ig_stored_tensor *table, const ig_ids *reserved, int32_t id,
                         float *row) {
    size_t width = (size_t)table->shape.dims[1];
    float *other = row + width;
    read_row(table, id, row);
    double length = sqrt(dot(row, row, width)), usual = 0;
    for (int64_t i = 0; i < USUAL_ROWS; i++) {
        read_row(table, i * table->shape.dims[0] / USUAL_ROWS, other);
        usual += sqrt(dot(other, other, width)) / USUAL_ROWS;
    }
    bool unlearned = length < NEGLIGIBLE_LENGTH * usual;
    for (size_t i = 0; !unlearned && i < reserved->count; i++) {
        read_row(table, reserved->items[i], other);
        unlearned = reserved->items[i] != id &&
                    dot(row, other, width) > TWIN_COSINE * length * sqrt(dot(other, other, width));
    }
    return unlearned;
}

// The tokenizer's added tokens, then some of the rows that pad the table beyond its ids.
static ingot_status list_reserved(const ingot_model *model, ig_ids *reserved) {
    IG_EACH_MEMBER(member, model->tokenizer->added_ids)
        if (json_integer_value(member.value) < model->base_vocabulary)
            IG_TRY(IG_PUSH(reserved, (int32_t)json_integer_value(member.value)));
    int64_t first = model->tokenizer->info.vocabulary;
    for (int64_t row = first; row < IG_MIN(model->base_vocabulary, first + MOST_SPARE_ROWS); row++)
        IG_TRY(IG_PUSH(reserved, (int32_t)row));
    return INGOT_OK;
}

static ingot_status train_if_unlearned(ingot_model *model, const ig_ids *reserved, int32_t id,
                                       float *row) {
    ig_network *network = &model->network;
    for (ig_table_kind table = 0; table < table_count(&network->config); table++) {
        ig_text name = ig_table_name(&network->config, table, ".weight");
        const ig_stored_tensor *stored;
        IG_TRY(ig_model_get_tensor(model, ig_manifest_find(&model->manifest, name.text), &stored));
        if (!ig_adapter_tensor(&network->adapter, name.text) &&
            is_unlearned(stored, reserved, id, row))
            return train_row(network, id);
    }
    return INGOT_OK;
}

ingot_status ig_model_train_unlearned(ingot_model *model, const bool *used) {
    const ig_ids *rows = model->network.adapter.rows;
    size_t before = rows[IG_EMBEDDING].count + rows[IG_HEAD].count;
    // A parameter cannot grow once it is on the device.
    if (!model->info.lora_rank || !model->weights || !model->tokenizer || (model->loaded && before))
        return INGOT_OK;
    ig_ids reserved = {0};
    float *row = ig_allocate((size_t)model->info.width, 2 * sizeof *row);
    ingot_status status = row ? list_reserved(model, &reserved) : INGOT_ERROR_MEMORY;
    for (size_t i = 0; !status && i < reserved.count; i++)
        if (reserved.items[i] < model->info.vocabulary && used[reserved.items[i]])
            status = train_if_unlearned(model, &reserved, reserved.items[i], row);
    free(reserved.items);
    free(row);
    if (status || rows[IG_EMBEDDING].count + rows[IG_HEAD].count == before)
        return status;
    IG_TRY(ig_model_describe(model));
    if (!model->loaded)
        return INGOT_OK;
    IG_TRY(ig_network_declare(&model->network, model->params, NULL));
    return ig_model_start_rows(model);
}

// New rows start as the mean of the others, as in transformers, which leaves the model's
// predictions nearly as they were.
ingot_status ig_model_write_grown(ingot_model *model, const ig_weight *weight,
                                  const ig_stored_tensor *stored) {
    size_t width = (size_t)stored->shape.dims[1], rows = (size_t)model->info.vocabulary;
    size_t known = (size_t)stored->shape.dims[0];
    float *values = ig_allocate(rows * width, sizeof *values);
    if (!values)
        return INGOT_ERROR_MEMORY;
    ig_convert(values, INGOT_F32, stored->data, stored->dtype, known * width);
    float *mean = values + known * width;
    for (size_t row = 0; row < known; row++)
        for (size_t i = 0; i < width; i++)
            mean[i] += values[row * width + i] / (float)known;
    for (size_t row = known + 1; row < rows; row++)
        memcpy(values + row * width, mean, width * sizeof *mean);
    ingot_status status = ingot_params_write(model->params, weight->name, INGOT_SLOT_VALUE,
                                             INGOT_F32, values, rows * width);
    free(values);
    return status;
}

// Rows that the adapter's file lacks start as the table has them.
static ingot_status start_rows(ingot_model *model, ig_table_kind table, float *values) {
    const ig_config *config = &model->network.config;
    const ig_ids *rows = &model->network.adapter.rows[table];
    ig_text name = ig_table_name(config, table, IG_ADAPTER_ROWS);
    const ig_stored_tensor *stored = ig_adapter_tensor(&model->network.adapter, name.text);
    size_t width = (size_t)config->width, known = stored ? (size_t)stored->shape.dims[0] : 0;
    if (stored)
        ig_convert(values, INGOT_F32, stored->data, stored->dtype, known * width);
    ingot_status status = INGOT_OK;
    if (known < rows->count) {
        float *whole;
        status =
            ig_read_parameter(model->params, ig_table_name(config, table, ".weight").text, &whole);
        for (size_t i = known; !status && i < rows->count; i++)
            memcpy(values + i * width, whole + (size_t)rows->items[i] * width,
                   width * sizeof *whole);
        free(whole);
    }
    return status ? status
                  : ingot_params_write(model->params, name.text, INGOT_SLOT_VALUE, INGOT_F32,
                                       values, rows->count * width);
}

ingot_status ig_model_start_rows(ingot_model *model) {
    // Reading a sharded table is collective, so the trainer calls again once all ranks have loaded.
    if (ig_scatters(model->params) && !model->loaded)
        return INGOT_OK;
    for (ig_table_kind table = 0; table < IG_TABLE_COUNT; table++) {
        size_t count = model->network.adapter.rows[table].count;
        if (!count)
            continue;
        float *values = ig_allocate(count * (size_t)model->info.width, sizeof *values);
        ingot_status status = values ? start_rows(model, table, values) : INGOT_ERROR_MEMORY;
        free(values);
        IG_TRY(status);
    }
    return INGOT_OK;
}
