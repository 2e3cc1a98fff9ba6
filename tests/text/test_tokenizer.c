#include "base/file.h"
#include "base/pool.h"
#include "base/random.h"
#include "formats/slice.h"
#include "text/fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS "'vocab': {'a': 0, 'b': 1, 'c': 2, 'ab': 3, 'bc': 4, 'abc': 5, 'aa': 6}"

#define PIECE_STAGES                                                                               \
    "'added_tokens': [{'id': 1, 'content': '<s>', 'special': true}],"                              \
    "'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', 'prepend_scheme': 'first',"      \
    " 'split': false},"                                                                            \
    "'decoder': {'type': 'Sequence', 'decoders': [{'type': 'ByteFallback'},"                       \
    " {'type': 'Metaspace', 'replacement': '▁'}]}"
#define PIECES                                                                                     \
    "'byte_fallback': true, 'fuse_unk': true, 'unk_token': '<unk>', 'vocab': {'<unk>': 0,"         \
    " '<s>': 1, '<0xC3>': 2, '<0xA9>': 3, '▁': 4, 'a': 5, '▁a': 6, '<': 7, 's': 8, '>': 9,"    \
    " '<s': 10, '\\u0000': 11}, 'merges': ['▁ a', '< s', '<s >']"

static ingot_tokenizer *load(const char *stages, const char *model) {
    ingot_tokenizer *tokenizer;
    put_tokenizer("tokenizer.json", stages, model);
    assert_ok(ingot_tokenizer_open("tokenizer.json", NULL, &tokenizer));
    return tokenizer;
}

// Valid until the next call.
static const char *ids_of(const ingot_tokenizer *tokenizer, const char *text,
                          const ingot_encode_desc *desc) {
    static char list[256];
    ingot_tokens tokens;
    assert_ok(ingot_tokenizer_encode(tokenizer, text, strlen(text), desc, &tokens));
    list[0] = '\0';
    for (size_t i = 0; i < IG_MIN(tokens.count, (size_t)20); i++)
        snprintf(list + strlen(list), 12, i ? " %d" : "%d", tokens.ids[i]);
    ingot_tokens_free(&tokens);
    return list;
}

static void both_forms_of_merges_give_the_same_ids(void **state) {
    (void)state;
    const char *models[] = {LETTERS ", 'merges': ['b c', 'a b', 'a a']",
                            "'merges': [['b', 'c'], ['a', 'b'], ['a', 'a']], " LETTERS};
    for (size_t i = 0; i < IG_COUNT(models); i++) {
        ingot_tokenizer *tokenizer = load("", models[i]);
        assert_string_equal(ids_of(tokenizer, "abc", NULL), "0 4");     // the lowest rank first
        assert_string_equal(ids_of(tokenizer, "aaaaa", NULL), "6 6 0"); // and then the leftmost
        assert_string_equal(ids_of(tokenizer, "a?b", NULL), "3");       // without an unknown token
        ingot_tokenizer_close(tokenizer);
    }
}

static void a_word_that_is_a_token_can_skip_the_merges(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = load("", LETTERS ", 'merges': ['b c'], 'ignore_merges': true");
    assert_string_equal(ids_of(tokenizer, "abc", NULL), "5");
    assert_string_equal(ids_of(tokenizer, "abcabc", NULL), "0 4 0 4");
    ingot_tokenizer_close(tokenizer);
}

