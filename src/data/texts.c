#include "data/texts.h"

#include "base/random.h"
#include "ingot/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NEGATIVES = 30 };

// Appends the sequence of `first`, or of a pair, to the reader's. `*cut` is set if it was too long.
static ingot_status add_sequence(ig_form_reader *reader, ig_slice first, ig_slice second,
                                 bool *cut) {
    ig_encoder *encoder = &reader->builder.encoder;
    ig_framed framed;
    IG_TRY(ig_need_tokenizer(encoder->tokenizer));
    IG_TRY(ig_encode_framed(encoder, first, second, (size_t)reader->builder.desc->max_length,
                            &framed));
    const ig_ids *ids = &encoder->out.ids;
    for (size_t i = 0; i < ids->count; i++) {
        IG_TRY(IG_PUSH(&reader->ids, ids->items[i]));
        IG_TRY(IG_PUSH(&reader->labels, i < framed.first ? INGOT_IGNORE_LABEL : ids->items[i]));
    }
    *cut |= framed.cut;
    IG_TRY(IG_PUSH(&reader->sequences, (ig_labelled_ids){.count = ids->count}));
    ig_encoder_clear(encoder);
    return INGOT_OK;
}

static ingot_status read_text(const ig_form_reader *reader, const json_t *value, const char *key,
                              bool prefixed, ig_string *out) {
    const char *prefix = prefixed ? reader->builder.desc->text_prefix : NULL;
    if (json_is_array(value) || json_is_object(value))
        return ig_fail(INGOT_ERROR_FORMAT, "'%s' must be one text; give each a record of its own",
                       key);
    ig_string_clear(out);
    IG_TRY(ig_string_append(out, ig_slice_of(prefix ? prefix : "")));
    return ig_append_field_text(out, value, key);
}

static void start_example(ig_form_reader *reader) {
    reader->ids.count = reader->labels.count = reader->sequences.count = 0;
}

static ingot_status finish_example(ig_form_reader *reader, const ig_fields *record, bool cut,
                                   ig_slice note) {
    IG_TRY(ig_check_unused(&reader->keys, record, IG_IN_OWN_FORM));
    for (size_t i = 0, start = 0; i < reader->sequences.count; i++) {
        ig_labelled_ids *sequence = &reader->sequences.items[i];
        if (sequence->count == 0 && reader->builder.desc->purpose == INGOT_FOR_GENERATION)
            return ig_fail(INGOT_ERROR_FORMAT,
                           "the text is empty; fill it in, or remove the record");
        if (sequence->count > 0)
            *sequence = (ig_labelled_ids){reader->ids.items + start, reader->labels.items + start,
                                          sequence->count};
        start += sequence->count;
    }
    return ig_examples_add(
        reader->builder.examples, reader->builder.desc,
        (ig_new_example){reader->sequences.items, reader->sequences.count, cut, .note = note.data,
                         .note_bytes = note.length, .kind = IG_EXAMPLE_UNLABELLED,
                         .file = reader->builder.file, .line = reader->builder.line});
}

// Classification

// A table that went through pandas may write the class 1 as 1.0.
static ig_slice without_zero_fraction(ig_slice label) {
    size_t digits = label.length > 0 && label.data[0] == '-';
    while (digits < label.length && ig_is_digit(label.data[digits]))
        digits++;
    bool whole = digits > 0 && ig_slice_is(ig_slice_from(label, digits), ".0");
    return whole ? ig_slice_part(label, 0, digits) : label;
}

static ingot_status read_label(const json_t *value, const char *key, ig_string *room,
                               ig_slice *label) {
    if (json_is_array(value) || json_is_object(value))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "'%s' must be one name or number; a text cannot have several classes", key);
    if (json_is_real(value) && json_real_value(value) != floor(json_real_value(value)))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "'%s' is %g, and regression is not supported; give classes as names or as "
                       "whole numbers",
                       key, json_real_value(value));
    ig_string_clear(room);
    IG_TRY(json_is_boolean(value)
               ? ig_string_append(room, ig_slice_of(json_is_true(value) ? "true" : "false"))
               : ig_append_field_text(room, value, key));
    *label = without_zero_fraction(ig_slice_trim(ig_string_slice(room)));
    if (label->length >= INGOT_LABEL_SIZE || ig_slice_count(*label, '\0') > 0)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "'%s' is no name of a class, which has under %d bytes and no NUL", key,
                       INGOT_LABEL_SIZE);
    return INGOT_OK;
}

