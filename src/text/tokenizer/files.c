// Opening a tokenizer from the files in a model's folder.
#include "base/file.h"
#include "formats/folder.h"
#include "formats/json.h"
#include "text/chat.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_TEMPLATE_BYTES = 1 << 20 };

static ingot_status read_source(ingot_tokenizer *tokenizer, const char *path, bool lines) {
    char *text;
    size_t bytes;
    IG_TRY(ig_file_read(path, IG_JSON_MOST_BYTES, &text, &bytes));
    if (!lines)
        tokenizer->source = (ig_slice){text, bytes};
    ingot_status status = ig_refuse_lfs_pointer(path, text, bytes);
    if (!status) {
        status = lines ? ig_tokenizer_of_lines(tokenizer, (ig_slice){text, bytes})
                       : ig_tokenizer_read(tokenizer);
        if (status)
            ig_error_prefix("%s", path);
    }
    if (lines)
        free(text);
    return status;
}

static ingot_status set_text(json_t *object, const char *key, ig_slice text) {
    return json_object_set_new(object, key, json_stringn(text.data, text.length)) ? ig_fail_memory()
                                                                                  : INGOT_OK;
}

static ingot_status read_template(json_t *templates, ig_slice name, const char *path) {
    char *data;
    size_t bytes;
    IG_TRY(ig_file_read(path, MOST_TEMPLATE_BYTES, &data, &bytes));
    ig_slice text = {data, bytes};
    if (ig_slice_starts(text, ig_slice_of("\xef\xbb\xbf")))
        text = ig_slice_from(text, 3);
    ingot_status status = INGOT_OK;
    if (ig_utf8_valid_length(text) < text.length || ig_utf8_valid_length(name) < name.length)
        status = ig_fail(INGOT_ERROR_FORMAT, "%s is not UTF-8; convert it", path);
    else if (json_object_setn_new(templates, name.data, name.length,
                                  json_stringn(text.data, text.length)))
        status = ig_fail_memory();
    free(data);
    return status;
}

static ingot_status read_named_template(json_t *templates, ig_folder *folder, const char *file) {
    ig_slice name = ig_slice_of(file), ending = ig_slice_of(".jinja");
    if (!ig_slice_ends(name, ending) || file[0] == '.')
        return INGOT_OK;
    char *inside = ig_format(IG_TEMPLATE_FOLDER "/%s", file), *path = NULL;
    ingot_status status = inside ? ig_folder_find(folder, inside, &path) : INGOT_ERROR_MEMORY;
    if (path)
        status =
            read_template(templates, ig_slice_part(name, 0, name.length - ending.length), path);
    free(inside);
    free(path);
    return status;
}

// A repository on the hub is not listed, so it is asked for the one template that chats use.
static ingot_status read_named_templates(json_t *templates, ig_folder *folder) {
    if (ig_folder_is_hub(folder))
        return read_named_template(templates, folder, "tool_use.jinja");
    char *path = ig_path_join(ig_folder_name(folder), IG_TEMPLATE_FOLDER);
    ig_names files = {0};
    ingot_status status = !path                ? INGOT_ERROR_MEMORY
                          : ig_is_folder(path) ? ig_folder_list(path, &files)
                                               : INGOT_OK;
    for (size_t i = 0; i < files.count && !status; i++)
        status = read_named_template(templates, folder, files.items[i]);
    ig_names_free(&files);
    free(path);
    return status;
}

// The config holds one template, or a list of them by name. As in transformers, files overrule it.
// transformers writes the files of named templates only beside chat_template.jinja.
static ingot_status read_templates(ingot_tokenizer *tokenizer, ig_folder *folder) {
    json_t *templates = tokenizer->templates;
    char *path;
    IG_TRY(ig_folder_find(folder, "chat_template.jinja", &path));
    ingot_status status = path ? read_template(templates, ig_slice_of("default"), path) : INGOT_OK;
    if (!status && (path || !ig_folder_is_hub(folder)))
        status = read_named_templates(templates, folder);
    free(path);
    if (status || json_object_size(templates) > 0)
        return status;
    json_t *given = json_object_get(tokenizer->config, "chat_template");
    bool failed = json_is_string(given) && json_object_set(templates, "default", given);
    for (size_t i = 0; i < json_array_size(given) && !failed; i++) {
        json_t *source = json_object_get(json_array_get(given, i), "template");
        const char *name = ig_json_member(json_array_get(given, i), "name").data;
        failed = json_is_string(source) && json_object_set(templates, name, source);
    }
    return failed ? ig_fail_memory() : INGOT_OK;
}