// Each pair of letters has a lower rank than the one before, so the last letter of the word decides
// how the first are paired, however far away it is.
static void a_long_word_merges_as_a_whole(void **state) {
    (void)state;
    enum { COUNT = 3001, FIRST = 0x4e00 };
    ig_string model = {0}, word = {0};
    char part[64];
    assert_ok(ig_string_append(&model, ig_slice_of("'merges': [")));
    for (unsigned i = COUNT - 1; i > 0; i--) {
        snprintf(part, sizeof part, "'\\u%x \\u%x'%s", FIRST + i - 1, FIRST + i,
                 i > 1 ? "," : "], 'vocab': {");
        assert_ok(ig_string_append(&model, ig_slice_of(part)));
    }
    for (unsigned i = 0; i < COUNT; i++) {
        snprintf(part, sizeof part, "'\\u%x': %u, '\\u%x\\u%x': %u%c", FIRST + i, i, FIRST + i,
                 FIRST + i + 1, COUNT + i, i + 1 < COUNT ? ',' : '}');
        assert_ok(ig_string_append(&model, ig_slice_of(part)));
        assert_ok(ig_string_append_code(&word, (int32_t)(FIRST + i), 0));
    }
    ingot_tokenizer *tokenizer = load("", model.data);
    for (size_t letters = COUNT - 3; letters <= COUNT; letters++) {
        ingot_tokens tokens;
        size_t odd = letters % 2;
        assert_ok(ingot_tokenizer_encode(tokenizer, word.data, 3 * letters, NULL, &tokens));
        assert_int_equal(tokens.count, letters / 2 + odd);
        for (size_t i = odd; i < tokens.count; i++)
            assert_int_equal(tokens.ids[i], COUNT + 2 * i - odd);
        ingot_tokens_free(&tokens);
    }
    ig_string_free(&model);
    ig_string_free(&word);
    ingot_tokenizer_close(tokenizer);
}

static void the_mongolian_vowel_separator_is_not_a_space(void **state) {
    (void)state;
    const char *patterns[] = {"\\\\s", "[\\\\s]", "[^\\\\S]"};
    for (size_t i = 0; i < IG_COUNT(patterns); i++) {
        char stages[256];
        snprintf(
            stages, sizeof stages,
            "'pre_tokenizer': {'type': 'Split', 'behavior': 'Removed', 'pattern': {'Regex': '%s'}}",
            patterns[i]);
        ingot_tokenizer *tokenizer =
            load(stages, "'vocab': {'\u180e': 0, '\u2003': 1}, 'merges': []");
        assert_string_equal(ids_of(tokenizer, "\u2003\u180e", NULL), "0");
        ingot_tokenizer_close(tokenizer);
    }
}

static void pieces_fall_back_on_bytes(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = load(PIECE_STAGES, PIECES);
    assert_string_equal(ids_of(tokenizer, "a é", NULL), "6 4 2 3");
    assert_string_equal(ids_of(tokenizer, "a你好a", NULL), "6 0 5");
    assert_string_equal(ids_of(tokenizer, "<s>a", NULL), "1 5");
    // Nor may merges put a control token together again.
    assert_string_equal(ids_of(tokenizer, "<s>a", &(ingot_encode_desc){.literal = true}),
                        "4 10 9 5");
    ingot_tokens tokens;
    assert_ok(ingot_tokenizer_encode(tokenizer, "a\0", 2, NULL, &tokens));
    assert_int_equal(tokens.count, 2);
    assert_int_equal(tokens.ids[1], 11); // a key that jansson refuses
    ingot_tokens_free(&tokens);
    ingot_tokenizer_close(tokenizer);
}

static void assert_pushed(ingot_decoder *decoder, int32_t id, bool last, const char *want) {
    const char *text;
    size_t bytes;
    assert_ok(ingot_decoder_push(decoder, &id, 1, last, &text, &bytes));
    assert_string_equal(text, want);
    assert_int_equal(bytes, strlen(want));
}

static void decoding_never_splits_a_character(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = load(PIECE_STAGES, PIECES);
    ingot_decoder *decoder;
    assert_ok(ingot_decoder_new(tokenizer, &(ingot_decoder_desc){.skip_control = true}, &decoder));
    assert_pushed(decoder, 1, false, "");
    assert_pushed(decoder, 6, false, "a");
    assert_pushed(decoder, 2, false, "");
    assert_pushed(decoder, 3, false, "é");
    assert_pushed(decoder, 3, false, "\ufffd");
    assert_pushed(decoder, 2, false, "");
    assert_pushed(decoder, 6, false, "\ufffd a");
    assert_pushed(decoder, 99, false, "");
    assert_pushed(decoder, -1, false, "");
    assert_pushed(decoder, 2, true, "\ufffd");
    assert_pushed(decoder, 6, false, "a");
    ingot_decoder_free(decoder);
    assert_ok(ingot_decoder_new(tokenizer, &(ingot_decoder_desc){.continues = true}, &decoder));
    ingot_tokenizer_close(tokenizer); // the decoder still holds it
    assert_pushed(decoder, 6, false, " a");
    assert_pushed(decoder, 1, false, "<s>");
    ingot_decoder_free(decoder);
}