// GLUE's and SNLI's names for a pair stand beside that of transformers.
static const char *second_key(const char *first) {
    return ig_slice_is(ig_slice_of(first), "sentence1") ? "sentence2"
           : ig_slice_is(ig_slice_of(first), "premise") ? "hypothesis"
                                                        : "text_pair";
}

// `*label` is left empty, and the record counted as dropped, if it needs one and has none.
static ingot_status take_label(ig_form_reader *reader, const ig_fields *record, const char *key,
                               ig_slice *label) {
    *label = (ig_slice){0};
    if (key)
        IG_TRY(read_label(ig_field(record->object, key), key, &reader->content, label));
    if (key && label->length == 0) {
        reader->blank = key;
        reader->builder.examples->summary.dropped++;
    }
    return INGOT_OK;
}

// Reads a list that goes with the ids, if the record has it, into the reader's `marks`.
static ingot_status take_marks(ig_form_reader *reader, ig_fields *record, const char *key) {
    const json_t *list = ig_take(record, key);
    reader->marks.count = 0;
    if (ig_is_blank(list))
        return INGOT_OK;
    IG_TRY(ig_read_numbers(list, key, &reader->marks));
    if (reader->marks.count != reader->ids.count)
        return ig_fail(INGOT_ERROR_FORMAT, "'%s' must be as long as 'input_ids'", key);
    return INGOT_OK;
}

// What a tokenizer of transformers gives. Its padding is left out.
static ingot_status build_tokenized(ig_form_reader *reader, ig_fields *record,
                                    const char *const *keys) {
    ig_slice label;
    IG_TRY(take_label(reader, record, keys[1], &label));
    if (reader->blank)
        return INGOT_OK;
    start_example(reader);
    ig_ids *ids = &reader->ids, *marks = &reader->marks;
    IG_TRY(ig_read_numbers(ig_field(record->object, keys[0]), keys[0], ids));
    IG_TRY(take_marks(reader, record, "token_type_ids"));
    for (size_t i = 0; i < ids->count; i++)
        IG_TRY(IG_PUSH(&reader->labels,
                       marks->count && marks->items[i] ? ids->items[i] : INGOT_IGNORE_LABEL));
    IG_TRY(take_marks(reader, record, "attention_mask"));
    size_t kept = 0;
    for (size_t i = 0; i < ids->count; i++) {
        ids->items[kept] = ids->items[i];
        reader->labels.items[kept] = reader->labels.items[i];
        kept += !marks->count || marks->items[i];
    }
    IG_TRY(IG_PUSH(&reader->sequences, (ig_labelled_ids){.count = kept}));
    return finish_example(reader, record, false, label);
}

static ingot_status build_classified(ig_form_reader *reader, ig_fields *record,
                                     const char *const *keys) {
    ig_slice label;
    IG_TRY(take_label(reader, record, keys[1], &label));
    if (reader->blank)
        return INGOT_OK;
    const json_t *second = ig_take(record, second_key(keys[0]));
    IG_TRY(read_text(reader, ig_field(record->object, keys[0]), keys[0], true, &reader->prompt));
    IG_TRY(read_text(reader, second, second_key(keys[0]), false, &reader->answer));
    bool cut = false;
    start_example(reader);
    IG_TRY(add_sequence(reader, ig_string_slice(&reader->prompt),
                        ig_is_blank(second) ? (ig_slice){0} : ig_string_slice(&reader->answer),
                        &cut));
    return finish_example(reader, record, cut, label);
}

const ig_data_form ig_labelled_text_forms[] = {
    {build_classified, IG_IN_OWN_FORM, {"text", "label"}},
    {build_classified, IG_IN_OWN_FORM, {"sentence", "label"}},
    {build_classified, IG_IN_OWN_FORM, {"sentence1", "label"}},
    {build_classified, IG_IN_OWN_FORM, {"premise", "label"}},
    {build_tokenized, IG_IN_OWN_FORM, {"input_ids", "label"}},
    {0},
};

