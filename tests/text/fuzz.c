#include "text/fuzz.h"

#include "ingot/dataset.h"
#include "text/jinja/jinja.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void insist(bool truth) {
    if (!truth)
        abort();
}

// Without the flush to the disk that the library's own writer makes.
static void put_bytes(const char *path, const void *data, size_t bytes) {
    (void)remove(path); // some file systems flush a file that is overwritten
    FILE *file = fopen(path, "wb");
    insist(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

static int verdict(ingot_status status) {
    insist(!status || ingot_error_message()[0]);
    return status ? -1 : 0;
}

int fuzz_template(const uint8_t *data, size_t bytes) {
    ig_slice source = {(const char *)data, bytes};
    source.length = ig_utf8_valid_length(source);
    ig_template *template;
    ingot_status status = ig_template_parse(source, &template);
    if (status)
        return verdict(status);
    json_t *messages = json_pack("[{ss ss} {ss sf}]", "role", "user", "content", " é😀\n", "role",
                                 "assistant", "n", 0.5);
    ig_render *render;
    ig_string text = {0};
    insist(!ig_render_new(0, &render));
    ig_render_define(render, "m", ig_value_import(render, messages, IG_MARK_LITERAL));
    status = ig_render_finish(render, template, &text);
    insist(ig_utf8_valid_length(ig_string_slice(&text)) == text.length);
    ig_string_free(&text);
    json_decref(messages);
    ig_template_free(template);
    return verdict(status);
}

int fuzz_tokenizer(const uint8_t *data, size_t bytes) {
    static const char TEXT[] = "a b<s> é e\u0301 12😀\n\nabc  <s>";
    put_bytes("tokenizer.json", data, bytes);
    ingot_tokenizer *tokenizer;
    ingot_status status = ingot_tokenizer_load("tokenizer.json", NULL, &tokenizer);
    if (status)
        return verdict(status);
    ingot_tokens tokens;
    ingot_decoder *decoder;
    ig_slice text = {0};
    status = ingot_tokenizer_encode(tokenizer, TEXT, strlen(TEXT), bytes % 4, &tokens);
    for (size_t i = 0; i < tokens.count; i++)
        insist(tokens.ids[i] >= 0 &&
               tokens.ids[i] < ingot_tokenizer_describe(tokenizer)->vocabulary);
    insist(!ingot_decoder_new(tokenizer, NULL, &decoder));
    insist(!ingot_decoder_push(decoder, tokens.ids, tokens.count, true, &text.data, &text.length));
    insist(ig_utf8_valid_length(text) == text.length);
    ingot_decoder_free(decoder);
    ingot_tokens_free(&tokens);
    ingot_tokenizer_free(tokenizer);
    return verdict(status);
}

// The first byte picks the file's name and the options.
int fuzz_data(const uint8_t *data, size_t bytes) {
    static const char *const PATHS[] = {"a.jsonl", "a.csv", "a.tsv", "a.txt"};
    static const char TEMPLATE[] =
        "{{ tools | tojson }}{% for m in messages %}{{ m | tojson }}{{ eos_token }}{% endfor %}";
    static ingot_tokenizer *tokenizer; // kept, since making it takes longer than the rest
    if (!tokenizer) {
        put_bytes("chat.jinja", TEMPLATE, strlen(TEMPLATE));
        insist(!ingot_tokenizer_load(NULL, &(ingot_tokenizer_desc){"chat.jinja"}, &tokenizer));
    }
    if (bytes == 0)
        return -1;
    put_bytes(PATHS[data[0] % 4], data + 1, bytes - 1);
    ingot_dataset_desc desc = {.max_length = 256,
                               .vocabulary = 257,
                               .threads = 1,
                               .chat = data[0] & 4,
                               .conversation_field = data[0] & 8 ? "id" : NULL};
    ingot_dataset *dataset;
    insist(!ingot_dataset_new(tokenizer, &desc, &dataset));
    ingot_status status = ingot_dataset_add_file(dataset, PATHS[data[0] % 4]);
    insist(status ? strstr(ingot_error_message(), PATHS[data[0] % 4]) != NULL
                  : ingot_dataset_describe(dataset)->targets > 0);
    ingot_dataset_free(dataset);
    return verdict(status);
}
