// Reading tokenizer.json.
#include "text/tokenizer/tokenizer.h"

typedef struct large_parts {
    // Where the two members start that are nearly all of the file, and never become jansson's
    // values.
    size_t vocab, merges;
    ig_slice added; // the text of "added_tokens"
} large_parts;

static ingot_status read_member(ig_scan *scan, json_t *object, ig_slice key) {
    json_t *value;
    IG_TRY(ig_scan_value(scan, 0, &value));
    return json_object_setn_new(object, key.data, key.length, value) ? ig_fail_memory() : INGOT_OK;
}

static ingot_status read_object(ig_scan *scan, json_t *object, bool is_model, ig_string *key,
                                large_parts *parts) {
    IG_TRY(ig_scan_expect(scan, '{'));
    for (bool first = true, more;; first = false) {
        IG_TRY(ig_scan_next(scan, '}', first, &more));
        if (!more)
            return INGOT_OK;
        ig_string_clear(key);
        IG_TRY(ig_scan_string(scan, key));
        IG_TRY(ig_scan_expect(scan, ':'));
        ig_slice name = ig_string_slice(key);
        if (is_model && (ig_slice_is(name, "vocab") || ig_slice_is(name, "merges"))) {
            *(ig_slice_is(name, "vocab") ? &parts->vocab : &parts->merges) = scan->at;
            IG_TRY(ig_scan_skip(scan));
        } else if (!is_model && ig_slice_is(name, "model")) {
            if (json_object_set_new(object, "model", json_object()))
                return ig_fail_memory();
            IG_TRY(read_object(scan, json_object_get(object, "model"), true, key, parts));
        } else {
            size_t start = scan->at;
            IG_TRY(read_member(scan, object, name));
            if (!is_model && ig_slice_is(name, "added_tokens"))
                parts->added = ig_slice_part(scan->text, start, scan->at);
        }
    }
}

static ingot_status read_vocabulary(ig_vocabulary *vocabulary, ig_scan *scan, ig_string *spelling) {
    IG_TRY(ig_scan_expect(scan, '{'));
    for (bool first = true, more;; first = false) {
        IG_TRY(ig_scan_next(scan, '}', first, &more));
        if (!more)
            return ig_vocabulary_index(vocabulary);
        int32_t id;
        ig_string_clear(spelling);
        IG_TRY(ig_scan_string(scan, spelling));
        IG_TRY(ig_scan_expect(scan, ':'));
        IG_TRY(ig_scan_count(scan, &id));
        IG_TRY(ig_vocabulary_add(vocabulary, ig_string_slice(spelling), id));
    }
}

// Reads ["a", "b"] or "a b" as "ab", whose first `*middle` bytes are the left token.
static ingot_status read_pair(ig_scan *scan, ig_string *joined, size_t *middle) {
    ig_string_clear(joined);
    if (ig_scan_take(scan, '[')) {
        IG_TRY(ig_scan_string(scan, joined));
        *middle = joined->length;
        IG_TRY(ig_scan_expect(scan, ','));
        IG_TRY(ig_scan_string(scan, joined));
        return ig_scan_expect(scan, ']');
    }
    IG_TRY(ig_scan_string(scan, joined));
    ig_slice text = ig_string_slice(joined);
    *middle = ig_slice_find(text, 0, ig_slice_of(" "));
    if (ig_slice_starts(text, ig_slice_of("#version"))) { // the first line of a merges.txt
        *middle = IG_NOWHERE;
        return INGOT_OK;
    }
    if (ig_slice_count(text, ' ') != 1)
        return ig_fail(INGOT_ERROR_FORMAT, "the merge '%s' is not two tokens",
                       ig_excerpt(text).text);
    for (size_t i = *middle; i < joined->length; i++)
        joined->data[i] = joined->data[i + 1];
    joined->length--;
    return INGOT_OK;
}

