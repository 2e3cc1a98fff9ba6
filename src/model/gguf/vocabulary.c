// A tokenizer, with the settings of generation, as GGUF's keys.
#include "model/gguf/export.h"

#include "model/model.h"
#include "text/chat.h"

#include <stdlib.h>

typedef enum token_kind {
    NORMAL = 1,
    UNKNOWN,
    CONTROL,
    USER_DEFINED,
    UNUSED,
    BYTE,
} token_kind;

// Words that end where a capital follows a small letter, each with an optional `ending`.
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits                 \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define O200K_WORDS CASED_WORDS("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "\\p{N}{1,3}")

// A GGUF file cannot spell out how text is split: it names one of the ways that llama.cpp has.
static const struct splitting {
    const char *name;
    const char *patterns[2];
    bool ignores_merges;
} splittings[] = {
    {"gpt-2", {IG_GPT2_WORDS}},
    {"smollm", {"\\p{N}", IG_GPT2_WORDS}},
    {"llama-bpe", {IG_WORDS_WITH("\\p{N}{1,3}")}, true},
    {"dbrx", {IG_WORDS_WITH("\\p{N}{1,3}")}},
    {"tekken", {CASED_WORDS("", "\\p{N}")}, true},
    {"gpt-4o", {O200K_WORDS}},
    {"gpt-4o", {O200K_WORDS}, true}, // merges reach every token of o200k, so the flag does nothing
    {"qwen35",
     {"(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD "[\\p{L}\\p{M}]+|\\p{N}"
      "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"qwen2", {IG_WORDS_WITH("\\p{N}")}},
};

static ingot_status refuse(const char *what) {
    return ig_fail(INGOT_ERROR_UNSUPPORTED,
                   "llama.cpp would tokenize differently, since GGUF cannot describe this "
                   "tokenizer's %s; export it with `ingot_model_save`",
                   what);
}

static bool splits_as(const ingot_tokenizer *tokenizer, const struct splitting *known) {
    size_t matched = 0;
    for (size_t i = 0; i < tokenizer->splitter.count; i++) {
        const ig_split_step *step = &tokenizer->splitter.steps[i];
        if (!step->pattern)
            continue;
        // The patterns for words match every character, so keeping only the matches loses nothing.
        bool keeps_words = step->behavior == IG_SPLIT_REMOVED && step->invert &&
                           ig_slice_ends(step->source, ig_slice_of("|\\s+"));
        if (matched == IG_COUNT(known->patterns) || !known->patterns[matched] ||
            !ig_slice_is(step->source, known->patterns[matched]) ||
            (step->behavior != IG_SPLIT_ISOLATED && !keeps_words))
            return false;
        matched++;
    }
    return (matched == IG_COUNT(known->patterns) || !known->patterns[matched]) &&
           tokenizer->bpe.ignore_merges == known->ignores_merges;
}

static bool adds_space(const ingot_tokenizer *tokenizer) {
    bool adds = false;
    for (size_t i = 0; i < tokenizer->normalizer.count; i++)
        adds |= tokenizer->normalizer.steps[i].kind == IG_NORMALIZE_PREPEND;
    for (size_t i = 0; i < tokenizer->splitter.count; i++)
        adds |= tokenizer->splitter.steps[i].prefix != IG_PREFIX_NEVER;
    return adds;
}

static ingot_status describe_merges(const ig_bpe *bpe, ig_gguf_keys *keys) {
    ig_gguf_array(keys, "tokenizer.ggml.merges", IG_GGUF_STRING, bpe->merges.count);
    ig_writing pair = {0};
    for (size_t i = 0; i < bpe->merges.count; i++) {
        ig_slice left = ig_vocabulary_spelling(&bpe->vocabulary, bpe->merges.items[i].left);
        ig_slice right = ig_vocabulary_spelling(&bpe->vocabulary, bpe->merges.items[i].right);
        ig_string_clear(&pair.text);
        ig_put_bytes(&pair, left.data, left.length);
        ig_put(&pair, " ");
        ig_put_bytes(&pair, right.data, right.length);
        ig_gguf_string_item(keys, pair.text.data, pair.text.length);
    }
    ig_string_free(&pair.text);
    return pair.status;
}

static ingot_status describe_byte_level(const ingot_tokenizer *tokenizer, ig_gguf_keys *keys) {
    // With no merges, every way of splitting gives the same ids.
    const char *name = tokenizer->bpe.merges.count ? NULL : splittings[0].name;
    for (size_t i = 0; i < IG_COUNT(splittings) && !name; i++)
        name = splits_as(tokenizer, &splittings[i]) ? splittings[i].name : NULL;
    if (!name || adds_space(tokenizer))
        return refuse("pre_tokenizer");
    ig_gguf_string(keys, "tokenizer.ggml.model", "gpt2");
    ig_gguf_string(keys, "tokenizer.ggml.pre", name);
    return describe_merges(&tokenizer->bpe, keys);
}

// SentencePiece's form has no merges: it joins whichever neighbours make the best-scored token.
static ingot_status describe_pieces(const ingot_tokenizer *tokenizer, size_t count,
                                    ig_gguf_keys *keys) {
    const ig_bpe *bpe = &tokenizer->bpe;
    if (!bpe->byte_fallback)
        return refuse("model, which has neither bytes nor byte_fallback");
    size_t *ranks = ig_allocate(count, sizeof *ranks); // from 1; 0 if no merge makes it
    if (!ranks)
        return INGOT_ERROR_MEMORY;
    for (size_t rank = bpe->merges.count; rank > 0; rank--)
        if ((size_t)bpe->merges.items[rank - 1].result < count)
            ranks[bpe->merges.items[rank - 1].result] = rank;
    ig_gguf_string(keys, "tokenizer.ggml.model", "llama");
    ig_gguf_string(keys, "tokenizer.ggml.pre", "default");
    ig_gguf_bool(keys, "tokenizer.ggml.add_space_prefix", adds_space(tokenizer));
    ig_gguf_array(keys, "tokenizer.ggml.scores", IG_GGUF_F32, count);
    for (size_t id = 0; id < count; id++)
        ig_gguf_f32_item(keys, -(float)(ranks[id] ? ranks[id] : bpe->merges.count + 1));
    free(ranks);
    return INGOT_OK;
}

static token_kind kind_of(const ig_bpe *bpe, int32_t id) {
    if (!ig_vocabulary_has(&bpe->vocabulary, id))
        return UNUSED;
    if (id == bpe->unknown)
        return UNKNOWN;
    if (bpe->byte_fallback && ig_fallback_byte(ig_vocabulary_spelling(&bpe->vocabulary, id)) >= 0)
        return BYTE;
    const ig_token *token = &bpe->vocabulary.tokens.items[id];
    if (token->control)
        return CONTROL;
    return token->added ? USER_DEFINED : NORMAL;
}

// There is a token for each of the model's rows, used or not.
static ingot_status describe_tokens(const ingot_tokenizer *tokenizer, size_t count,
                                    ig_gguf_keys *keys) {
    const ig_bpe *bpe = &tokenizer->bpe;
    ig_gguf_array(keys, "tokenizer.ggml.token_type", IG_GGUF_I32, count);
    for (int32_t id = 0; (size_t)id < count; id++)
        ig_gguf_i32_item(keys, (int32_t)kind_of(bpe, id));
    ig_gguf_array(keys, "tokenizer.ggml.tokens", IG_GGUF_STRING, count);
    ig_string plain = {0};
    ingot_status status = INGOT_OK;
    for (int32_t id = 0; (size_t)id < count && !status; id++) {
        ig_text filler = ig_text_of("[PAD%d]", id);
        token_kind kind = kind_of(bpe, id);
        ig_slice text = kind == UNUSED ? ig_slice_of(filler.text)
                                       : ig_vocabulary_spelling(&bpe->vocabulary, id);
        // llama.cpp looks for these in the raw text, and prints them as they are.
        if (kind == USER_DEFINED && tokenizer->decoding.space.length) {
            ig_string_clear(&plain);
            status = ig_string_append_replaced(&plain, text, tokenizer->decoding.space,
                                               ig_slice_of(" "));
            text = ig_string_slice(&plain);
        }
        ig_gguf_string_item(keys, text.data, text.length);
    }
    ig_string_free(&plain);
    return status;
}

static void describe_id(ig_gguf_keys *keys, const char *key, int32_t id, size_t count) {
    if (id >= 0 && (size_t)id < count)
        ig_gguf_u32(keys, key, id);
}

// llama.cpp takes these as its defaults. It has one more key for a stop token than it needs for the
// ends of a text and of a turn.
static ingot_status describe_generation(const ingot_model *model, int32_t end, ig_gguf_keys *keys) {
    for (size_t i = 0; i < model->stop_ids.count; i++) {
        int32_t id = model->stop_ids.items[i];
        if (id != end && id != model->tokenizer->info.end_of_turn) {
            ig_gguf_u32(keys, "tokenizer.ggml.eom_token_id", id);
            break;
        }
    }
    if (!ig_has_sampling_settings(model))
        return INGOT_OK;
    ingot_generate_desc sampling;
    IG_TRY(ig_sampling_defaults(model, &sampling));
    ig_gguf_f32(keys, "general.sampling.temp", sampling.temperature);
    ig_gguf_u32(keys, "general.sampling.top_k", sampling.top_k);
    ig_gguf_f32(keys, "general.sampling.top_p", sampling.top_p);
    ig_gguf_f32(keys, "general.sampling.min_p", sampling.min_p);
    ig_gguf_f32(keys, "general.sampling.penalty_repeat", sampling.repetition_penalty);
    if (sampling.repetition_penalty != 1)
        ig_gguf_u32(keys, "general.sampling.penalty_last_n", model->info.max_length);
    return INGOT_OK;
}

// For a chat without tools, `tools` is none in transformers and undefined in llama.cpp. A template
// that tests only for none, as Olmo 3's does, would keep llama.cpp's server from starting.
static ingot_status describe_template(ig_gguf_keys *keys, const char *source) {
    bool assumes = (strstr(source, "tools is none") || strstr(source, "tools is not none")) &&
                   !strstr(source, "tools is defined") && !strstr(source, "tools is not defined");
    char *text = ig_format(
        "%s%s", assumes ? "{% if tools is not defined %}{% set tools = none %}{% endif %}\n" : "",
        source);
    if (!text)
        return INGOT_ERROR_MEMORY;
    ig_gguf_string(keys, "tokenizer.chat_template", text);
    free(text);
    return INGOT_OK;
}

ingot_status ig_gguf_describe_tokenizer(const ingot_model *model, ig_gguf_keys *keys) {
    const ingot_tokenizer *tokenizer = model->tokenizer;
    const ingot_tokenizer_info *info = &tokenizer->info;
    size_t count = (size_t)model->info.vocabulary;
    if (tokenizer->prefix.count > 1 || tokenizer->suffix.count > 1)
        return refuse("post_processor");
    IG_TRY(tokenizer->bpe.byte_level ? describe_byte_level(tokenizer, keys)
                                     : describe_pieces(tokenizer, count, keys));
    IG_TRY(describe_tokens(tokenizer, count, keys));
    // Where these two are missing, llama.cpp takes ids of its own for them.
    int32_t end = info->end < 0 && model->stop_ids.count ? model->stop_ids.items[0] : info->end;
    int32_t start = tokenizer->prefix.count ? tokenizer->prefix.items[0] : info->start;
    describe_id(keys, "tokenizer.ggml.bos_token_id", start >= 0 ? start : end, count);
    describe_id(keys, "tokenizer.ggml.eos_token_id", end, count);
    describe_id(keys, "tokenizer.ggml.eot_token_id", info->end_of_turn, count);
    describe_id(keys, "tokenizer.ggml.unknown_token_id", tokenizer->bpe.unknown, count);
    ig_gguf_bool(keys, "tokenizer.ggml.add_bos_token", tokenizer->prefix.count > 0);
    ig_gguf_bool(keys, "tokenizer.ggml.add_eos_token", tokenizer->suffix.count > 0);
    // With no template at all, llama.cpp's server would wrap a plain prompt in ChatML.
    const char *template = model->info.plain ? "{{ messages[-1].content }}" : info->chat_template;
    if (template)
        IG_TRY(describe_template(keys, template));
    if (!model->info.plain && ig_chat_tool_template(tokenizer))
        ig_gguf_string(keys, "tokenizer.chat_template.tool_use", ig_chat_tool_template(tokenizer));
    return describe_generation(model, end, keys);
}
