#include "session.h"

#include "platform.h"

#include <inttypes.h>
#include <stdlib.h>

enum { GRACE_SECONDS = 2 }; // for rank 0 to report a failure that it shares, and end the others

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

ingot_model_desc model_from_flags(session *run, bool trainable) {
    const options *given = &run->flags;
    static const ingot_quantization quantizations[] = {INGOT_QUANTIZE_NEVER, INGOT_QUANTIZE_NF4};
    bool no_dropout = given->lora_dropout.given && given->lora_dropout.real == 0;
    return (ingot_model_desc){
        .source = given->model.text,
        .tokenizer = given->tokenizer.text,
        .chat_template = given->chat_template.text,
        .resume_from = given->resume.given && trainable ? given->out.text : NULL,
        .trainable = trainable,
        .add_tokens = given->add_tokens.text,
        .adapter = given->adapter.text,
        .lora = {.rank = given->lora.whole,
                 .alpha = (float)given->lora_alpha.real,
                 .targets = given->lora_targets.text,
                 .dropout = no_dropout ? -1 : given->lora_dropout.real},
        .quantization =
            given->quantize.given ? quantizations[given->quantize.whole] : INGOT_QUANTIZE_NONE,
        .precision = (ingot_precision)whole_or(given->precision, INGOT_PRECISION_AUTO),
        .seed = (uint64_t)given->seed.whole,
        .hub = {.on_download = show_download, .user = &run->download},
    };
}

outcome open_model(session *run, bool trainable) {
    ingot_model_desc desc = model_from_flags(run, trainable);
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

void close_model(session *run) {
    ingot_generator_free(run->generator);
    ingot_trainer_free(run->trainer);
    free(run->reward_words);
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
         ingot_model_get_info(run->model)->precision);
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
}

// The high bits of a linear congruential generator, with Knuth's constants.
uint32_t draw(uint64_t *state, uint32_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((*state >> 32) * bound >> 32);
}