static void bytes_need_no_files_and_save_as_themselves(void **state) {
    (void)state;
    put_file("out/chat_template.jinja", "of another model");
    put_file("out/special_tokens_map.json", "{\"eos_token\": \"a\"}");
    for (int round = 0; round < 2; round++) {
        ingot_tokenizer *tokenizer;
        assert_ok(ingot_tokenizer_open(round ? "out" : NULL, NULL, &tokenizer));
        const ingot_tokenizer_info *info = ingot_tokenizer_get_info(tokenizer);
        assert_true(info->vocabulary == 257 && info->end == 256 && info->start == -1);
        assert_null(info->chat_template);
        assert_string_equal(ids_of(tokenizer, "a é\n<|endoftext|>", NULL), "97 32 195 169 10 256");
        assert_ok(ingot_tokenizer_save(tokenizer, "out"));
        ingot_tokenizer_close(tokenizer);
    }
    assert_folder_holds("out", "tokenizer.json tokenizer_config.json");
}

static void added_tokens_take_the_next_ids_and_are_saved(void **state) {
    (void)state;
    const char *const stages[] = {"", "'added_tokens': []"};
    for (size_t i = 0; i < 2 * IG_COUNT(stages); i++) {
        bool saved = i % 2;
        if (!saved)
            put_tokenizer("model/tokenizer.json", stages[i / 2], LETTERS ", 'merges': []");
        ingot_tokenizer *tokenizer;
        ingot_tokenizer_desc desc = {.add_tokens = saved ? NULL : "<x>, bc,<y>,<x>"};
        assert_ok(ingot_tokenizer_open("model", &desc, &tokenizer));
        const ingot_tokenizer_info *info = ingot_tokenizer_get_info(tokenizer);
        assert_int_equal(info->vocabulary, 9);
        assert_int_equal(info->added_count, saved ? 0 : 3);
        if (!saved)
            assert_memory_equal(info->added_ids, ((int32_t[]){7, 4, 8}), 3 * sizeof(int32_t));
        assert_string_equal(ids_of(tokenizer, "a<y>bc<x>", NULL), "0 8 4 7");
        assert_string_equal(ids_of(tokenizer, "bc", &(ingot_encode_desc){.literal = true}), "1 2");
        assert_ok(ingot_tokenizer_save(tokenizer, "model"));
        assert_ok(ig_remove("model/tokenizer_config.json")); // tokenizer.json alone must do
        ingot_tokenizer_close(tokenizer);
    }
    ingot_tokenizer *tokenizer;
    assert_refused(
        ingot_tokenizer_open(NULL, &(ingot_tokenizer_desc){.add_tokens = "<x>,"}, &tokenizer),
        INGOT_ERROR_ARGUMENT, "a name is empty");
}

static void assert_end_is(int32_t id) {
    ingot_tokenizer *tokenizer;
    assert_ok(ingot_tokenizer_open("model", NULL, &tokenizer));
    assert_int_equal(ingot_tokenizer_get_info(tokenizer)->end, id);
    ingot_tokenizer_close(tokenizer);
}

