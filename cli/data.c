#include "training.h"

#include <inttypes.h>

enum { USUAL_MAX_LENGTH = 2048 };

outcome find_max_length(const session *run, size_t *length) {
    int64_t limit = ingot_model_get_info(run->model)->max_length;
    int64_t wanted = whole_or(run->flags.max_length, MIN(limit, USUAL_MAX_LENGTH));
    if (wanted > limit)
        return fail("--max-length %" PRId64 " is more than the model's %" PRId64 " positions",
                    wanted, limit);
    *length = (size_t)(run->data ? ingot_dataset_get_info(run->data)->max_length : wanted);
    return SUCCESS;
}

bool reads_whole_texts(const ingot_dataset *data) {
    ingot_objective objective = ingot_dataset_get_info(data)->objective;
    return objective == INGOT_OBJECTIVE_CLASSIFY || objective == INGOT_OBJECTIVE_EMBED;
}

ingot_evaluate_desc evaluation_from_flags(const session *run, meter *pace) {
    return (ingot_evaluate_desc){.micro_tokens = run->flags.micro_tokens.whole,
                                 .memory_bytes = (uint64_t)run->flags.memory.whole,
                                 .on_progress = show_evaluation,
                                 .user = pace,
                                 .share_prefixes = sharing_of(&run->flags)};
}

static void describe_data(const char *label, const ingot_dataset *data) {
    const ingot_dataset_info *summary = ingot_dataset_get_info(data);
    bool several = summary->sequences > summary->examples;
    phrase trained = phrase_of(" (%.0f%% trained on)",
                               100.0 * (double)summary->targets / (double)summary->tokens);
    note("%-10s%s%s%s, %s%s, longest %s", label, counted(summary->examples, "example").text,
         several ? " in " : "", several ? counted(summary->sequences, "sequence").text : "",
         counted(summary->tokens, "token").text, reads_whole_texts(data) ? "" : trained.text,
         number_text(summary->longest).text);
    if (summary->cut || summary->dropped > summary->marked)
        note("%-10s%s cut to --max-length %" PRId64 ", %s dropped with nothing to train on", "",
             number_text(summary->cut).text, summary->max_length,
             number_text(summary->dropped - summary->marked).text);
    if (summary->marked)
        note("%-10s%s left out, marked as bad or as not to be trained on", "",
             counted(summary->marked, "record").text);
    if (summary->unused_keys)
        note("%-10sunused keys: %s", "", summary->unused_keys);
}

// What the flags could have changed about the training data.
static void advise(const session *run, const ingot_dataset_desc *desc) {
    const ingot_dataset_info *summary = ingot_dataset_get_info(run->data);
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    if (!desc->max_length && summary->max_length > USUAL_MAX_LENGTH &&
        !reads_whole_texts(run->data))
        note("%-10sthe length is %" PRId64 " so that answers keep their end; a lower --max-length "
             "needs less memory",
             "", summary->max_length);
    if (summary->pairs && tokenizer && ingot_tokenizer_get_info(tokenizer)->chat_template)
        note("%-10sprompts and completions are read as plain text; --chat would put them in the "
             "model's chat template",
             "");
    if (run->flags.system.given && desc->system && !summary->system)
        note("warning: --system went unused: it is for chats that have no system prompt, and "
             "--chat makes chats of prompts and completions");
}

// A loss on examples that were trained on says nothing of new ones. The training data stays whole.
static outcome describe_held_out(const session *run) {
    size_t count = ingot_dataset_get_info(run->eval_data)->examples, shared = 0;
    if (run->flags.eval_data.given)
        TRY(check(ingot_dataset_exclude(run->eval_data, run->data, &shared)));
    describe_data("held out", run->eval_data);
    if (shared == count)
        note("%-10sall are also in the training data, so this loss shows only how well they are "
             "remembered",
             "");
    else if (shared > 0)
        note("%-10s%s left out of this loss for being in the training data too", "",
             counted(shared, "example").text);
    return SUCCESS;
}

ingot_dataset_desc data_from_flags(const session *run) {
    const options *given = &run->flags;
    return (ingot_dataset_desc){
        .max_length = whole_or(given->max_length, ingot_model_get_info(run->model)->resumed_length),
        .vocabulary = ingot_model_get_info(run->model)->vocabulary,
        .threads = (int)given->threads.whole,
        .text_field = given->text_field.text,
        .prompt_field = given->prompt_field.text,
        .completion_field = given->completion_field.text,
        .chat = given->chat.given,
        .system = system_prompt(run),
        .conversation_field = given->conversation_field.text,
        .role_field = given->role_field.text,
        .content_field = given->content_field.text,
        .assistant_role = given->assistant_role.text,
        .length_limit = ingot_model_get_info(run->model)->usual_length,
        .encoding = given->encoding.text,
        .ignore_keys = given->ignore_keys.text,
        .objective =
            has_reward(given) ? INGOT_OBJECTIVE_GRPO : (ingot_objective)given->objective.whole,
        .encoder = ingot_model_get_info(run->model)->encoder,
        .label_field = given->label_field.text,
        .text_prefix =
            given->prompt.given ? given->prompt.text : ingot_model_get_info(run->model)->prompt,
    };
}

outcome load_data(session *run) {
    const options *given = &run->flags;
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    TRY(find_max_length(run, &(size_t){0}));
    ingot_dataset_desc desc = data_from_flags(run);
    ingot_purpose held_out = given->metric.given ? INGOT_FOR_BOTH : INGOT_FOR_TRAINING;
    desc.purpose = given->eval_data.given ? INGOT_FOR_TRAINING : held_out;
    TRY(check(ingot_dataset_new(tokenizer, &desc, &run->data)));
    for (size_t i = 0; i < given->data_count; i++)
        TRY(check(ingot_dataset_add_file(run->data, given->data_files[i])));
    if (given->eval_data.given) {
        desc.purpose = held_out;
        desc.objective = ingot_dataset_get_info(run->data)->objective;
        TRY(check(ingot_dataset_new(tokenizer, &desc, &run->eval_data)));
        TRY(check(ingot_dataset_add_file(run->eval_data, given->eval_data.text)));
    }
    TRY(check(ingot_dataset_fit_length(run->data, run->eval_data)));
    if (!run->eval_data && given->eval_fraction.given)
        TRY(check(ingot_dataset_split(run->data, given->eval_fraction.real,
                                      (uint64_t)given->seed.whole, &run->eval_data)));
    ingot_objective objective = ingot_dataset_get_info(run->data)->objective;
    if (objective != INGOT_OBJECTIVE_SFT)
        note("%-10s%s", "objective", ingot_objective_name(objective));
    describe_data("data", run->data);
    advise(run, &desc);
    return run->eval_data ? describe_held_out(run) : SUCCESS;
}
