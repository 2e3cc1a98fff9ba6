// Saving a tokenizer as the files from which transformers loads the same one.
#include "base/file.h"
#include "formats/json.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>

// Text without data removes the file: one left by another tokenizer would overrule the config.
static ingot_status save_text(const char *folder, const char *file, ig_slice text) {
    return text.data ? ig_file_write_in(folder, file, text.data, text.length)
                     : ig_remove_from(folder, file);
}

// Every added token, in the form of tokenizer.json; NULL if memory runs out.
static json_t *describe_added(const ingot_tokenizer *tokenizer) {
    json_t *list = json_array();
    for (size_t i = 0; list && i < json_array_size(tokenizer->added_list); i++) {
        json_t *known = json_array_get(tokenizer->added_list, i);
        json_int_t id = json_integer_value(json_object_get(known, "id"));
        json_t *token =
            json_pack("{sb}", "special", tokenizer->bpe.vocabulary.tokens.items[id].control);
        if (json_array_append_new(list, token) || json_object_update(token, known)) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

// tokenizer.json is saved as it came, except for its list of added tokens if the user added some.
static ingot_status save_source(const ingot_tokenizer *tokenizer, const json_t *added,
                                const char *folder) {
    ig_slice source = tokenizer->source, old = tokenizer->added_text;
    if (tokenizer->info.added_count == 0)
        return save_text(folder, "tokenizer.json", source);
    size_t start = old.data ? (size_t)(old.data - source.data)
                            : ig_slice_find(source, 0, ig_slice_of("{")) + 1;
    char *list;
    IG_TRY(ig_json_text(added, JSON_INDENT(2), &list));
    ig_writing out = {0};
    ig_put_bytes(&out, source.data, start);
    ig_put(&out, old.data ? " %s" : "\"added_tokens\": %s,", list);
    ig_put_bytes(&out, source.data + start + old.length, source.length - start - old.length);
    ingot_status status =
        out.status ? out.status : save_text(folder, "tokenizer.json", ig_string_slice(&out.text));
    ig_string_free(&out.text);
    free(list);
    return status;
}

// A config that lists the added tokens overrules tokenizer.json, so the two must agree.
static ingot_status list_added(json_t *config, const json_t *added) {
    json_t *by_id = json_object();
    if (json_object_set_new(config, "added_tokens_decoder", by_id))
        return ig_fail_memory();
    for (size_t i = 0; i < json_array_size(added); i++) {
        json_t *known = json_array_get(added, i), *token = json_object();
        ig_text key = ig_text_of("%d", (int)json_integer_value(json_object_get(known, "id")));
        if (json_object_set_new(by_id, key.text, token) || json_object_update(token, known))
            return ig_fail_memory();
        json_object_del(token, "id");
    }
    return INGOT_OK;
}

// The config holds the templates too, for the programs that do not look for their files.
static ingot_status list_templates(json_t *config, json_t *templates) {
    json_t *usual = json_object_get(templates, "default");
    json_object_del(config, "chat_template");
    if (json_object_size(templates) == (usual ? 1 : 0))
        return usual && json_object_set(config, "chat_template", usual) ? ig_fail_memory()
                                                                        : INGOT_OK;
    json_t *list = json_array();
    if (json_object_set_new(config, "chat_template", list))
        return ig_fail_memory();
    IG_EACH_MEMBER(member, templates)
        if (json_array_append_new(
                list, json_pack("{ss sO}", "name", member.key, "template", member.value)))
            return ig_fail_memory();
    return INGOT_OK;
}

// Whether transformers' class for Qwen2 would build the very stages that the tokenizer has.
static bool has_qwen2_stages(const ingot_tokenizer *tokenizer) {
    const ig_splitter *splitter = &tokenizer->splitter;
    const ig_split_step *words = &splitter->steps[0], *bytes = &splitter->steps[1];
    return ig_slice_is(ig_json_member(json_object_get(tokenizer->stages, "normalizer"), "type"),
                       "NFC") &&
           splitter->byte_level && splitter->count == 2 && words->pattern &&
           ig_slice_is(words->source, IG_WORDS_WITH("\\p{N}")) &&
           words->behavior == IG_SPLIT_ISOLATED && !bytes->pattern &&
           bytes->prefix == IG_PREFIX_NEVER && !tokenizer->bpe.ignore_merges;
}

// Beside a config.json of the type "qwen2", AutoTokenizer takes Qwen2Tokenizer whatever class the
// tokenizer's config names. That class adds <|endoftext|> for each of three tokens that the config
// does not mention, and builds its own stages unless the config has "trust_remote_code". In this
// file, that key only makes the class read tokenizer.json as it is; it lets no code run.
static ingot_status overrule_qwen2(const ingot_tokenizer *tokenizer, json_t *config,
                                   const char *folder) {
    json_t *model;
    IG_TRY(ig_json_read_if_sound(folder, "config.json", &model));
    bool is_qwen2 = ig_slice_is(ig_json_member(model, "model_type"), "qwen2");
    json_decref(model);
    if (!is_qwen2)
        return INGOT_OK;
    bool failed = json_object_update_missing_new(
                      config, json_pack("{sn sn sn}", "unk_token", "eos_token", "pad_token")) ||
                  (!has_qwen2_stages(tokenizer) &&
                   json_object_set_new(config, "trust_remote_code", json_true()));
    return failed ? ig_fail_memory() : INGOT_OK;
}

static ingot_status fill_config(const ingot_tokenizer *tokenizer, const json_t *added,
                                const char *folder, json_t *config) {
    if (json_object_update_missing(config, tokenizer->config))
        return ig_fail_memory();
    json_object_del(config, "auto_map");
    json_object_del(config, "tokenizer_file");
    json_object_del(config, "trust_remote_code");
    if (tokenizer->info.added_count > 0)
        IG_TRY(list_added(config, added));
    IG_TRY(list_templates(config, tokenizer->templates));
    return overrule_qwen2(tokenizer, config, folder);
}

// Given a class such as GPT2Tokenizer, transformers 5 builds that class's own stages in place of
// those in tokenizer.json, and SmolLM2's ids change. The plain class takes the file as it is.
static ingot_status save_config(const ingot_tokenizer *tokenizer, const json_t *added,
                                const char *folder) {
    json_t *config =
        json_pack("{ss s[ss*s]}", "tokenizer_class", "PreTrainedTokenizerFast", "model_input_names",
                  "input_ids", tokenizer->takes_types ? "token_type_ids" : NULL, "attention_mask");
    ingot_status status = fill_config(tokenizer, added, folder, config);
    if (!status)
        status = ig_json_write_changed(folder, "tokenizer_config.json", config, json_object());
    json_decref(config);
    return status;
}

// A name comes from a stranger's config, so one that is no plain file name stays in the config.
static ingot_status save_named_template(const char *folder, const char *name, ig_slice source) {
    char *inside = ig_path_join(folder, IG_TEMPLATE_FOLDER), *file = ig_format("%s.jinja", name);
    ingot_status status = inside && file ? INGOT_OK : INGOT_ERROR_MEMORY;
    if (!status && ig_path_stays_inside(file) && ig_path_name(file) == file) {
        status = ig_folder_create(inside);
        if (!status)
            status = save_text(inside, file, source);
    }
    free(inside);
    free(file);
    return status;
}

static ingot_status save_templates(const ingot_tokenizer *tokenizer, const char *folder) {
    const char *usual = tokenizer->info.chat_template;
    IG_TRY(save_text(folder, IG_TEMPLATE_FOLDER, (ig_slice){0}));
    IG_EACH_MEMBER(member, tokenizer->templates)
        if (strcmp(member.key, "default") != 0)
            IG_TRY(save_named_template(folder, member.key, ig_json_slice(member.value)));
    return save_text(folder, "chat_template.jinja",
                     usual ? ig_json_member(tokenizer->templates, "default") : (ig_slice){0});
}

ingot_status ingot_tokenizer_save(const ingot_tokenizer *tokenizer, const char *folder) {
    if (!tokenizer || !folder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "saving needs a tokenizer and a folder");
    json_t *added = describe_added(tokenizer);
    ingot_status status = added ? save_source(tokenizer, added, folder) : ig_fail_memory();
    if (!status)
        status = save_config(tokenizer, added, folder);
    json_decref(added);
    IG_TRY(status);
    IG_TRY(save_text(folder, "special_tokens_map.json", (ig_slice){0}));
    return save_templates(tokenizer, folder);
}
