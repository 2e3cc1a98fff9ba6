#include "command.h"

#include <ctype.h>
#include <string.h>

static const char gguf_ending[] = ".gguf";

// The length of `path` without ".gguf", in any letter case.
static int stem_length(const char *path) {
    const char *dot = strrchr(path, '.');
    bool ends_so = dot != NULL;
    for (size_t i = 0; ends_so && i < sizeof gguf_ending; i++)
        ends_so = tolower((unsigned char)dot[i]) == gguf_ending[i];
    return (int)(ends_so ? (size_t)(dot - path) : strlen(path));
}

// The file's name, in the characters that Ollama takes in a model's.
static phrase ollama_name(const char *path) {
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    phrase name;
    snprintf(name.text, sizeof name.text, "%.*s", stem_length(file), file);
    for (char *c = name.text; *c; c++)
        if (!isalnum((unsigned char)*c) && (c == name.text || !strchr("-.", *c)))
            *c = '_';
    return name;
}

static const char *saved_type(const session *run) {
    return run->flags.dtype.given
               ? run->flags.dtype.text
               : ingot_dtype_name(ingot_model_get_info(run->model)->stored_dtype);
}

static outcome export_folder(const session *run) {
    const options *given = &run->flags;
    ingot_model_save_desc desc = {.convert = given->dtype.given,
                                  .dtype = (ingot_dtype)given->dtype.whole,
                                  .merge = true,
                                  .overwrite = given->overwrite.given};
    TRY(check(ingot_model_save(run->model, given->out.text, &desc)));
    if (given->json.given)
        return print_json(json_pack("{ss ss}", "format", "hf", "dtype", saved_type(run)));
    print("Saved to %s, in %s.", given->out.text, saved_type(run));
    return SUCCESS;
}

static outcome export_gguf(const session *run) {
    const options *given = &run->flags;
    const char *out = given->out.text;
    char modelfile[FILENAME_MAX + 16];
    snprintf(modelfile, sizeof modelfile, "%.*s.Modelfile", stem_length(out), out);
    ingot_gguf_desc desc = {
        .type = (ingot_gguf_type)(given->dtype.given ? INGOT_GGUF_F32 + given->dtype.whole : 0),
        .modelfile = modelfile,
        .system = given->system.text,
        .overwrite = given->overwrite.given,
    };
    TRY(check(ingot_model_export_gguf(run->model, out, &desc)));
    const char *type = given->dtype.given
                           ? given->dtype.text
                           : ingot_dtype_name((ingot_dtype)(ingot_model_get_gguf_type(run->model) -
                                                            INGOT_GGUF_F32));
    phrase name = ollama_name(out);
    (given->json.given ? note : print)("Saved to %s, in %s. To run it in Ollama:\n"
                                       "  ollama create %s -f %s\n  ollama run %s",
                                       out, type, name.text, quoted(modelfile).text, name.text);
    if (!given->json.given)
        return SUCCESS;
    return print_json(
        json_pack("{ss ss ss}", "format", "gguf", "dtype", type, "modelfile", modelfile));
}

static outcome export_model(session *run) {
    const options *given = &run->flags;
    bool gguf = given->format.given ? strcmp(given->format.text, "gguf") == 0
                                    : given->out.text[stem_length(given->out.text)] != '\0';
    if (!gguf && given->dtype.given && given->dtype.text[0] == 'q')
        return misuse("--dtype %s needs --format gguf", given->dtype.text);
    if (!gguf && given->system.given)
        return misuse("--system does nothing without --format gguf");
    TRY(open_host(run));
    TRY(open_model(run, false));
    describe_model(run);
    return gguf ? export_gguf(run) : export_folder(run);
}

const command export_command = {
    .name = "export",
    .bit = EXPORT,
    .summary = "Write a model whole, with its adapter merged in, for transformers or Ollama",
    .details = "A GGUF file gets a Modelfile beside it, for `ollama create`.",
    .example = "--model mine --format gguf --dtype q8_0 --out mine.gguf",
    .run = export_model,
};
