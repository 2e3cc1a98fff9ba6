#include "lm/gguf/export.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

static ingot_status check_free(const char *path, bool overwrite) {
    if (!ig_path_name(path)[0] || ig_is_folder(path))
        return ig_fail(INGOT_ERROR_ARGUMENT, "\"%s\" must name a file, such as mine.gguf", path);
    if (!overwrite && ig_path_exists(path))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s exists; choose another name, or replace it with --overwrite", path);
    return INGOT_OK;
}

// An export that was killed leaves a hidden file, as large as it had got, beside its `name`.
static ingot_status sweep(const char *folder, const char *name) {
    ig_names names = {0};
    ingot_status status = ig_folder_list(folder, &names);
    size_t length = strlen(name);
    for (size_t i = 0; !status && i < names.count; i++) {
        const char *found = names.items[i];
        if (!ig_is_unfinished(found) || strncmp(found + 1, name, length) != 0 ||
            found[1 + length] != '.')
            continue;
        char *path = ig_path_join(folder, found);
        status = path ? ig_remove(path) : INGOT_ERROR_MEMORY;
        free(path);
    }
    ig_names_free(&names);
    return status;
}

ingot_gguf_type ingot_model_get_gguf_type(const ingot_model *model) {
    if (!model)
        return INGOT_GGUF_AUTO;
    if (model->info.stored_dtype != INGOT_BF16)
        return model->info.stored_dtype == INGOT_F16 ? INGOT_GGUF_F16 : INGOT_GGUF_F32;
    bool finer = model->info.lora_rank && !model->network.config.family->overflows_f16;
    return finer ? INGOT_GGUF_F16 : INGOT_GGUF_BF16;
}

static ingot_status write_weights(ingot_model *model, const char *path, ingot_gguf_type type,
                                  ig_gguf_keys *keys) {
    const ig_gguf_architecture *architecture;
    IG_TRY(ig_gguf_describe_network(&model->network.config, keys, &architecture));
    IG_TRY(ig_gguf_describe_tokenizer(model, keys));
    IG_TRY(ingot_model_load(model, NULL));
    type = type == INGOT_GGUF_AUTO ? ingot_model_get_gguf_type(model) : type;
    ig_gguf_describe_type(keys, type);
    char *folder = ig_path_folder(path);
    ingot_status status = folder ? ig_folder_create(folder) : INGOT_ERROR_MEMORY;
    if (!status)
        (void)sweep(folder, ig_path_name(path)); // a shared folder may not allow it
    free(folder);
    return status ? status : ig_gguf_write_model(model, architecture, keys, type, path);
}

ingot_status ingot_model_export_gguf(ingot_model *model, const char *path,
                                     const ingot_gguf_desc *desc) {
    ingot_gguf_desc options = desc ? *desc : (ingot_gguf_desc){0};
    if (!model || !path || (unsigned)options.type > INGOT_GGUF_Q4_0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_model_export_gguf needs a model, a path and a known type");
    IG_TRY(IG_CHECK_RESERVED(ingot_gguf_desc, desc));
    if (!model->tokenizer)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "a GGUF file holds a tokenizer, and the model has none; give --tokenizer");
    IG_TRY(check_free(path, options.overwrite));
    char *modelfile = NULL;
    if (options.modelfile) {
        IG_TRY(check_free(options.modelfile, options.overwrite));
        const char *system = options.system ? options.system : model->info.system;
        IG_TRY(ig_modelfile_text(model, ig_path_name(path), system && *system ? system : NULL,
                                 &modelfile));
    }
    ig_gguf_keys keys = {0};
    ingot_status status = write_weights(model, path, options.type, &keys);
    if (!status && modelfile)
        status = ig_file_write(options.modelfile, modelfile, strlen(modelfile));
    free(keys.bytes.items);
    free(modelfile);
    return status;
}