static ingot_status read_merges(ig_bpe *bpe, ig_scan *scan, ig_string *joined) {
    IG_TRY(ig_scan_expect(scan, '['));
    for (bool first = true, more;; first = false) {
        IG_TRY(ig_scan_next(scan, ']', first, &more));
        if (!more)
            return INGOT_OK;
        size_t middle;
        IG_TRY(read_pair(scan, joined, &middle));
        if (middle == IG_NOWHERE)
            continue;
        ig_slice both = ig_string_slice(joined);
        ig_merge merge = {ig_vocabulary_find(&bpe->vocabulary, ig_slice_part(both, 0, middle)),
                          ig_vocabulary_find(&bpe->vocabulary, ig_slice_from(both, middle)),
                          ig_vocabulary_find(&bpe->vocabulary, both)};
        if (merge.left < 0 || merge.right < 0 || merge.result < 0)
            return ig_fail(INGOT_ERROR_FORMAT,
                           "the merge that makes '%s' needs a token that the vocabulary lacks",
                           ig_excerpt(both).text);
        IG_TRY(IG_PUSH(&bpe->merges, merge));
    }
}

// Old files leave the type out.
static ingot_status choose_model(ingot_tokenizer *tokenizer, const json_t *model,
                                 const large_parts *parts) {
    if (!model)
        return ig_fail(INGOT_ERROR_FORMAT, "it has no 'model', so it is not a tokenizer");
    ig_slice type = ig_json_member(model, "type");
    if (type.length == 0)
        type = ig_slice_of(json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                           : json_object_get(model, "unk_id")                 ? "Unigram"
                                                                              : "BPE");
    tokenizer->model = ig_slice_is(type, "WordPiece") ? IG_WORDPIECE
                       : ig_slice_is(type, "Unigram") ? IG_UNIGRAM
                                                      : IG_BPE;
    if (tokenizer->model != IG_BPE)
        return parts->vocab ? INGOT_OK : ig_fail(INGOT_ERROR_FORMAT, "its model has no 'vocab'");
    if (!ig_slice_is(type, "BPE"))
        return ig_refuse_stage("model", model);
    if (!parts->vocab || !parts->merges)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "its model is not BPE, with 'vocab' and 'merges'");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "BPE's 'dropout' is not supported; set it to null");
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < IG_COUNT(AFFIXES); i++)
        if (ig_json_member(model, AFFIXES[i]).length > 0)
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "BPE's '%s' is not supported", AFFIXES[i]);
    return INGOT_OK;
}

static ingot_status read_bpe(ig_bpe *bpe, const json_t *model, const large_parts *parts,
                             ig_scan *scan, ig_string *scratch) {
    bpe->ignore_merges = ig_json_flag(model, "ignore_merges", false);
    bpe->fuse_unknown = ig_json_flag(model, "fuse_unk", false);
    IG_TRY(read_vocabulary(&bpe->vocabulary, scan, scratch));
    scan->at = parts->merges;
    IG_TRY(read_merges(bpe, scan, scratch));
    ig_slice unknown = ig_json_member(model, "unk_token");
    bpe->unknown = unknown.length > 0 ? ig_vocabulary_find(&bpe->vocabulary, unknown) : -1;
    IG_TRY(ig_bpe_prepare(bpe));
    for (int byte = 0; bpe->byte_level && bpe->byte_fallback && byte < 256; byte++)
        if (bpe->byte_ids[byte] < 0)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "'byte_fallback' is not supported together with ByteLevel");
    return INGOT_OK;
}

static ingot_status read_model(ingot_tokenizer *tokenizer, const json_t *model,
                               const large_parts *parts, ig_scan *scan, ig_string *scratch) {
    ig_bpe *bpe = &tokenizer->bpe;
    bpe->byte_level = tokenizer->splitter.byte_level;
    bpe->byte_fallback = ig_json_flag(model, "byte_fallback", false);
    scan->at = parts->vocab;
    if (tokenizer->model == IG_BPE)
        return read_bpe(bpe, model, parts, scan, scratch);
    if (bpe->byte_level)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "ByteLevel is only supported together with BPE");
    if (tokenizer->model == IG_UNIGRAM) {
        IG_TRY(ig_unigram_read(tokenizer, model, scan, scratch));
        return ig_bpe_prepare(bpe);
    }
    IG_TRY(read_vocabulary(&bpe->vocabulary, scan, scratch));
    return ig_wordpiece_read(tokenizer, model);
}

ig_slice ig_token_content(const json_t *json) {
    return json_is_object(json) ? ig_json_member(json, "content") : ig_json_slice(json);
}

int32_t ig_tokenizer_find(const ingot_tokenizer *tokenizer, ig_slice spelling) {
    const json_t *id = json_object_getn(tokenizer->added_ids, spelling.data, spelling.length);
    return id ? (int32_t)json_integer_value(id)
              : ig_vocabulary_find(&tokenizer->bpe.vocabulary, spelling);
}