// Where the tokenizer's own files name no start or end token, as GPT-2's do not, the model's may.
static ingot_status borrow_token(ingot_tokenizer *tokenizer, const json_t *model, const char *key,
                                 const char *model_key) {
    if (json_object_get(tokenizer->config, key))
        return INGOT_OK;
    const json_t *value = json_object_get(model, model_key);
    value = json_is_array(value) ? json_array_get(value, 0) : value;
    int64_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    const ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    if (!ig_vocabulary_has(vocabulary, id) || !vocabulary->tokens.items[id].added)
        return INGOT_OK;
    return set_text(tokenizer->config, key, ig_vocabulary_spelling(vocabulary, (int32_t)id));
}

static bool lists_types(const json_t *inputs) {
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (ig_slice_is(ig_json_slice(json_array_get(inputs, i)), "token_type_ids"))
            return true;
    return false;
}

// transformers has these from the tokenizer's class, which a saved tokenizer does not name.
static ingot_status borrow_from_model(ingot_tokenizer *tokenizer, ig_folder *folder) {
    json_t *model;
    IG_TRY(ig_folder_read_json(folder, "config.json", &model));
    tokenizer->takes_types = ig_slice_is(ig_json_member(model, "model_type"), "bert") ||
                             lists_types(json_object_get(tokenizer->config, "model_input_names"));
    ingot_status status = borrow_token(tokenizer, model, "bos_token", "bos_token_id");
    if (!status)
        status = borrow_token(tokenizer, model, "eos_token", "eos_token_id");
    if (!status)
        status = borrow_token(tokenizer, model, "pad_token", "pad_token_id");
    json_decref(model);
    return status;
}

static ingot_status read_settings(ingot_tokenizer *tokenizer, ig_folder *folder) {
    static const char *const FILES[] = {"tokenizer_config.json", "special_tokens_map.json"};
    for (size_t i = 0; i < IG_COUNT(FILES); i++) {
        json_t *object;
        IG_TRY(ig_folder_read_json(folder, FILES[i], &object));
        // As in transformers, the map overrules only a config from before it listed added tokens.
        bool settled = json_object_get(tokenizer->config, "added_tokens_decoder");
        bool failed = object && (settled ? json_object_update_missing_new
                                         : json_object_update_new)(tokenizer->config, object);
        if (failed)
            return ig_fail_memory();
    }
    return INGOT_OK;
}

// Older BERT models have only a vocab.txt.
static ingot_status read_from(ingot_tokenizer *tokenizer, ig_folder *folder, bool has_source) {
    char *json = NULL, *lines = NULL;
    ingot_status status = has_source ? INGOT_OK : ig_folder_find(folder, "tokenizer.json", &json);
    if (!status && !has_source && !json)
        status = ig_folder_find(folder, "vocab.txt", &lines);
    if (!status && !has_source && !json && !lines)
        status = ig_folder_get(folder, "tokenizer.json", &json);
    if (!status)
        status = read_settings(tokenizer, folder);
    if (!status && !has_source)
        status = read_source(tokenizer, lines ? lines : json, lines != NULL);
    free(json);
    free(lines);
    IG_TRY(status);
    IG_TRY(borrow_from_model(tokenizer, folder));
    return read_templates(tokenizer, folder);
}

