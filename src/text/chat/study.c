// Learning a template's habits by rendering sample chats: the form in which it wants messages, and
// the tokens with which it frames turns.
#include "text/chat/script.h"

#include "formats/json.h"

#include <string.h>

// More than any template writes for a sample, and short enough to search often.
enum { LONGEST_SAMPLE = 16384 };

#define CALL                                                                                       \
    "\"content\": \"\", \"tool_calls\": [{\"id\": \"call00001\", \"type\": \"function\", "         \
    "\"function\": {\"name\": \"look\", \"arguments\": {\"key\": \"IngotValue\"}}}]"

// A sample is spelled with a letter for each message. The capitals have reasoning.
static const char SAMPLES[] =
    "{\"s\": {\"role\": \"system\", \"content\": \"IngotSystem\"},"
    " \"u\": {\"role\": \"user\", \"content\": \"IngotQuestion\"},"
    " \"a\": {\"role\": \"assistant\", \"content\": \"IngotAnswer\"},"
    " \"A\": {\"role\": \"assistant\", \"content\": \"IngotAnswer\","
    "  \"reasoning_content\": \"IngotThought\"},"
    " \"c\": {\"role\": \"assistant\", " CALL "},"
    " \"C\": {\"role\": \"assistant\", " CALL ", \"reasoning_content\": \"IngotThought\"},"
    " \"t\": {\"role\": \"tool\", \"tool_call_id\": \"call00001\", \"name\": \"look\","
    "  \"content\": \"IngotResult\"},"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"look\", \"description\":"
    "  \"Looks.\", \"parameters\": {\"type\": \"object\", \"required\": [\"key\"], \"properties\":"
    "  {\"key\": {\"type\": \"string\", \"description\": \"What for.\"}}}}}]}";

// Only running out of memory is a failure, and it sticks.
typedef struct study {
    ingot_tokenizer *tokenizer;
    ig_chat_format *format;
    const json_t *samples;
    bool plain;       // it writes a plain chat
    bool needs_tools; // but only if there are tools
    ig_string texts[3];
    ingot_status status;
} study;

// Gives what the template writes, which is kept in one of the study's texts. That is nothing if it
// refuses the sample; a real chat will tell the user why.
static ig_slice render(study *s, const char *letters, bool prompting, size_t slot) {
    ig_string *text = &s->texts[slot];
    bool tools = s->needs_tools || letters[1] == 'c' || letters[1] == 'C';
    ig_script script;
    ingot_status status = ig_script_open(
        &script, s->tokenizer, s->format,
        (ig_conversation){.tools = tools ? json_object_get(s->samples, "tools") : NULL});
    for (; *letters && !status; letters++) {
        ig_message_use use = ig_is_one_of(*letters, "aAcC") ? IG_AS_ANSWER : IG_AS_HISTORY;
        status = IG_PUSH(
            &script.messages,
            ig_script_message(&script, json_object_getn(s->samples, letters, 1), use, NULL));
    }
    if (!status && !s->status)
        status = ig_script_render(&script, prompting, NULL, text);
    status = ig_script_close(&script, status);
    if (status == INGOT_ERROR_MEMORY)
        s->status = status;
    if (status || s->status || text->length > (size_t)LONGEST_SAMPLE * 4)
        ig_string_clear(text);
    return ig_string_slice(text);
}

static bool holds(ig_slice text, const char *word) {
    return ig_slice_find(text, 0, ig_slice_of(word)) != IG_NOWHERE;
}

static void keep(study *s, ig_string *string, ig_slice text) {
    if (!s->status)
        s->status = ig_string_append_as(string, text, 0);
}

// Added tokens like <|im_end|> that the template writes become control tokens, since fine-tunes
// often add them without saying that they are.
static void claim_control_tokens(study *s, ig_slice text) {
    ig_vocabulary *vocabulary = &s->tokenizer->bpe.vocabulary;
    text.length = IG_MIN(text.length, (size_t)LONGEST_SAMPLE);
    for (int32_t id = 0; id < s->tokenizer->info.vocabulary; id++) {
        ig_token *token = &vocabulary->tokens.items[id];
        ig_slice spelling = ig_vocabulary_spelling(vocabulary, id);
        if (token->added && !token->control && ig_slice_starts(spelling, ig_slice_of("<|")))
            token->control = ig_slice_find(text, 0, spelling) != IG_NOWHERE;
    }
}

static void study_content(study *s) {
    for (int form = 0; form < 4 && !s->plain; form++) {
        s->needs_tools = form & 1;
        s->format->content_parts = form & 2;
        ig_slice text = render(s, "ua", false, 0);
        s->plain = holds(text, "IngotAnswer");
        claim_control_tokens(s, text);
    }
    s->format->content_parts &= s->plain;
    claim_control_tokens(s, render(s, "u", true, 0));
}

