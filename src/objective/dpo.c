// Direct preference optimization (Rafailov et al., 2023). An example is two sequences: a prompt
// with its chosen answer, and the same prompt with its rejected one.
#include "objective/objective.h"

#include <stdlib.h>
#include <string.h>

enum { CHOSEN, REJECTED, SIDES };

#define USUAL_BETA 0.1

// Records

// One answer, as supervised fine-tuning would train on it. Empty when zeroed.
typedef struct side {
    ig_examples built;
    ig_example example;
    ig_ids ids, labels;
} side;

static void free_sides(side *sides) {
    for (side *own = sides; own < sides + SIDES; own++) {
        ig_examples_free(&own->built);
        free(own->ids.items);
        free(own->labels.items);
    }
}

// Where a template rewrites a chat's history, the last sequence is the one with the answer.
static ingot_status read_side(side *own, const json_t *answer, const char *key) {
    ig_sequence last;
    IG_TRY(ig_examples_at(&own->built, 0, &own->example));
    if (own->example.sequences > 1 && json_array_size(answer) > 1)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "'%s' is several turns, and the chat template rewrites the earlier ones; "
                       "give a pair for each turn",
                       key);
    IG_TRY(ig_examples_sequence(&own->built, &own->example, own->example.sequences - 1, &last));
    IG_TRY(IG_RESERVE(&own->ids, last.length));
    IG_TRY(IG_RESERVE(&own->labels, last.length));
    own->ids.count = own->labels.count = last.length;
    return ig_examples_read(&own->built, &last, own->ids.items, own->labels.items);
}

// The note of the chosen side holds the prompt, for a `metric`.
static ingot_status add_pair(ig_form_reader *reader, const side *sides) {
    const side *chosen = &sides[CHOSEN];
    ig_labelled_ids sequences[SIDES];
    for (int i = 0; i < SIDES; i++)
        sequences[i] =
            (ig_labelled_ids){sides[i].ids.items, sides[i].labels.items, sides[i].ids.count};
    ig_new_example pair = {sequences,
                           SIDES,
                           chosen->example.cut || sides[REJECTED].example.cut,
                           chosen->example.chat,
                           .note_bytes = (size_t)chosen->example.note_bytes,
                           .kind = IG_EXAMPLE_WHOLE};
    void *note = ig_allocate(pair.note_bytes, 1);
    ingot_status status =
        note ? ig_examples_read_note(&chosen->built, &chosen->example, note) : INGOT_ERROR_MEMORY;
    pair.note = note;
    reader->builder.examples->summary.pairs += chosen->built.summary.pairs;
    if (!status)
        status = ig_examples_add(reader->builder.examples, reader->builder.desc, pair);
    free(note);
    return status;
}

// The tokens that two whole texts start with are their prompt.
static void mask_common_start(side *sides) {
    const ig_ids *a = &sides[CHOSEN].ids, *b = &sides[REJECTED].ids;
    for (size_t i = 0; i + 1 < IG_MIN(a->count, b->count) && a->items[i] == b->items[i]; i++)
        sides[CHOSEN].labels.items[i] = sides[REJECTED].labels.items[i] = INGOT_IGNORE_LABEL;
}

// Builds each side from a record that has the other's key removed. `desc` names the prompt's key,
// unless the answers are whole texts.
static ingot_status build_sides(ig_form_reader *reader, const json_t *record,
                                const char *const *keys, ingot_dataset_desc desc, side *sides) {
    for (int i = 0; i < SIDES; i++) {
        *(desc.prompt_field ? &desc.completion_field : &desc.text_field) = keys[i];
        json_t *copy = json_deep_copy(record);
        if (!copy)
            return ig_fail_memory();
        ig_keys other = {keys[1 - i]};
        (void)ig_open_fields(&other, copy);
        ingot_status status = ig_build_aside(reader, &desc, copy, &sides[i].built);
        json_decref(copy);
        if (status || sides[i].built.summary.examples == 0)
            return status;
        IG_TRY(read_side(&sides[i], ig_field(record, keys[i]), keys[i]));
    }
    if (!desc.prompt_field)
        mask_common_start(sides);
    return add_pair(reader, sides);
}