static ingot_status insert_added(ingot_tokenizer *tokenizer, const json_t *json, int32_t id) {
    ig_added_token token = {
        ig_json_member(json, "content"), id, ig_json_flag(json, "single_word", false),
        ig_json_flag(json, "lstrip", false), ig_json_flag(json, "rstrip", false)};
    bool normalized = ig_json_flag(json, "normalized", false);
    json_t *entry =
        json_pack("{si ss% sb sb sb sb}", "id", id, "content", token.text.data, token.text.length,
                  "single_word", token.single_word, "lstrip", token.strip_left, "rstrip",
                  token.strip_right, "normalized", normalized);
    if (json_array_append_new(tokenizer->added_list, entry) ||
        json_object_setn_new(tokenizer->added_ids, token.text.data, token.text.length,
                             json_integer(id)))
        return ig_fail_memory();
    if (!normalized)
        return ig_added_insert(&tokenizer->added, token);
    ig_normalize_run run = {0};
    ingot_status status = ig_normalize(&tokenizer->normalizer, &run, false, &token.text);
    if (!status)
        status = ig_added_insert(&tokenizer->added_normalized, token);
    ig_normalize_run_free(&run);
    return status;
}

ingot_status ig_tokenizer_add(ingot_tokenizer *tokenizer, const json_t *json, int64_t stated_id) {
    ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    ig_slice content = ig_json_member(json, "content");
    if (content.length == 0)
        return INGOT_OK;
    int32_t id = ig_tokenizer_find(tokenizer, content);
    if (id < 0) {
        id = tokenizer->next_added_id++;
        IG_TRY(ig_vocabulary_add(vocabulary, content, id));
    }
    if (id != stated_id)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the added token '%s' has the id %lld, but its place gives it %d",
                       ig_excerpt(content).text, (long long)stated_id, id);
    ig_token *token = &vocabulary->tokens.items[id];
    token->control |= ig_json_flag(json, "special", false);
    if (token->added)
        return INGOT_OK;
    token->added = true;
    return insert_added(tokenizer, json, id);
}

static ingot_status read_stages(ingot_tokenizer *tokenizer, ig_scan *scan, ig_string *scratch) {
    json_t *stages = tokenizer->stages;
    large_parts parts = {0};
    scan->at = ig_slice_starts(scan->text, ig_slice_of("\xef\xbb\xbf")) ? 3 : 0;
    IG_TRY(read_object(scan, stages, false, scratch, &parts));
    tokenizer->added_text = parts.added;
    const json_t *model = json_object_get(stages, "model");
    IG_TRY(choose_model(tokenizer, model, &parts));
    IG_TRY(ig_normalizer_read(&tokenizer->normalizer, json_object_get(stages, "normalizer")));
    IG_TRY(ig_splitter_read(&tokenizer->splitter, json_object_get(stages, "pre_tokenizer")));
    IG_TRY(read_model(tokenizer, model, &parts, scan, scratch));
    tokenizer->next_added_id = (int32_t)tokenizer->bpe.vocabulary.indexed;
    const json_t *added = json_object_get(stages, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        IG_TRY(
            ig_tokenizer_add(tokenizer, token, json_integer_value(json_object_get(token, "id"))));
    }
    IG_TRY(ig_framing_read(tokenizer, json_object_get(stages, "post_processor")));
    tokenizer->decoding.byte_level = tokenizer->splitter.byte_level;
    return ig_decoding_read(&tokenizer->decoding, json_object_get(stages, "decoder"));
}

ingot_status ig_tokenizer_read(ingot_tokenizer *tokenizer) {
    tokenizer->stages = json_object();
    tokenizer->added_ids = json_object();
    tokenizer->added_list = json_array();
    if (!tokenizer->stages || !tokenizer->added_ids || !tokenizer->added_list)
        return ig_fail_memory();
    ig_string scratch = {0};
    ig_scan scan = {tokenizer->source};
    ingot_status status = read_stages(tokenizer, &scan, &scratch);
    ig_string_free(&scratch);
    if (scan.damaged && scan.at == scan.text.length)
        return ig_fail(status, "it is cut off at line %zu; copy or download it again",
                       ig_scan_line(&scan));
    return scan.damaged ? ig_fail_in(status, "line %zu", ig_scan_line(&scan)) : status;
}
