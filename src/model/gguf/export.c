#include "model/gguf/export.h"

#include "base/replace.h"

#include <stdlib.h>
#include <string.h>

static ingot_status check_free(const ingot_model *model, const char *path, bool overwrite) {
    if (!ig_path_name(path)[0] || ig_is_folder(path))
        return ig_fail(INGOT_ERROR_ARGUMENT, "\"%s\" must name a file, such as mine.gguf", path);
    IG_TRY(ig_model_check_output(model, path));
    if (ig_path_exists(path) && !ig_is_file(path))
        return ig_fail(INGOT_ERROR_IO, "cannot write %s: it is not a regular file", path);
    if (!overwrite && ig_path_exists(path))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s exists; choose another name, or replace it with `overwrite`", path);
    return INGOT_OK;
}

ingot_gguf_type ingot_model_get_gguf_type(const ingot_model *model) {
    if (!model)
        return INGOT_GGUF_AUTO;
    ingot_dtype dtype = model->info.stored_dtype;
    return dtype == INGOT_BF16  ? INGOT_GGUF_BF16
           : dtype == INGOT_F16 ? INGOT_GGUF_F16
                                : INGOT_GGUF_F32;
}

typedef struct exporting {
    ingot_model *model;
    const char *path;
    ingot_gguf_desc options;
    ig_gguf_network network;
    ig_gguf_keys keys;
    char *folder;
    ig_writing modelfile;
    bool modelfile_beside; // so that both are replaced together
} exporting;

static ingot_status prepare_modelfile(exporting *e) {
    const char *path = e->options.modelfile;
    IG_TRY(check_free(e->model, path, e->options.overwrite));
    char *folder = ig_path_folder(path);
    if (!folder)
        return INGOT_ERROR_MEMORY;
    e->modelfile_beside = !strcmp(folder, e->folder) || ig_path_same(folder, e->folder);
    free(folder);
    const char *system = e->options.system ? e->options.system : e->model->info.system;
    return ig_put_modelfile(&e->modelfile, e->model, ig_path_name(e->path),
                            system && *system ? system : NULL);
}

static ingot_status write_files(void *user, const char *staging) {
    const exporting *e = user;
    char *path = ig_path_join(staging, ig_path_name(e->path));
    ingot_status status = path ? ig_gguf_write_model(e->model, &e->network, e->options.type, path)
                               : INGOT_ERROR_MEMORY;
    free(path);
    if (status || !e->modelfile_beside)
        return status;
    return ig_file_write_in(staging, ig_path_name(e->options.modelfile), e->modelfile.text.data,
                            e->modelfile.text.length);
}

static ingot_status export_model(exporting *e) {
    IG_TRY(ig_replacement_recover(e->folder, ig_path_name(e->path)));
    IG_TRY(check_free(e->model, e->path, e->options.overwrite));
    if (e->options.modelfile)
        IG_TRY(prepare_modelfile(e));
    e->network.keys = &e->keys;
    IG_TRY(ig_gguf_describe_network(&e->model->network.config, &e->network));
    IG_TRY(ig_gguf_describe_tokenizer(e->model, &e->keys));
    IG_TRY(ingot_model_load(e->model, NULL));
    if (e->options.type == INGOT_GGUF_AUTO)
        e->options.type = ingot_model_get_gguf_type(e->model);
    ig_gguf_describe_type(&e->keys, e->options.type);
    ingot_status status =
        ig_replace_files(&(ig_replacement){e->folder, ig_path_name(e->path), write_files, e});
    if (status)
        return ig_fail_in(status, "%s", e->path);
    if (!e->options.modelfile || e->modelfile_beside)
        return INGOT_OK;
    return ig_file_write(e->options.modelfile, e->modelfile.text.data, e->modelfile.text.length);
}

ingot_status ingot_model_export_gguf(ingot_model *model, const char *path,
                                     const ingot_gguf_desc *desc) {
    ingot_gguf_desc options = desc ? *desc : (ingot_gguf_desc){0};
    if (!model || !path || (unsigned)options.type > INGOT_GGUF_Q4_0)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "ingot_model_export_gguf needs a model, a path and a known type");
    IG_TRY(IG_CHECK_RESERVED(ingot_gguf_desc, desc));
    IG_TRY(ig_model_need_language(model, "be exported as GGUF"));
    if (!model->tokenizer)
        return ig_fail(INGOT_ERROR_NOT_FOUND,
                       "a GGUF file holds a tokenizer, and the model has none; give `tokenizer`");
    exporting e = {model, path, options, .folder = ig_path_folder(path)};
    ingot_status status = e.folder ? export_model(&e) : INGOT_ERROR_MEMORY;
    ig_string_free(&e.keys.out.text);
    free(e.folder);
    ig_string_free(&e.modelfile.text);
    return status;
}
