#include "generate/stream.h"

#include "base/system.h"
#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

static ingot_status fill(ig_stream *s, const int32_t *prompt, size_t count) {
    IG_TRY(IG_RESERVE(&s->tokens, count));
    memcpy(s->tokens.items, prompt, count * sizeof *prompt);
    s->tokens.count = s->prompt = s->length = count;
    IG_TRY(ig_string_append(&s->text, ig_slice_of("")));
    ingot_decoder_desc decoding = {.continues = !s->desc.answer};
    const ingot_tokenizer *tokenizer = s->model->tokenizer;
    return tokenizer ? ingot_decoder_new(tokenizer, &decoding, &s->decoder) : INGOT_OK;
}

ingot_status ig_stream_new(const ingot_model *model, const int32_t *prompt, size_t count,
                           const ingot_generate_desc *desc, size_t max_length, ig_stream **stream) {
    ig_stream *s = ig_allocate(1, sizeof *s);
    if (!s)
        return INGOT_ERROR_MEMORY;
    uint64_t room = max_length - count;
    *s = (ig_stream){model, *desc, .result.user = desc->user};
    s->limit = count + (size_t)(desc->max_tokens ? IG_MIN(room, (uint64_t)desc->max_tokens) : room);
    ingot_status status = fill(s, prompt, count);
    if (status)
        ig_stream_free(s);
    else
        *stream = s;
    return status;
}

void ig_stream_free(ig_stream *stream) {
    if (!stream)
        return;
    ingot_decoder_free(stream->decoder);
    ig_string_free(&stream->text);
    free(stream->tokens.items);
    free(stream->pages.items);
    free(stream);
}

// Gives where the first stop text starts, or one that later tokens might complete; else the end.
static size_t find_stop(const ig_stream *s, bool more, bool *whole) {
    ig_slice text = ig_string_slice(&s->text);
    size_t first_whole = text.length, first_part = text.length;
    for (const char *const *stop = s->desc.stop_texts; stop && *stop; stop++) {
        ig_slice word = ig_slice_of(*stop);
        size_t found = ig_slice_find(text, s->shown, word);
        first_whole = IG_MIN(first_whole, found);
        for (size_t at = s->shown; more && at < first_part; at++)
            if (ig_slice_starts(word, ig_slice_from(text, at)))
                first_part = at;
    }
    *whole = first_whole < text.length;
    return *whole ? first_whole : first_part;
}

// With an id of -1, it adds what the decoder still holds.
static ingot_status decode(ig_stream *s, int32_t id) {
    ig_slice text = ig_slice_of("");
    if (!ig_tokenizer_frames(s->model->tokenizer, id))
        IG_TRY(ingot_decoder_push(s->decoder, &id, id >= 0, id < 0, &text.data, &text.length));
    return ig_string_append(&s->text, text);
}

// Adds the text of the held tokens, but for those that `more` tokens might make a marker of.
static ingot_status decode_held(ig_stream *s, bool more) {
    bool stopped = s->result.finish == INGOT_FINISH_STOP_TOKEN && !more;
    const int32_t *end = s->tokens.items + s->tokens.count - stopped;
    while (s->held > 0) {
        ig_slice text;
        size_t marker =
            s->desc.answer ? ig_chat_find_marker(s->model->tokenizer, end - s->held, s->held, &text)
                           : 0;
        if (marker > s->held && more)
            return INGOT_OK;
        bool whole = marker > 0 && marker <= s->held;
        IG_TRY(whole ? ig_string_append(&s->text, text) : decode(s, *(end - s->held)));
        s->held -= whole ? marker : 1;
    }
    return more ? INGOT_OK : decode(s, -1);
}

// Adds the last token's text, or with an id of -1 all that is still held, and tells the callback.
static ingot_status emit(ig_stream *s, int32_t id) {
    s->held += id >= 0;
    if (s->decoder)
        IG_TRY(decode_held(s, id >= 0));
    bool stopped;
    size_t first = s->shown, end = s->shown = find_stop(s, id >= 0, &stopped);
    if (stopped) {
        s->text.length = end;
        s->result.finish = INGOT_FINISH_STOP_TEXT;
    }
    char held = stopped ? '\0' : s->text.data[end];
    s->text.data[end] = '\0';
    if (s->desc.on_token && !s->cancelled && (id >= 0 || end > first))
        s->cancelled = !s->desc.on_token(s->desc.user, id, s->text.data + first, end - first);
    s->text.data[end] = held;
    return INGOT_OK;
}

static ingot_status end(ig_stream *s, ingot_finish finish) {
    s->result.finish = finish;
    if (finish != INGOT_FINISH_STOP_TEXT)
        IG_TRY(emit(s, -1));
    s->ended = true;
    s->result.ids = s->tokens.items + s->prompt;
    s->result.text = s->text.data;
    s->result.text_bytes = s->text.length;
    return INGOT_OK;
}

ingot_status ig_stream_append(ig_stream *stream, int32_t id) {
    ig_stream *s = stream;
    ingot_generation *result = &s->result;
    IG_TRY(IG_PUSH(&s->tokens, id));
    double elapsed = ig_seconds() - s->start_time;
    if (result->count++ == 0)
        result->prompt_seconds = elapsed;
    result->decode_seconds = elapsed - result->prompt_seconds;

    if (!s->desc.ignore_stops && ig_ids_have(&s->model->stop_ids, id))
        return end(s, INGOT_FINISH_STOP_TOKEN);
    IG_TRY(emit(s, id));
    if (result->finish == INGOT_FINISH_STOP_TEXT)
        return end(s, INGOT_FINISH_STOP_TEXT);
    if (s->cancelled)
        return end(s, INGOT_FINISH_CANCELLED);
    if ((int64_t)result->count == s->desc.max_tokens)
        return end(s, INGOT_FINISH_MAX_TOKENS);
    return s->tokens.count == s->limit ? end(s, INGOT_FINISH_MAX_LENGTH) : INGOT_OK;
}