static bool starts_with_answer(const json_t *messages) {
    const json_t *first = json_array_get(messages, 0);
    const json_t *role =
        ig_field(first, "role") ? ig_field(first, "role") : ig_field(first, "from");
    const char *known = ig_chat_role(ig_json_slice(role));
    return !first || (known && !strcmp(known, "assistant"));
}

// Where both are whole chats, the messages that they start with become the prompt.
static ingot_status split_chats(json_t *record, const char *const *keys, json_t *const *chats) {
    json_t *prompt = json_array();
    if (json_object_set_new(record, "prompt", prompt))
        return ig_fail_memory();
    while (json_array_size(chats[CHOSEN]) > 1 && json_array_size(chats[REJECTED]) > 1 &&
           json_equal(json_array_get(chats[CHOSEN], 0), json_array_get(chats[REJECTED], 0))) {
        if (json_array_append(prompt, json_array_get(chats[CHOSEN], 0)))
            return ig_fail_memory();
        json_array_remove(chats[CHOSEN], 0);
        json_array_remove(chats[REJECTED], 0);
    }
    if (json_array_size(prompt) == 0 || !starts_with_answer(chats[CHOSEN]) ||
        !starts_with_answer(chats[REJECTED]))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "'chosen' and 'rejected' must be the same chat up to an answer of the "
                       "assistant's, and differ only from there on");
    for (int i = 0; i < SIDES; i++) {
        ig_keys spelling = {keys[i]};
        (void)ig_open_fields(&spelling, record);
        if (json_object_set(record, keys[i], chats[i]))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

// Sets the desc's `prompt_field`, or leaves it NULL if the answers are texts that hold their
// prompt.
static ingot_status find_prompt(const ig_form_reader *reader, json_t *record,
                                const char *const *keys, ingot_dataset_desc *desc) {
    json_t *chats[SIDES] = {0};
    ingot_status status = INGOT_OK;
    for (int i = 0; !status && i < SIDES; i++)
        if (ig_has_messages(reader, ig_field(record, keys[i])))
            status = ig_read_json(ig_field(record, keys[i]), keys[i], &chats[i]);
    bool whole = !status && !starts_with_answer(chats[CHOSEN]);
    if (whole)
        status = split_chats(record, keys, chats);
    json_decref(chats[CHOSEN]);
    json_decref(chats[REJECTED]);
    if (whole)
        desc->prompt_field = "prompt";
    if (status || desc->prompt_field)
        return status;
    const char *key;
    if (ig_take_first(&(ig_fields){record},
                      IG_NAMES("prompt", "messages", "conversations", "question", "instruction",
                               "query", "input"),
                      &key))
        desc->prompt_field = key;
    // As in supervised data, a question or an instruction makes a chat.
    const ingot_tokenizer *tokenizer = reader->builder.encoder.tokenizer;
    desc->chat |= desc->prompt_field && strcmp(desc->prompt_field, "prompt") != 0 && tokenizer &&
                  tokenizer->info.chat_template;
    if (!desc->prompt_field && ig_has_messages(reader, ig_field(record, keys[CHOSEN])))
        return ig_fail(INGOT_ERROR_FORMAT, "the answers have no 'prompt' before them");
    return INGOT_OK;
}

static ingot_status build_pair(ig_form_reader *reader, ig_fields *record, const char *const *keys) {
    ingot_dataset_desc desc = *reader->builder.desc;
    side sides[SIDES] = {0};
    reader->keys.pairs = true;
    IG_TRY(find_prompt(reader, record->object, keys, &desc));
    ingot_status status = build_sides(reader, record->object, keys, desc, sides);
    free_sides(sides);
    return status;
}

static ingot_status join_ids(ig_form_reader *reader, const ig_fields *record, const char *key,
                             side *own) {
    const ig_ids *prompt = &reader->ids, *answer = &reader->labels;
    IG_TRY(ig_read_numbers(ig_field(record->object, key), key, &reader->labels));
    for (size_t i = 0; i < prompt->count + answer->count; i++) {
        int32_t id = i < prompt->count ? prompt->items[i] : answer->items[i - prompt->count];
        IG_TRY(IG_PUSH(&own->ids, id));
        IG_TRY(IG_PUSH(&own->labels, i < prompt->count ? INGOT_IGNORE_LABEL : id));
    }
    return INGOT_OK;
}

static ingot_status build_ids(ig_form_reader *reader, ig_fields *record, const char *const *keys) {
    const json_t *prompt = ig_take(record, "prompt_ids");
    side sides[SIDES] = {0};
    reader->ids.count = 0;
    if (!ig_is_blank(prompt))
        IG_TRY(ig_read_numbers(prompt, "prompt_ids", &reader->ids));
    IG_TRY(ig_check_unused(&reader->keys, record, IG_IN_OWN_FORM));
    ingot_status status = INGOT_OK;
    for (int i = 0; !status && i < SIDES; i++)
        status = join_ids(reader, record, keys[i], &sides[i]);
    if (!status)
        status = add_pair(reader, sides);
    free_sides(sides);
    return status;
}

static const ig_data_form forms[] = {
    {build_ids, IG_IN_EXCHANGE, {"chosen_ids", "rejected_ids"}},
    {build_pair, IG_IN_OWN_FORM, {"chosen", "rejected"}},
    {0},
};

// The loss

static ingot_tensor pool(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                         ig_slots slots) {
    (void)model;
    return ig_slot_sums(slots,
                        ingot_log_probabilities(ig_network_logits(pass, hidden), slots.labels));
}

// An answer's reward is beta times the gain in its log probability over the reference.
static void score(const ig_pooled_step *step, ingot_tensor *measures) {
    ingot_tensor gains =
        ingot_reshape(ingot_sub(step->values, step->reference), INGOT_SHAPE(-1, SIDES));
    ingot_tensor rewards[SIDES];
    ingot_split(ingot_scale(gains, (float)step->settings->beta), 1, (int64_t[]){1, 1}, SIDES,
                rewards);
    ingot_tensor margin =
        ingot_reshape(ingot_sub(rewards[CHOSEN], rewards[REJECTED]), INGOT_SHAPE(-1));
    measures[0] = ingot_activate(ingot_neg(margin), INGOT_SOFTPLUS); // -log(sigmoid(margin))
    measures[1] = margin;
    measures[2] = ingot_compare(margin, INGOT_GREATER, ingot_number(margin.graph, 0));
}

static void defaults(const ingot_model_info *model, ingot_trainer_desc *settings) {
    settings->rate = model->lora_rank ? 5e-5 : model->fresh ? settings->rate : 2e-6;
}

static ingot_status prepare(ingot_model *model, const ingot_dataset *data,
                            ingot_trainer_desc *settings) {
    (void)model, (void)data;
    if (!settings)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "the loss of preference pairs compares a model with the one that its "
                       "training started from, so only a run can measure it, on its `eval_data`");
    if (settings->beta == 0)
        settings->beta = USUAL_BETA;
    return INGOT_OK;
}

const ig_objective ig_dpo = {
    .schema = {INGOT_OBJECTIVE_DPO, forms, "'chosen' and 'rejected'", IG_FOR_DECODERS},
    .measures = {{"loss"},
                 {"margin", "Reward margin"},
                 {"pair_accuracy", "Pairs ranked rightly", .share = true}},
    .pool = pool,
    .score = score,
    .has_reference = true,
    .without_dropout = true,
    .has_beta = true,
    .writes = true,
    .defaults = defaults,
    .prepare = prepare,
};
