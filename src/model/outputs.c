// Where a model may be written: never over what it or its data is read from, nor into the hub's
// cache, whose files other programs share.
#include "model/model.h"

#include "base/dtype.h"
#include "base/replace.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

bool ig_is_model_file(const char *name) {
    // Some of the tokenizer's are never written here, but transformers would read an old one.
    static const char *const names[] = {IG_CONFIG_FILE,
                                        IG_GENERATION_FILE,
                                        IG_ADAPTER_CONFIG,
                                        IG_SYSTEM_FILE,
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "tokenizer.model",
                                        "vocab.json",
                                        "merges.txt",
                                        "added_tokens.json",
                                        "chat_template.jinja",
                                        "special_tokens_map.json",
                                        "additional_chat_templates"};
    for (size_t i = 0; i < IG_COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return ig_is_processor_file(name) || ig_is_task_file(name) ||
           ig_is_weights_file(name, IG_MODEL_STEM) || ig_is_weights_file(name, IG_ADAPTER_STEM);
}

static bool is_input_file(const char *name) {
    return ig_is_model_file(name) || ig_path_ends_with(name, ".safetensors");
}

// A folder's files are noted too, since they may be links to elsewhere.
ingot_status ig_model_add_input(ingot_model *model, const char *path) {
    char *absolute;
    if (!path || !(ig_is_file(path) || ig_is_folder(path)))
        return INGOT_OK;
    ingot_status status = ig_path_absolute(path, &absolute);
    if (status) // an open file may have no name left
        return status == INGOT_ERROR_MEMORY ? status : INGOT_OK;
    IG_TRY(ig_names_add(&model->inputs, absolute));
    return ig_folder_paths(absolute, is_input_file, &model->inputs);
}

// A path such as "new/../old" seems free until its folders are made.
static ingot_status check_direct(const char *path) {
    char *resolved;
    ingot_status status = ig_path_resolve(path, &resolved);
    if (!status && ig_path_exists(resolved) && !ig_path_exists(path))
        status = ig_fail(INGOT_ERROR_ARGUMENT,
                         "%s leads to %s through a folder that does not exist; name it directly",
                         path, resolved);
    free(resolved);
    return status;
}

// With `whole`, all that lies inside `path` is replaced as well.
static ingot_status check(const ingot_model *model, const char *path, bool whole) {
    bool within = false;
    if (model->hub_cache)
        IG_TRY(ig_path_within(path, model->hub_cache, &within));
    if (within)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s lies in the hub's cache, %s, which other programs share; choose "
                       "another place for the output",
                       path, model->hub_cache);
    for (size_t i = 0; i < model->inputs.count; i++) {
        const char *input = model->inputs.items[i];
        bool around = whole;
        IG_TRY(ig_path_within(input, path, &within));
        if (within && !whole)
            IG_TRY(ig_path_within(path, input, &around));
        if (within && around)
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "writing %s would replace %s, which is an input; choose another place "
                           "for the output",
                           path, input);
    }
    return check_direct(path);
}

ingot_status ig_model_check_output(const ingot_model *model, const char *path) {
    return check(model, path, true);
}

// Checks the entries of `folder` that a save replaces. With `all_ours`, it must have no others.
static ingot_status check_entries(const ingot_model *model, const char *folder, bool all_ours) {
    ig_names names = {0};
    ingot_status status = ig_is_folder(folder) ? ig_folder_list(folder, &names) : INGOT_OK;
    for (size_t i = 0; !status && i < names.count; i++) {
        char *path = ig_path_join(folder, names.items[i]);
        if (!path || ig_is_model_file(names.items[i]))
            status = path ? check(model, path, true) : INGOT_ERROR_MEMORY;
        else if (all_ours)
            status = ig_fail(INGOT_ERROR_ARGUMENT,
                             "%s is in the way of the adapter's base; move it, or choose another "
                             "folder",
                             path);
        free(path);
    }
    ig_names_free(&names);
    return status;
}

ingot_status ig_model_check_output_folder(const ingot_model *model, const char *folder) {
    IG_TRY(check(model, folder, false));
    IG_TRY(check_entries(model, folder, false));
    if (model->folder || !model->info.lora_rank)
        return INGOT_OK;
    char *base = ig_path_join(folder, IG_OWN_BASE);
    ingot_status status = base ? check(model, base, true) : INGOT_ERROR_MEMORY;
    if (!status)
        status = check_entries(model, base, true);
    free(base);
    return status;
}

ingot_status ig_model_check_destination(const char *folder, const ingot_model_save_desc *desc) {
    if (!*folder)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the output folder has an empty name");
    if (desc->convert && !ig_is_floating(desc->dtype))
        return ig_fail(INGOT_ERROR_ARGUMENT, "weights are saved as f32, f16 or bf16");
    if (!desc->convert && desc->dtype)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a dtype to save in needs `convert` to be set");
    if (ig_path_exists(folder) && !ig_is_folder(folder))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is a file, and the output must be a folder",
                       folder);
    return ig_replacement_recover(folder, IG_MODEL_STEM);
}

ingot_status ig_folder_holds_work(const char *folder, const char *except, bool *holds) {
    *holds = false;
    if (!ig_path_exists(folder))
        return INGOT_OK;
    ig_names names = {0};
    IG_TRY(ig_folder_list(folder, &names));
    for (size_t i = 0; i < names.count; i++)
        if (!ig_is_unfinished(names.items[i]) && strcmp(names.items[i], except) != 0)
            *holds = true;
    ig_names_free(&names);
    return INGOT_OK;
}