// A template that prints an object as Python does was written for JSON text.
static void study_calls(study *s) {
    ig_chat_format *format = s->format;
    for (int form = 0; form < 4 && holds(format->source, "tool_calls"); form++) {
        format->null_content = form & 1;
        format->text_arguments = form & 2;
        ig_slice text = render(s, "uc", false, 0);
        if (holds(text, "IngotValue") && !holds(text, "{'key'"))
            return;
    }
    format->null_content = format->text_arguments = false;
}

// Some templates write reasoning only before a call.
static void study_reasoning(study *s) {
    static const char *const KEYS[] = {"reasoning_content", "thinking", "reasoning", "thought",
                                       "tool_plan"};
    ig_chat_format *format = s->format;
    for (size_t i = 0; i < 2 * IG_COUNT(KEYS); i++) {
        format->reasoning_key = KEYS[i % IG_COUNT(KEYS)];
        if (holds(format->source, format->reasoning_key) &&
            holds(render(s, i < IG_COUNT(KEYS) ? "uA" : "uC", false, 0), "IngotThought"))
            return;
    }
    format->reasoning_key = NULL;
    format->reasoning_part = holds(format->source, "thinking");
    if (format->reasoning_part) {
        ig_slice text = render(s, "uA", false, 0);
        format->reasoning_part = holds(text, "IngotThought") && !holds(text, "'thinking'") &&
                                 !holds(text, "\"thinking\"");
    }
}

static ig_slice after_answer(study *s, const char *letters, size_t slot) {
    ig_slice text = render(s, letters, false, slot);
    size_t first, end;
    ig_answer_bounds(text, &first, &end);
    return ig_own_text_after(text, end);
}

static ig_slice after_question(study *s, bool prompting, size_t slot) {
    ig_slice text = render(s, "u", prompting, slot);
    return ig_own_text_before(text, text.length);
}

// Keeps what a further message adds after an answer, through its first control token; gives that.
static int32_t find_late_end(study *s, const char *alone, const char *followed, ig_string *ending) {
    ig_slice closing = after_answer(s, alone, 0), more = after_answer(s, followed, 1);
    if (!ig_slice_starts(more, closing))
        return -1;
    ig_added_match match = ig_chat_find_control(s->tokenizer, more, closing.length);
    if (match.id >= 0)
        keep(s, ending, ig_slice_part(more, closing.length, match.end));
    return match.id;
}

// The end of an answer is the tokenizer's end token if the template writes that there, and else the
// last control token. Some templates add text to every chat that is not a prompt, or open a turn in
// every chat. That text follows a question too, and the end is the first control token in what the
// two share.
static void study_ending(study *s) {
    const ingot_tokenizer *tokenizer = s->tokenizer;
    ig_chat_format *format = s->format;
    ig_slice asked = after_question(s, true, 0), unasked = after_question(s, false, 1);
    ig_slice closing = after_answer(s, "ua", 2);
    size_t shared = 0;
    while (shared < IG_MIN(asked.length, unasked.length) &&
           asked.data[shared] == unasked.data[shared])
        shared++;
    keep(s, &format->opening, ig_slice_from(asked, shared));
    if (shared < unasked.length || shared == asked.length) {
        size_t start = closing.length;
        for (size_t at = unasked.length;
             start > 0 && at > 0 && closing.data[start - 1] == unasked.data[at - 1]; at--)
            start--;
        ig_added_match end = ig_chat_find_control(tokenizer, closing, start);
        format->end = end.id;
        keep(s, &format->trailer, ig_slice_from(closing, end.end));
    }
    for (ig_added_match match = {0}; format->end < 0 && match.id >= 0;) {
        match = ig_chat_find_control(tokenizer, closing, match.end);
        format->end = match.id == tokenizer->info.end ? match.id : -1;
    }
    if (format->end < 0)
        format->end = ig_chat_last_control(tokenizer, closing).id;
    if (format->end >= 0)
        return;
    format->end = find_late_end(s, "ua", "uau", &format->late_end);
    (void)find_late_end(s, "uc", "uct", &format->late_call_end);
}

static void frame_with(ingot_tokenizer *tokenizer, int32_t id) {
    ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (id < 0)
        return;
    ig_slice spelling = ig_vocabulary_spelling(vocabulary, id);
    vocabulary->tokens.items[id].frames_turns =
        !ig_slice_equal(spelling, IG_THINK) && !ig_slice_equal(spelling, IG_THINK_END);
}

static void frame_with_all(study *s, ig_slice text) {
    for (ig_added_match match = ig_chat_find_control(s->tokenizer, text, 0); match.id >= 0;
         match = ig_chat_find_control(s->tokenizer, text, match.end))
        frame_with(s->tokenizer, match.id);
}

