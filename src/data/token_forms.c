// The forms that say token by token what is trained on: ids with labels or masks, and segments.
#include "data/forms.h"

#include <string.h>

ingot_status ig_read_numbers(const json_t *value, const char *key, ig_ids *numbers) {
    json_t *list;
    IG_TRY(ig_read_list(value, key, &list));
    numbers->count = 0;
    ingot_status status = IG_RESERVE(numbers, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list) && !status; i++) {
        const json_t *item = json_array_get(list, i);
        double number = json_is_true(item) ? 1 : json_number_value(item);
        bool flag = json_is_boolean(item) && strstr(key, "mask");
        if ((flag || json_is_number(item)) && number >= INT32_MIN && number <= INT32_MAX &&
            number == (int32_t)number)
            numbers->items[numbers->count++] = (int32_t)number;
        else
            status = ig_fail(INGOT_ERROR_FORMAT,
                             "item %zu of '%s' is not a whole number; give one flat list of them a "
                             "record",
                             i + 1, key);
    }
    json_decref(list);
    return status;
}

// Reads a list that lines up with the ids. It is left empty if the record has none.
static ingot_status read_beside(const ig_form_reader *reader, ig_fields *record, const char *key,
                                ig_ids *list) {
    const json_t *value = ig_take(record, key);
    list->count = 0;
    if (!value || json_is_null(value))
        return INGOT_OK;
    IG_TRY(ig_read_numbers(value, key, list));
    if (list->count == reader->ids.count)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT, "'%s' has %zu items and 'input_ids' %zu; they must line up",
                   key, list->count, reader->ids.count);
}

// An id is trained on only if its label and every mask say so.
static ingot_status read_labels(ig_form_reader *reader, ig_fields *record) {
    static const char *const MASKS[] = {"completion_mask", "assistant_masks", "assistant_mask",
                                        "loss_mask"};
    ig_ids *labels = &reader->labels, *mask = &reader->marks;
    IG_TRY(read_beside(reader, record, "labels", labels));
    for (size_t i = labels->count; i < reader->ids.count; i++)
        IG_TRY(IG_PUSH(labels, reader->ids.items[i]));
    for (size_t m = 0; m < IG_COUNT(MASKS); m++) {
        IG_TRY(read_beside(reader, record, MASKS[m], mask));
        for (size_t i = 0; i < mask->count; i++) {
            if (mask->items[i] != 0 && mask->items[i] != 1)
                return ig_fail(INGOT_ERROR_FORMAT, "item %zu of '%s' must be 0 or 1, not %d", i + 1,
                               MASKS[m], mask->items[i]);
            labels->items[i] = mask->items[i] ? labels->items[i] : INGOT_IGNORE_LABEL;
        }
    }
    return INGOT_OK;
}

// A packed record holds several sequences, which must not attend to each other. This leaves a 0 in
// `starts` wherever one begins, as position_ids has, or leaves it empty.
static ingot_status read_starts(ig_form_reader *reader, ig_fields *record) {
    ig_ids *starts = &reader->starts, *lengths = &reader->marks;
    IG_TRY(read_beside(reader, record, "position_ids", starts));
    const json_t *given = ig_take(record, "seq_lengths");
    if (ig_is_blank(given))
        return INGOT_OK;
    IG_TRY(ig_read_numbers(given, "seq_lengths", lengths));
    starts->count = 0;
    for (size_t i = 0; i < lengths->count; i++)
        for (int32_t at = 0; at < lengths->items[i] && starts->count <= reader->ids.count; at++)
            IG_TRY(IG_PUSH(starts, at));
    if (starts->count == reader->ids.count)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT, "'seq_lengths' must add up to the %zu 'input_ids'",
                   reader->ids.count);
}

// Padding, which the attention mask hides, is left out. Some packers number sequences in that mask.
static ingot_status add_sequences(ig_form_reader *reader, const ig_ids *mask) {
    int32_t *ids = reader->ids.items, *labels = reader->labels.items, last_number = 0;
    reader->sequences.count = 0;
    for (size_t i = 0, kept = 0; i < reader->ids.count; i++) {
        int32_t number = mask->count ? mask->items[i] : 1;
        if (number == 0)
            continue;
        if (number != last_number || (reader->starts.count && reader->starts.items[i] == 0))
            IG_TRY(IG_PUSH(&reader->sequences, (ig_labelled_ids){ids + kept, labels + kept}));
        reader->sequences.items[reader->sequences.count - 1].count++;
        last_number = number;
        labels[kept] = labels[i];
        ids[kept++] = ids[i];
    }
    return ig_build_labelled(&reader->builder, reader->sequences.items, reader->sequences.count);
}

ingot_status ig_build_ids(ig_form_reader *reader, ig_fields *record, const char *const *keys) {
    IG_TRY(ig_read_numbers(ig_field(record->object, keys[0]), keys[0], &reader->ids));
    IG_TRY(read_labels(reader, record));
    IG_TRY(read_starts(reader, record));
    IG_TRY(read_beside(reader, record, "attention_mask", &reader->marks));
    IG_TRY(ig_check_unused(&reader->keys, record, IG_IN_IDS));
    return add_sequences(reader, &reader->marks);
}

static ingot_status append_segment(ig_form_reader *reader, json_t *segment) {
    ig_fields fields = ig_open_fields(&reader->keys, segment);
    const json_t *text = ig_take(&fields, "text"), *label = ig_take(&fields, "label");
    if (!json_is_string(text) || !json_is_boolean(label))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "it needs a 'text', and a 'label' that is true or false");
    IG_TRY(ig_check_unused(&reader->keys, &fields, IG_IN_TEXT));
    const ig_ids *ids = &reader->builder.encoder.out.ids;
    IG_TRY(ig_encode(&reader->builder.encoder, ig_json_slice(text), IG_ENCODE_BARE));
    for (size_t i = reader->labels.count; i < ids->count; i++)
        IG_TRY(IG_PUSH(&reader->labels, json_is_true(label) ? ids->items[i] : INGOT_IGNORE_LABEL));
    return INGOT_OK;
}

// axolotl's template-free form: each text is tokenized by itself, and no token is added.
ingot_status ig_build_segments(ig_form_reader *reader, ig_fields *record, const char *const *keys) {
    ig_builder *builder = &reader->builder;
    IG_TRY(ig_check_unused(&reader->keys, record, IG_IN_EXCHANGE));
    IG_TRY(ig_need_tokenizer(builder->encoder.tokenizer));
    json_t *list;
    IG_TRY(ig_read_list(ig_field(record->object, keys[0]), keys[0], &list));
    ig_encoder_clear(&builder->encoder);
    reader->labels.count = 0;
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < json_array_size(list) && !status; i++) {
        status = append_segment(reader, json_array_get(list, i));
        if (status)
            status = ig_fail_in(status, "item %zu of '%s'", i + 1, keys[0]);
    }
    json_decref(list);
    IG_TRY(status);
    ig_labelled_ids all = {builder->encoder.out.ids.items, reader->labels.items,
                           reader->labels.count};
    return ig_build_labelled(builder, &all, 1);
}
