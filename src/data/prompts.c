// A record as a prompt to generate from, with the answer to compare with. It is kept as the note of
// the record's example, and so follows that example wherever it goes.
#include "data/forms.h"

#include "formats/json.h"
#include "formats/json_scan.h"

#include <stdlib.h>
#include <string.h>

// The prompt's ids follow it, then any record with its NUL, and then the answer.
typedef struct note {
    uint64_t file, line; // each from 1; 0 for an example that came from no file
    uint64_t ids, answer_bytes, completion_bytes;
    uint64_t has_answer, record_bytes;
} note;

// An `answer` that is not a string, such as a number or an object, stands for its JSON.
ingot_status ig_note_prompt(ig_builder *builder, const int32_t *ids, size_t count,
                            ig_slice completion) {
    ig_slice answer = completion.length > 0 ? completion : (ig_slice){0};
    char *dumped = NULL;
    if (json_is_string(builder->answer)) {
        answer = ig_json_slice(builder->answer);
    } else if (builder->answer) {
        IG_TRY(ig_json_text(builder->answer, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15), &dumped));
        answer = ig_slice_of(dumped);
    }
    note head = {builder->file,
                 builder->line,
                 count,
                 answer.length,
                 completion.length,
                 answer.data && !builder->unsound,
                 builder->record ? strlen(builder->record) + 1 : 0};
    ig_writing out = {builder->note};
    ig_string_clear(&out.text);
    ig_put_bytes(&out, &head, sizeof head);
    ig_put_bytes(&out, ids, count * sizeof *ids);
    ig_put_bytes(&out, builder->record, (size_t)head.record_bytes);
    ig_put_bytes(&out, answer.data, answer.length);
    builder->note = out.text;
    free(dumped);
    return out.status;
}

ig_labelled_ids ig_noted_ids(const ig_builder *builder) {
    const note *head = (const note *)builder->note.data;
    return (ig_labelled_ids){(const int32_t *)(head + 1), NULL, (size_t)head->ids};
}

ingot_status ig_note_chat(ig_builder *builder, ig_conversation conversation) {
    size_t count = json_array_size(conversation.messages);
    const json_t *last = json_array_get(conversation.messages, count - 1);
    bool answered = ig_slice_is(ig_json_member(last, "role"), "assistant");
    if (count == answered)
        return builder->desc->purpose == INGOT_FOR_GENERATION
                   ? ig_fail(INGOT_ERROR_FORMAT, "the chat has no message to answer")
                   : INGOT_OK;
    ig_encoder *encoder = &builder->encoder;
    IG_TRY(ig_chat_encode_prompt(encoder, conversation, count - answered));
    IG_TRY(ig_note_prompt(builder, encoder->out.ids.items, encoder->out.ids.count,
                          answered ? ig_json_member(last, "content") : (ig_slice){0}));
    ig_encoder_clear(encoder);
    return INGOT_OK;
}

static ingot_status note_with_completion(ig_builder *builder, const int32_t *ids, size_t start,
                                         size_t end) {
    const ingot_tokenizer *tokenizer = builder->encoder.tokenizer;
    ingot_decoder *decoder;
    IG_TRY(ingot_decoder_new(tokenizer, &(ingot_decoder_desc){.continues = true}, &decoder));
    while (end > start && ig_tokenizer_frames(tokenizer, ids[end - 1]))
        end--;
    ig_slice text = {0};
    ingot_status status =
        ingot_decoder_push(decoder, ids + start, end - start, true, &text.data, &text.length);
    if (!status)
        status = ig_note_prompt(builder, ids, start, text);
    ingot_decoder_free(decoder);
    return status;
}

// The completion is the last stretch that is trained on, if anything before it is not.
ingot_status ig_note_ids(ig_builder *builder, ig_labelled_ids given) {
    size_t end = given.count;
    while (given.labels && end > 0 && given.labels[end - 1] == INGOT_IGNORE_LABEL)
        end--;
    size_t start = given.labels ? end : 0;
    while (start > 0 && given.labels[start - 1] != INGOT_IGNORE_LABEL)
        start--;
    if (start > 0 && builder->encoder.tokenizer)
        return note_with_completion(builder, given.ids, start, end);
    if (start == 0 && builder->desc->purpose != INGOT_FOR_GENERATION)
        return INGOT_OK;
    return ig_note_prompt(builder, given.ids, start ? start : given.count, (ig_slice){0});
}

typedef struct stored_prompt {
    ingot_prompt prompt;
    note head;
} stored_prompt;

ingot_status ingot_dataset_read_prompt(const ingot_dataset *dataset, size_t index,
                                       ingot_prompt **prompt) {
    if (prompt)
        *prompt = NULL;
    size_t count;
    IG_TRY(ingot_dataset_count_sequences(dataset, index, &count));
    const ig_examples *examples = ig_dataset_examples(dataset);
    ig_example example;
    IG_TRY(ig_examples_at(examples, index, &example));
    bool noted = ig_dataset_reading(dataset)->desc->purpose != INGOT_FOR_TRAINING;
    if (!prompt ||
        (example.kind != IG_EXAMPLE_PROMPT && (!noted || example.kind == IG_EXAMPLE_UNLABELLED)))
        return ig_fail(INGOT_ERROR_ARGUMENT, "reading a prompt needs a place for it, and a data "
                                             "set whose `purpose` includes generation");
    if (example.note_bytes == 0)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "example %zu is a text with no prompt to answer; give chats, or prompts "
                       "with completions",
                       index + 1);
    stored_prompt *made = ig_allocate(1, sizeof *made + (size_t)example.note_bytes + 1);
    ingot_status status =
        made ? ig_examples_read_note(examples, &example, &made->head) : INGOT_ERROR_MEMORY;
    if (status) {
        free(made);
        return status;
    }
    const note *head = &made->head;
    const int32_t *ids = (const int32_t *)(made + 1);
    const char *record = (const char *)(ids + head->ids);
    made->prompt = (ingot_prompt){
        ids,
        (size_t)head->ids,
        head->has_answer ? record + head->record_bytes : NULL,
        head->has_answer ? (size_t)head->answer_bytes : 0,
        (size_t)head->completion_bytes,
        head->file ? ig_dataset_files(dataset)->items[head->file - 1] : NULL,
        (size_t)head->line,
        example.chat,
        head->record_bytes ? record : NULL,
    };
    *prompt = &made->prompt;
    return INGOT_OK;
}

void ingot_prompt_free(ingot_prompt *prompt) {
    free(prompt);
}