// Those are the tokens around a question, and the ones that open the other turns.
static void study_framing(study *s) {
    ingot_tokenizer *tokenizer = s->tokenizer;
    frame_with(tokenizer, s->format->end);
    frame_with_all(s, after_answer(s, "uau", 0));
    frame_with_all(s, after_question(s, false, 0));
    frame_with(tokenizer,
               ig_chat_find_control(tokenizer, ig_string_slice(&s->format->opening), 0).id);
    ig_slice text = render(s, "su", false, 0);
    frame_with(tokenizer, ig_chat_last_control(tokenizer, ig_own_text_after(text, 0)).id);
}

static void keep_marker(study *s, ig_marker which, ig_slice text) {
    ig_encoder encoder = {s->tokenizer};
    if (!s->status)
        s->status = ig_encode(&encoder, text, IG_ENCODE_BARE | IG_ENCODE_CONTINUES);
    s->format->markers[which] = encoder.out.ids;
    encoder.out.ids = (ig_ids){0};
    ig_encoder_free(&encoder);
}

// Reasoning is a turn of its own if a token that frames turns lies between it and the answer.
static void study_markers(study *s) {
    ig_slice prompt = render(s, "u", true, 0);
    ig_slice plain = render(s, "ua", false, 1), reasoned = render(s, "uA", false, 2);
    size_t thought = ig_slice_find(reasoned, prompt.length, ig_slice_of("IngotThought"));
    size_t answer = ig_slice_find(plain, prompt.length, ig_slice_of("IngotAnswer"));
    if (!ig_slice_starts(plain, prompt) || !ig_slice_starts(reasoned, prompt) ||
        thought == IG_NOWHERE || answer == IG_NOWHERE)
        return;
    ig_slice start = ig_slice_part(reasoned, prompt.length, thought);
    ig_slice lead = ig_slice_part(plain, prompt.length, answer);
    ig_slice end = ig_own_text_after(reasoned, thought + strlen("IngotThought"));
    if (start.length == 0 || lead.length == 0 || !ig_slice_ends(end, lead))
        return;
    end.length -= lead.length;
    if (!ig_tokenizer_frames(s->tokenizer, ig_chat_find_control(s->tokenizer, end, 0).id))
        return;
    s->format->thinks_apart = true;
    keep_marker(s, IG_THOUGHT_START, start);
    keep_marker(s, IG_THOUGHT_END, end);
    keep_marker(s, IG_ANSWER_START, lead);
}

static void study_format(study *s) {
    ig_chat_format *format = s->format;
    format->thinks = holds(format->source, "<think>") || holds(format->source, "</think>") ||
                     json_object_get(s->tokenizer->added_ids, "</think>");
    study_calls(s);
    study_reasoning(s);
    if (s->plain)
        study_ending(s);
    else
        format->end = s->tokenizer->info.end;
    study_framing(s);
    if (format->reasoning_key)
        study_markers(s);
}

static ingot_status list_controls(ingot_tokenizer *tokenizer) {
    static const char *const FRAMING[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    const ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    for (int32_t id = 0; id < tokenizer->info.vocabulary; id++)
        if (vocabulary->tokens.items[id].control)
            IG_TRY(ig_added_insert(&tokenizer->chat->controls,
                                   (ig_added_token){ig_vocabulary_spelling(vocabulary, id), id}));
    ig_added_sort(&tokenizer->chat->controls);
    for (size_t i = 0; i < IG_COUNT(FRAMING); i++)
        frame_with(tokenizer, ig_tokenizer_find(tokenizer, ig_token_content(json_object_get(
                                                               tokenizer->config, FRAMING[i]))));
    return INGOT_OK;
}

ingot_status ig_chat_study(ingot_tokenizer *tokenizer) {
    json_t *samples;
    IG_TRY(ig_json_parse(SAMPLES, &samples));
    study studies[] = {{tokenizer, &tokenizer->chat->usual, samples},
                       {tokenizer, &tokenizer->chat->for_tools, samples}};
    for (size_t i = 0; i < IG_COUNT(studies); i++)
        if (studies[i].format->template)
            study_content(&studies[i]);
    ingot_status status = list_controls(tokenizer);
    for (size_t i = 0; i < IG_COUNT(studies); i++) {
        if (studies[i].format->template && !status)
            study_format(&studies[i]);
        status = status ? status : studies[i].status;
        for (size_t slot = 0; slot < IG_COUNT(studies[i].texts); slot++)
            ig_string_free(&studies[i].texts[slot]);
    }
    json_decref(samples);
    return status == INGOT_ERROR_MEMORY ? ig_fail_memory() : status;
}