static ingot_status read_folder(ingot_tokenizer *tokenizer, const char *path,
                                const ingot_hub_desc *hub) {
    bool is_file =
        !ig_is_folder(path) && (ig_path_exists(path) || ig_path_ends_with(path, ".json"));
    if (is_file)
        IG_TRY(read_source(tokenizer, path, false));
    char *name = is_file ? ig_path_folder(path) : ig_format("%s", path);
    ig_folder *folder = NULL;
    ingot_status status = name ? ig_folder_open(name, hub, &folder) : INGOT_ERROR_MEMORY;
    if (!status)
        status = read_from(tokenizer, folder, is_file);
    ig_folder_close(folder);
    free(name);
    return status;
}

static ingot_status add_special(ingot_tokenizer *tokenizer, ig_slice content, int32_t id) {
    json_t *token = json_pack("{ss% sb}", "content", content.data, content.length, "special", 1);
    ingot_status status = token ? ig_tokenizer_add(tokenizer, token, id) : ig_fail_memory();
    json_decref(token);
    return status;
}

// A token that the config names is a control token. It may be written as text or as an object.
static ingot_status name_token(ingot_tokenizer *tokenizer, const json_t *json, int32_t *id) {
    ig_slice content = ig_token_content(json);
    *id = content.length > 0 ? ig_tokenizer_find(tokenizer, content) : -1;
    return *id < 0 ? INGOT_OK : add_special(tokenizer, content, *id);
}

static ingot_status name_tokens(ingot_tokenizer *tokenizer) {
    json_t *config = tokenizer->config;
    IG_EACH_MEMBER(member, json_object_get(config, "added_tokens_decoder"))
        if (ig_tokenizer_find(tokenizer, ig_token_content(member.value)) >= 0 ||
            strtoll(member.key, NULL, 10) == tokenizer->next_added_id)
            IG_TRY(ig_tokenizer_add(tokenizer, member.value, strtoll(member.key, NULL, 10)));
    int32_t id;
    IG_EACH_MEMBER(member, config) {
        if (ig_slice_ends(ig_slice_of(member.key), ig_slice_of("_token")))
            IG_TRY(name_token(tokenizer, member.value, &id));
        bool is_list = ig_slice_ends(ig_slice_of(member.key), ig_slice_of("_special_tokens"));
        for (size_t i = 0; is_list && i < json_array_size(member.value); i++)
            IG_TRY(name_token(tokenizer, json_array_get(member.value, i), &id));
    }
    static const char *const USUAL_ENDS[] = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};
    for (size_t i = 0; i < IG_COUNT(USUAL_ENDS) && !json_object_get(config, "eos_token"); i++)
        if (json_object_get(tokenizer->added_ids, USUAL_ENDS[i]))
            IG_TRY(set_text(config, "eos_token", ig_slice_of(USUAL_ENDS[i])));
    IG_TRY(name_token(tokenizer, json_object_get(config, "bos_token"), &tokenizer->info.start));
    return name_token(tokenizer, json_object_get(config, "eos_token"), &tokenizer->info.end);
}

