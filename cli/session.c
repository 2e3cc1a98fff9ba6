#include "session.h"

#include "platform.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    USUAL_MAX_LENGTH = 2048,
    GRACE_SECONDS = 2, // for rank 0 to report a failure that it shares, and end the others
};

outcome join_cluster(session *run) {
    if (!ingot_cluster_launched())
        return SUCCESS;
    TRY(check(ingot_cluster_open(NULL, &run->cluster)));
    if (ingot_cluster_get_info(run->cluster)->rank != 0)
        hold_output();
    return SUCCESS;
}

void stop_cluster(const session *run, outcome result) {
    int rank = ingot_cluster_get_info(run->cluster)->rank;
    if (rank != 0) {
        pause_for(GRACE_SECONDS);
        release_complaint(rank);
    }
    ingot_cluster_abort(run->cluster, (int)result);
}

outcome open_device(session *run) {
    ingot_device_desc desc = {.name = run->flags.device.text,
                              .threads = (int)run->flags.threads.whole,
                              .deterministic = run->flags.deterministic.given};
    return check(ingot_cluster_open_device(run->cluster, &desc, &run->device));
}

outcome open_host(session *run) {
    return check(ingot_device_open(&(ingot_device_desc){.name = "cpu"}, &run->device));
}

outcome open_model(session *run, bool trainable) {
    const options *given = &run->flags;
    ingot_model_desc desc = {
        .source = given->model.text,
        .tokenizer = given->tokenizer.text,
        .chat_template = given->chat_template.text,
        .resume_from = given->resume.given ? given->out.text : NULL,
        .trainable = trainable,
        .adapter = given->adapter.text,
        .lora = {.rank = given->lora.whole,
                 .alpha = (float)given->lora_alpha.real,
                 .targets = given->lora_targets.text},
        .quantization = (ingot_quantization)given->quantize.whole,
        .precision = (ingot_precision)whole_or(given->precision, INGOT_PRECISION_AUTO),
        .seed = (uint64_t)given->seed.whole,
        .hub = {.on_download = show_download, .user = &run->download},
    };
    return check(ingot_model_open(run->device, &desc, &run->model));
}

outcome need_tokenizer(const session *run, const ingot_tokenizer **tokenizer) {
    *tokenizer = ingot_model_tokenizer(run->model);
    if (!*tokenizer)
        return fail("%s has no tokenizer.json; name one with --tokenizer", run->flags.model.text);
    return SUCCESS;
}

const char *system_prompt(const session *run) {
    const char *text =
        run->flags.system.given ? run->flags.system.text : ingot_model_get_info(run->model)->system;
    return text && *text ? text : NULL;
}

outcome find_max_length(const session *run, size_t *length) {
    int64_t limit = ingot_model_get_info(run->model)->max_length;
    int64_t wanted = whole_or(run->flags.max_length, MIN(limit, USUAL_MAX_LENGTH));
    if (wanted > limit)
        return fail("--max-length %" PRId64 " is more than the model's %" PRId64 " positions",
                    wanted, limit);
    *length = (size_t)wanted;
    return SUCCESS;
}

static void describe_data(const char *label, const ingot_dataset *data, size_t max_length) {
    const ingot_dataset_info *summary = ingot_dataset_get_info(data);
    note("%-10s%s, %s (%.0f%% trained on), longest %s", label,
         counted(summary->examples, "example").text, counted(summary->tokens, "token").text,
         100.0 * (double)summary->targets / (double)summary->tokens,
         number_text(summary->longest).text);
    if (summary->cut || summary->dropped)
        note("%-10s%s cut to --max-length %zu, %s dropped with nothing to train on", "",
             number_text(summary->cut).text, max_length, number_text(summary->dropped).text);
}

outcome load_data(session *run) {
    const options *given = &run->flags;
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    size_t max_length;
    TRY(find_max_length(run, &max_length));
    ingot_dataset_desc desc = {
        .max_length = (int64_t)max_length,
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
    };
    TRY(check(ingot_dataset_new(tokenizer, &desc, &run->data)));
    for (size_t i = 0; i < given->data_count; i++)
        TRY(check(ingot_dataset_add_file(run->data, given->data_files[i])));
    if (given->eval_data.given) {
        TRY(check(ingot_dataset_new(tokenizer, &desc, &run->eval_data)));
        TRY(check(ingot_dataset_add_file(run->eval_data, given->eval_data.text)));
    } else if (given->eval_fraction.given) {
        TRY(check(ingot_dataset_split(run->data, given->eval_fraction.real,
                                      (uint64_t)given->seed.whole, &run->eval_data)));
    }
    describe_data("data", run->data, max_length);
    if (given->system.given && desc.system && !ingot_dataset_get_info(run->data)->system)
        note("warning: --system went unused: it is for chats that have no system prompt, and "
             "--chat makes chats of prompts and completions");
    if (run->eval_data)
        describe_data("held out", run->eval_data, max_length);
    return SUCCESS;
}

void close_model(session *run) {
    ingot_generator_free(run->generator);
    ingot_trainer_free(run->trainer);
    ingot_dataset_free(run->eval_data);
    ingot_dataset_free(run->data);
    ingot_model_close(run->model);
    *run = (session){.flags = run->flags, .cluster = run->cluster, .device = run->device};
}

void close_session(session *run) {
    close_model(run);
    ingot_device_close(run->device);
    ingot_cluster_close(run->cluster);
    free(run->flags.data_files);
}

void describe_device(const session *run) {
    const ingot_device_info *info = ingot_device_get_info(run->device);
    note("%-10s%s (%s), %s", "device", info->name, info->backend,
         ingot_dtype_name(ingot_model_get_info(run->model)->compute_dtype));
    if (info->note[0])
        note("%-10s%s", "", info->note);
}

void describe_model(const session *run) {
    const ingot_model_info *info = ingot_model_get_info(run->model);
    char adapter[128] = "";
    if (info->lora_rank)
        snprintf(adapter, sizeof adapter, ", LoRA of rank %" PRId64, info->lora_rank);
    note("%-10s%s, %s, %s%s%s%s", "model", info->family,
         counted((uint64_t)info->layers, "layer").text,
         counted((uint64_t)info->parameters, "parameter").text,
         info->fresh ? ", fresh weights" : "", info->quantization ? ", NF4" : "", adapter);
    if (info->lora_rank && info->trained_parameters)
        note("%-10s%s trained", "", counted((uint64_t)info->trained_parameters, "parameter").text);
}

// The high bits of a linear congruential generator, with Knuth's constants.
uint32_t draw(uint64_t *state, uint32_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((*state >> 32) * bound >> 32);
}