static void the_files_beside_it_name_the_end_token(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = letter_tokenizer(NULL);
    assert_string_equal(ids_of(tokenizer, "a", NULL), "256 97");
    assert_string_equal(ids_of(tokenizer, "a", &(ingot_encode_desc){.bare = true}), "97");
    ingot_tokenizer_close(tokenizer);
    put_file("model/tokenizer_config.json", "{}");
    assert_end_is(257);
    put_file("model/config.json", "{\"eos_token_id\": [258, 257]}");
    assert_end_is(258);
    put_file("model/special_tokens_map.json", "{\"eos_token\": {\"content\": \"<|done|>\"}}");
    assert_end_is(259);
    put_file("model/tokenizer_config.json", "{\"eos_token\": \"<new>\", \"added_tokens_decoder\": "
                                            "{\"260\": {\"content\": \"<new>\"}}}");
    assert_end_is(260);
}

static void what_would_be_wrong_is_refused_by_name(void **state) {
    (void)state;
    const ingot_status no = INGOT_ERROR_UNSUPPORTED, bad = INGOT_ERROR_FORMAT;
#define PLAIN LETTERS ", 'merges': []"
#define SPLIT(regex)                                                                               \
    "'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" regex "'}" \
    "}"
    const struct {
        const char *stages, *model;
        ingot_status status;
        const char *words;
    } cases[] = {
        {"", "'type': 'WordLevel', 'vocab': {}", no, "tokenizer.json: the model 'WordLevel'"},
        {"", "'type': 'Unigram', 'vocab': [['a', 0.0]], 'unk_id': 1", no, "'unk_id'"},
        {"", "'type': 'Unigram', 'vocab': [['a', null]]", bad, "'a' needs a score"},
        {"", LETTERS ", 'max_input_chars_per_word': 9, 'unk_token': '?'", bad, "unknown token"},
        {"'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': 'CAAAAA=='}", PLAIN, bad,
         "is cut off"},
        {"", PLAIN ", 'dropout': 0.1", no, "'dropout'"},
        {"", PLAIN ", 'end_of_word_suffix': '</w>'", no, "'end_of_word_suffix'"},
        {"'normalizer': {'type': 'Nmt'}", PLAIN, no, "normalizer 'Nmt'"},
        {"'pre_tokenizer': {'type': 'Whitespace'}", PLAIN, no, "pre-tokenizer 'Whitespace'"},
        {"'post_processor': {'type': 'New'}", PLAIN, no, "post-processor 'New'"},
        {"'decoder': {'type': 'CTC'}", PLAIN, no, "decoder 'CTC'"},
        {SPLIT("a\\\\w"), PLAIN, no, "from '\\w'"},
        {SPLIT("[a[b]]"), PLAIN, no, "from '[b]]'"},
        {SPLIT("a*"), PLAIN, no, "can match nothing"},
        {SPLIT("(a"), PLAIN, no, "cannot compile"},
        {"", LETTERS ", 'merges': ['c a']", bad, "the merge that makes 'ca'"},
        {"", LETTERS ", 'merges': ['abc']", bad, "not two tokens"},
        {"", "'vocab': {'a': 0, 'b': 0}, 'merges': []", bad, "two tokens have the id 0"},
        {"", "'vocab': {'a': 2000000000}, 'merges': []", no, "past the limit"},
        {"'added_tokens': [{'id': 9, 'content': 'x'}]", PLAIN, bad, "its place gives it 7"},
    };
    ingot_tokenizer *tokenizer;
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        put_tokenizer("tokenizer.json", cases[i].stages, cases[i].model);
        assert_refused(ingot_tokenizer_open(".", NULL, &tokenizer), cases[i].status,
                       cases[i].words);
        assert_null(tokenizer);
    }
    put_file("tokenizer.json", "{\"model\": {\n\"vocab\": {\"a");
    assert_refused(ingot_tokenizer_open(".", NULL, &tokenizer), bad, "cut off at line 2");
    assert_ok(ig_remove("tokenizer.json"));
    assert_refused(ingot_tokenizer_open(".", NULL, &tokenizer), INGOT_ERROR_NOT_FOUND,
                   "tokenizer.json");

    ingot_tokens tokens;
    tokenizer = load(SPLIT("(a+)+b"), PLAIN);
    assert_refused(ingot_tokenizer_encode(tokenizer, "a\xff", 2, NULL, &tokens),
                   INGOT_ERROR_ARGUMENT, "not UTF-8 from byte 1");
    const char *runaway = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaacb";
    assert_refused(ingot_tokenizer_encode(tokenizer, runaway, strlen(runaway), NULL, &tokens), no,
                   "limit");
    ingot_tokenizer_close(tokenizer);
}

