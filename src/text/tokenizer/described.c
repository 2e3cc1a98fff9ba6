// Tokenizers that come without a tokenizer.json: that of bytes, and BERT's vocab.txt. Each is
// described as such a file, so that reading and saving it need nothing special.
#include "formats/json.h"
#include "text/tokenizer/tokenizer.h"

enum { BYTES_END = 256 };

// Frees `all`, where NULL is taken for memory that ran out.
static ingot_status read_description(ingot_tokenizer *tokenizer, json_t *all) {
    char *text;
    ingot_status status = ig_json_text(all, JSON_INDENT(2), &text);
    json_decref(all);
    IG_TRY(status);
    tokenizer->source = ig_slice_of(text);
    return ig_tokenizer_read(tokenizer);
}

static json_t *control_token(json_int_t id, const char *content) {
    return json_pack("{sI ss sb sb sb sb sb}", "id", id, "content", content, "single_word", false,
                     "lstrip", false, "rstrip", false, "normalized", false, "special", true);
}

ingot_status ig_tokenizer_of_bytes(ingot_tokenizer *tokenizer) {
    json_t *vocab = json_object();
    ig_string spelling = {0};
    bool failed = false;
    for (int byte = 0; byte < BYTES_END && !failed; byte++) {
        ig_string_clear(&spelling);
        failed = ig_string_append_code(&spelling, ig_byte_character((unsigned char)byte), 0) ||
                 json_object_set_new(vocab, spelling.data, json_integer(byte));
    }
    ig_string_free(&spelling);
    json_t *level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                              "trim_offsets", false, "use_regex", false);
    json_t *all =
        json_pack("{ss s[o] sO so s{ss sO s[]}}", "version", "1.0", "added_tokens",
                  control_token(BYTES_END, "<|endoftext|>"), "pre_tokenizer", level, "decoder",
                  level, "model", "type", "BPE", "vocab", failed ? NULL : vocab, "merges");
    json_decref(vocab);
    return read_description(tokenizer, all);
}

static ingot_status read_lines(ig_slice text, json_t *vocab) {
    if (ig_slice_starts(text, ig_slice_of("\xef\xbb\xbf")))
        text = ig_slice_from(text, 3);
    IG_TRY(ig_check_utf8(text));
    json_int_t id = 0;
    for (size_t at = 0, end; at < text.length && id <= IG_MOST_TOKENS; at = end + 1) {
        end = IG_MIN(ig_slice_find(text, at, ig_slice_of("\n")), text.length);
        size_t length = end - at - (end > at && text.data[end - 1] == '\r');
        if (json_object_setn_new(vocab, text.data + at, length, json_integer(id++)))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

enum { UNKNOWN, START, SEPARATOR, NEEDED_NAMES, NAMES = 5 };

// Finds the control tokens, under the config's names for them or else BERT's.
static ingot_status name_controls(const json_t *config, const json_t *vocab, json_t *added,
                                  const char *names[NAMES]) {
    static const char *const KEYS[NAMES][2] = {{"unk_token", "[UNK]"},
                                               {"cls_token", "[CLS]"},
                                               {"sep_token", "[SEP]"},
                                               {"pad_token", "[PAD]"},
                                               {"mask_token", "[MASK]"}};
    for (int i = 0; i < NAMES; i++) {
        ig_slice name = ig_token_content(json_object_get(config, KEYS[i][0]));
        names[i] = name.length > 0 ? name.data : KEYS[i][1];
        const json_t *id = json_object_get(vocab, names[i]);
        if (!id && i < NEEDED_NAMES)
            return ig_fail(INGOT_ERROR_FORMAT, "it lacks the %s, '%s'", KEYS[i][0], names[i]);
        if (id && json_array_append_new(added, control_token(json_integer_value(id), names[i])))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

static json_t *describe_bert(const json_t *config, json_t *vocab, json_t *added,
                             const char *names[NAMES]) {
    bool lowercase = ig_json_flag(config, "do_lower_case", true);
    json_t *normalizer = json_pack(
        "{ss sb sb sb sb}", "type", "BertNormalizer", "clean_text", true, "handle_chinese_chars",
        ig_json_flag(config, "tokenize_chinese_chars", true), "strip_accents",
        ig_json_flag(config, "strip_accents", lowercase), "lowercase", lowercase);
    json_t *framing = json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "cls", names[START],
                                json_object_get(vocab, names[START]), "sep", names[SEPARATOR],
                                json_object_get(vocab, names[SEPARATOR]));
    json_t *model = json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token", names[UNKNOWN],
                              "continuing_subword_prefix", "##", "max_input_chars_per_word", 100,
                              "vocab", vocab);
    return json_pack("{ss sO so s{ss} so s{ss ss sb} so}", "version", "1.0", "added_tokens", added,
                     "normalizer", normalizer, "pre_tokenizer", "type", "BertPreTokenizer",
                     "post_processor", framing, "decoder", "type", "WordPiece", "prefix", "##",
                     "cleanup", true, "model", model);
}

ingot_status ig_tokenizer_of_lines(ingot_tokenizer *tokenizer, ig_slice text) {
    const json_t *config = tokenizer->config;
    ig_slice class = ig_json_member(config, "tokenizer_class");
    bool is_bert = class.length == 0 || ig_slice_starts(class, ig_slice_of("BertTokenizer")) ||
                   ig_slice_starts(class, ig_slice_of("DistilBertTokenizer"));
    if (!is_bert || !ig_json_flag(config, "do_basic_tokenize", true))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "it is only read for BertTokenizer with do_basic_tokenize; save a "
                       "tokenizer.json beside it");
    json_t *vocab = json_object(), *added = json_array();
    const char *names[NAMES];
    ingot_status status = read_lines(text, vocab);
    if (!status)
        status = name_controls(config, vocab, added, names);
    if (!status)
        status = read_description(tokenizer, describe_bert(config, vocab, added, names));
    json_decref(vocab);
    json_decref(added);
    return status;
}
