// `ingot predict` and `ingot embed`: one result for each record, written as it comes.
#include "command.h"
#include "platform.h"
#include "training.h"

typedef struct printing {
    meter pace; // first, since the progress callback takes the same pointer
    const ingot_model_info *model;
    bool json;
} printing;

// Each result is a whole line, so that the progress bar cannot wipe it. --json makes them a list.
static void start_result(const printing *p, const ingot_prediction *result) {
    progress_clear();
    if (p->json)
        fputs(result->example ? "," : "[", stdout);
}

static bool print_vector(void *user, const ingot_prediction *result) {
    const printing *p = user;
    start_result(p, result);
    for (size_t i = 0; i < result->count; i++)
        printf("%s%.9g", i ? ", " : "[", result->values[i]);
    puts("]");
    return !ferror(stdout);
}

static bool print_class(void *user, const ingot_prediction *result) {
    const printing *p = user;
    const char *const *classes = p->model->classes;
    start_result(p, result);
    if (!p->json) {
        print("%s\t%.4f", classes[result->best], result->values[result->best]);
        return !ferror(stdout);
    }
    json_t *scores = json_object();
    int failed = 0;
    for (size_t i = 0; i < result->count; i++)
        failed |= json_object_set_new(scores, classes[i], json_real(result->values[i]));
    json_t *fields = json_pack("{ss so}", "label", classes[result->best], "scores", scores);
    failed |= json_dumpf(fields, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    json_decref(fields);
    putchar('\n');
    return !failed;
}

static outcome load_texts(session *run, ingot_objective objective) {
    ingot_dataset_desc desc = data_from_flags(run);
    desc.objective = objective;
    desc.purpose = INGOT_FOR_GENERATION;
    TRY(find_max_length(run, &(size_t){0}));
    TRY(check(ingot_dataset_new(ingot_model_tokenizer(run->model), &desc, &run->data)));
    for (size_t i = 0; i < run->flags.data_count; i++)
        TRY(check(ingot_dataset_add_file(run->data, run->flags.data_files[i])));
    const ingot_dataset_info *info = ingot_dataset_get_info(run->data);
    note("%-10s%s, %s", "data", counted(info->examples, "text").text,
         counted(info->tokens, "token").text);
    if (info->cut)
        note("%-10s%s cut to --max-length %s", "", number_text(info->cut).text,
             number_text((uint64_t)info->max_length).text);
    return SUCCESS;
}

static outcome run_over_texts(session *run, ingot_objective objective) {
    TRY(open_device(run));
    TRY(open_model(run, false));
    describe_device(run);
    describe_model(run);
    TRY(load_texts(run, objective));
    printing p = {.model = ingot_model_get_info(run->model), .json = run->flags.json.given};
    ingot_evaluate_desc desc = evaluation_from_flags(run, &p.pace);
    TRY(check(objective == INGOT_OBJECTIVE_EMBED
                  ? ingot_embed(run->model, run->data, &desc, print_vector)
                  : ingot_predict(run->model, run->data, &desc, print_class)));
    progress_clear();
    fputs(p.json ? "]\n" : "", stdout);
    return SUCCESS;
}

static outcome predict(session *run) {
    return run_over_texts(run, INGOT_OBJECTIVE_CLASSIFY);
}

static outcome embed(session *run) {
    return run_over_texts(run, INGOT_OBJECTIVE_EMBED);
}

const command predict_command = {
    .name = "predict",
    .bit = PREDICT,
    .summary = "Classify each record's text",
    .details = "It prints a line for each record, with the likeliest class and its probability.\n"
               "--json gives every class's.",
    .example = "--model router --data new-tickets.csv",
    .run = predict,
};

const command embed_command = {
    .name = "embed",
    .bit = EMBED,
    .summary = "Turn each record's text into a vector",
    .details = "It prints a JSON list of numbers on a line for each record.",
    .example = "--model sentence-transformers/all-MiniLM-L6-v2 --data passages.jsonl",
    .run = embed,
};