static ingot_status add_named_token(ingot_tokenizer *tokenizer, ig_slice name) {
    if (name.length == 0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a name is empty; write them as in '<think>,</think>'");
    int32_t id = ig_tokenizer_find(tokenizer, name);
    id = id < 0 ? tokenizer->next_added_id : id;
    IG_TRY(add_special(tokenizer, name, id));
    return ig_ids_include(&tokenizer->named_ids, id);
}

static ingot_status add_named_tokens(ingot_tokenizer *tokenizer, ig_slice names) {
    IG_TRY(ig_check_utf8(names));
    for (size_t at = 0, end; at <= names.length; at = end + 1) {
        end = IG_MIN(ig_slice_find(names, at, ig_slice_of(",")), names.length);
        IG_TRY(add_named_token(tokenizer, ig_slice_trim(ig_slice_part(names, at, end))));
    }
    tokenizer->info.added_ids = tokenizer->named_ids.items;
    tokenizer->info.added_count = tokenizer->named_ids.count;
    return INGOT_OK;
}

// Without data if there is no such template.
static ig_slice template_named(const ingot_tokenizer *tokenizer, const char *name) {
    ig_slice source = ig_json_member(tokenizer->templates, name);
    return source.length > 0 ? source : (ig_slice){0};
}

static ingot_status load(ingot_tokenizer *tokenizer, const char *path,
                         const ingot_tokenizer_desc *desc) {
    tokenizer->config = json_object();
    tokenizer->templates = json_object();
    if (!tokenizer->config || !tokenizer->templates)
        return ig_fail_memory();
    IG_TRY(path ? read_folder(tokenizer, path, &desc->hub) : ig_tokenizer_of_bytes(tokenizer));
    if (desc->chat_template) {
        json_object_clear(tokenizer->templates);
        IG_TRY(read_template(tokenizer->templates, ig_slice_of("default"), desc->chat_template));
    }
    ingot_status status = name_tokens(tokenizer);
    if (status)
        return ig_fail_in(status, "the tokenizer_config.json of %s", path ? path : "bytes");
    if (desc->add_tokens && *desc->add_tokens)
        status = add_named_tokens(tokenizer, ig_slice_of(desc->add_tokens));
    if (status)
        return ig_fail_in(status, "the tokens to add");
    ig_added_sort(&tokenizer->added);
    ig_added_sort(&tokenizer->added_normalized);
    tokenizer->info.vocabulary = (int32_t)tokenizer->bpe.vocabulary.tokens.count;
    tokenizer->info.end_of_turn = -1;
    ig_slice usual = template_named(tokenizer, "default"),
             for_tools = template_named(tokenizer, "tool_use");
    tokenizer->info.chat_template = usual.data;
    if (usual.data || for_tools.data)
        IG_TRY(ig_chat_attach(tokenizer, usual, for_tools,
                              desc->now ? desc->now : (int64_t)time(NULL)));
    // A model's own template may be beyond us and never needed; one that was asked for must work.
    status = desc->chat_template ? ig_chat_check(tokenizer) : INGOT_OK;
    return status ? ig_fail_in(status, "%s", desc->chat_template) : INGOT_OK;
}

ingot_status ingot_tokenizer_open(const char *path, const ingot_tokenizer_desc *desc,
                                  ingot_tokenizer **tokenizer) {
    if (!tokenizer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a tokenizer needs a place to go");
    *tokenizer = NULL;
    IG_TRY(IG_CHECK_RESERVED(ingot_tokenizer_desc, desc));
    *tokenizer = ig_allocate(1, sizeof **tokenizer);
    if (!*tokenizer)
        return INGOT_ERROR_MEMORY;
    ingot_status status = load(*tokenizer, path, desc ? desc : &(ingot_tokenizer_desc){0});
    if (status) {
        ingot_tokenizer_close(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

ingot_tokenizer *ig_tokenizer_hold(const ingot_tokenizer *tokenizer) {
    ingot_tokenizer *held = (ingot_tokenizer *)tokenizer;
    if (held)
        atomic_fetch_add(&held->holders, 1);
    return held;
}

void ingot_tokenizer_close(ingot_tokenizer *tokenizer) {
    if (!tokenizer || atomic_fetch_sub(&tokenizer->holders, 1) > 0)
        return;
    ig_added_free(&tokenizer->added);
    ig_added_free(&tokenizer->added_normalized);
    ig_splitter_free(&tokenizer->splitter);
    ig_bpe_free(&tokenizer->bpe);
    ig_chat_free(tokenizer->chat);
    ig_normalizer_free(&tokenizer->normalizer);
    free(tokenizer->unigram.scores.items);
    free(tokenizer->pair.prefix.items);
    free(tokenizer->pair.middle.items);
    free(tokenizer->pair.suffix.items);
    free(tokenizer->prefix.items);
    free(tokenizer->suffix.items);
    free((char *)tokenizer->source.data);
    json_decref(tokenizer->stages);
    json_decref(tokenizer->added_ids);
    json_decref(tokenizer->added_list);
    free(tokenizer->named_ids.items);
    json_decref(tokenizer->config);
    json_decref(tokenizer->templates);
    free(tokenizer);
}

const ingot_tokenizer_info *ingot_tokenizer_get_info(const ingot_tokenizer *tokenizer) {
    return tokenizer ? &tokenizer->info : NULL;
}