// The first pattern backs out of each run of spaces once. The second takes thousands of steps at
// every letter, which one search alone would be allowed.
static void a_patterns_work_is_in_line_with_the_text(void **state) {
    (void)state;
    static char text[200000];
    ingot_tokens tokens;
    ingot_tokenizer *tokenizer = load(SPLIT("\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|."), PLAIN);
    memset(text, ' ', sizeof text - 1);
    text[sizeof text - 1] = 'a';
    assert_ok(ingot_tokenizer_encode(tokenizer, text, sizeof text, NULL, &tokens));
    ingot_tokens_free(&tokens);
    ingot_tokenizer_close(tokenizer);
    tokenizer = load(SPLIT("(a|.){1,15}b|."), PLAIN);
    memset(text, 'a', sizeof text);
    assert_refused(ingot_tokenizer_encode(tokenizer, text, sizeof text / 10, NULL, &tokens),
                   INGOT_ERROR_UNSUPPORTED, "limit");
    ingot_tokenizer_close(tokenizer);
}

typedef struct round_trip {
    const ingot_tokenizer *tokenizer;
    bool right[16];
} round_trip;

static void encode_and_decode(void *context, size_t index, int thread) {
    (void)thread;
    round_trip *trip = context;
    static const char *const PARTS[] = {"a", "aa", " ", " a", "é", "<s>", "<", "s>"};
    ig_random random = {index};
    char text[8192] = "a";
    for (size_t used = 1; used < sizeof text - 8;)
        used += (size_t)snprintf(text + used, 8, "%s",
                                 PARTS[ig_random_below(&random, IG_COUNT(PARTS))]);
    ingot_tokens tokens;
    ingot_decoder *decoder = NULL;
    const char *back;
    trip->right[index] =
        !ingot_tokenizer_encode(trip->tokenizer, text, strlen(text),
                                &(ingot_encode_desc){index & 1, index & 2}, &tokens) &&
        !ingot_decoder_new(trip->tokenizer, NULL, &decoder) &&
        !ingot_decoder_push(decoder, tokens.ids, tokens.count, true, &back, NULL) &&
        !strcmp(back, text);
    ingot_decoder_free(decoder);
    ingot_tokens_free(&tokens);
}

static void threads_share_a_tokenizer(void **state) {
    (void)state;
    ingot_tokenizer *tokenizer = load(PIECE_STAGES, PIECES);
    round_trip trip = {tokenizer};
    ig_pool *pool;
    assert_ok(ig_pool_new(4, &pool));
    ig_pool_run(pool, IG_COUNT(trip.right), encode_and_decode, &trip);
    for (size_t i = 0; i < IG_COUNT(trip.right); i++)
        require(trip.right[i], "the text of seed %zu came back changed", i);
    ig_pool_free(pool);
    ingot_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(both_forms_of_merges_give_the_same_ids),
        scratch_test(a_word_that_is_a_token_can_skip_the_merges),
        scratch_test(a_long_word_merges_as_a_whole),
        scratch_test(the_mongolian_vowel_separator_is_not_a_space),
        scratch_test(pieces_fall_back_on_bytes),
        scratch_test(decoding_never_splits_a_character),
        scratch_test(bytes_need_no_files_and_save_as_themselves),
        scratch_test(added_tokens_take_the_next_ids_and_are_saved),
        scratch_test(the_files_beside_it_name_the_end_token),
        scratch_test(what_would_be_wrong_is_refused_by_name),
        scratch_test(a_patterns_work_is_in_line_with_the_text),
        scratch_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