const ig_data_form ig_text_or_pair_forms[] = {
    {build_classified, IG_IN_OWN_FORM, {"text"}},
    {build_classified, IG_IN_OWN_FORM, {"sentence"}},
    {build_classified, IG_IN_OWN_FORM, {"sentence1"}},
    {build_classified, IG_IN_OWN_FORM, {"premise"}},
    {build_tokenized, IG_IN_OWN_FORM, {"input_ids"}},
    {0},
};

ingot_status ingot_dataset_read_label(const ingot_dataset *dataset, size_t index, char *label,
                                      size_t size) {
    IG_TRY(ingot_dataset_count_sequences(dataset, index, NULL));
    ig_example example;
    IG_TRY(ig_examples_at(ig_dataset_examples(dataset), index, &example));
    if (ingot_dataset_get_info(dataset)->objective != INGOT_OBJECTIVE_CLASSIFY || !label ||
        example.note_bytes >= size)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "reading a label needs a data set for classification, and room for it");
    label[example.note_bytes] = '\0';
    return ig_examples_read_note(ig_dataset_examples(dataset), &example, label);
}

// Embedding

static ingot_status add_text(ig_form_reader *reader, const json_t *value, const char *key,
                             bool *cut) {
    IG_TRY(read_text(reader, value, key, true, &reader->prompt));
    return add_sequence(reader, ig_string_slice(&reader->prompt), (ig_slice){0}, cut);
}

// `value` is a text or a list of them, of which any may be blank.
static ingot_status add_negatives(ig_form_reader *reader, const json_t *value, const char *key,
                                  bool *cut) {
    bool listed = json_is_array(value);
    for (size_t i = 0; i < (listed ? json_array_size(value) : 1); i++) {
        const json_t *text = listed ? json_array_get(value, i) : value;
        if (ig_is_blank(text))
            continue;
        if (reader->sequences.count == 2 + MOST_NEGATIVES)
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "a record may have at most %d negatives",
                           MOST_NEGATIVES);
        IG_TRY(add_text(reader, text, key, cut));
    }
    return INGOT_OK;
}

static ingot_status build_matching(ig_form_reader *reader, ig_fields *record,
                                   const char *const *keys) {
    bool cut = false;
    start_example(reader);
    for (int i = 0; i < 2; i++) {
        const json_t *value = ig_field(record->object, keys[i]);
        if (json_is_string(value) && ig_slice_trim(ig_json_slice(value)).length == 0) {
            reader->blank = keys[i];
            reader->builder.examples->summary.dropped++;
            return INGOT_OK;
        }
        IG_TRY(add_text(reader, value, keys[i], &cut));
    }
    IG_EACH_MEMBER(member, record->object) // "negative", "negatives", "negative_1" and so on
        if (ig_same_name(ig_slice_part(ig_slice_of(member.key), 0, strcspn(member.key, "s_")),
                         ig_slice_of("negative")) &&
            strspn(member.key + 8, "s_0123456789") == strlen(member.key + 8))
            IG_TRY(add_negatives(reader, ig_take(record, member.key), member.key, &cut));
    return finish_example(reader, record, cut, (ig_slice){0});
}

static ingot_status build_lone(ig_form_reader *reader, ig_fields *record, const char *const *keys) {
    bool cut = false;
    start_example(reader);
    IG_TRY(add_text(reader, ig_field(record->object, keys[0]), keys[0], &cut));
    return finish_example(reader, record, cut, (ig_slice){0});
}

const ig_data_form ig_matching_text_forms[] = {
    {build_matching, IG_IN_OWN_FORM, {"anchor", "positive"}},
    {build_matching, IG_IN_OWN_FORM, {"query", "positive"}},
    {0},
};

const ig_data_form ig_lone_text_forms[] = {
    {build_lone, IG_IN_OWN_FORM, {"text"}},
    {build_lone, IG_IN_OWN_FORM, {"sentence"}},
    {0},
};

ingot_status ig_dataset_hash_sequence(const ingot_dataset *dataset, size_t index, size_t sequence,
                                      uint64_t *hash) {
    size_t length;
    IG_TRY(ingot_dataset_read_sequence(dataset, index, sequence, NULL, NULL, &length));
    int32_t *ids = ig_allocate(length, sizeof *ids);
    if (!ids)
        return INGOT_ERROR_MEMORY;
    ingot_status status = ingot_dataset_read_sequence(dataset, index, sequence, ids, NULL, NULL);
    *hash = ig_hash(0, ids, length * sizeof *ids);
    free(ids);
    return status;
}
