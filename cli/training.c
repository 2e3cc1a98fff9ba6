#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static outcome check_reward_flags(const options *given) {
    if (given->reward.given && given->reward_command.given)
        return misuse("give --reward or --reward-command, not both");
    if (has_reward(given) && given->objective.whole &&
        given->objective.whole != INGOT_OBJECTIVE_GRPO)
        return misuse("--objective %s takes no reward", given->objective.text);
    if (given->group_size.given && !has_reward(given))
        return misuse("--group-size does nothing without --reward or --reward-command");
    if (given->max_tokens.given && !given->metric.given && !has_reward(given))
        return misuse("--max-tokens does nothing without --metric or a reward");
    return SUCCESS;
}

// Splits at spaces outside quotes. Nothing else is special, so a Windows path keeps its
// backslashes.
static outcome split_words(const char *text, char ***words) {
    size_t length = strlen(text), most = length / 2 + 2, count = 0;
    *words = calloc(1, most * sizeof **words + length + 1);
    if (!*words)
        return fail("out of memory");
    char quote = '\0';
    for (char *at = (char *)(*words + most); *(text += strspn(text, " ")); at++) {
        for ((*words)[count++] = at; *text && (quote || *text != ' '); text++) {
            if (quote ? *text == quote : *text == '"' || *text == '\'')
                quote = (char)(quote ? '\0' : *text);
            else
                *at++ = *text;
        }
    }
    return quote ? misuse("--reward-command has a quote that is never closed") : SUCCESS;
}

static outcome set_rewards(session *run, ingot_trainer_desc *desc) {
    const options *given = &run->flags;
    if (given->reward_command.given)
        TRY(split_words(given->reward_command.text, &run->reward_words));
    run->grpo = (ingot_grpo_desc){given->reward.text, (const char *const *)run->reward_words,
                                  .reward_timeout = given->reward_timeout.real,
                                  .group_size = given->group_size.whole};
    desc->grpo = has_reward(given) ? &run->grpo : NULL;
    return SUCCESS;
}

static outcome check_flags(const options *given) {
    TRY(check_reward_flags(given));
    if (given->eval_data.given && given->eval_fraction.given)
        return misuse("give --eval-data or --eval-fraction, not both");
    if (given->eval_fraction.real == 1)
        return misuse("--eval-fraction 1 would leave nothing to train on");
    const char *measuring = given->eval_every.whole                   ? "--eval-every"
                            : given->patience.given                   ? "--patience"
                            : given->metric.given                     ? "--metric"
                            : given->keep.given && !given->keep.whole ? "--keep best"
                                                                      : NULL;
    if (measuring && !given->eval_data.given && !given->eval_fraction.given)
        return misuse("%s does nothing without --eval-data or --eval-fraction", measuring);
    if (given->lora_dropout.real >= 1)
        return misuse("--lora-dropout must be below 1");
    if (given->lora.given && given->adapter.given)
        return misuse("--lora starts a new adapter and --adapter trains an old one; give one");
    return SUCCESS;
}

ingot_sharing sharing_of(const options *given) {
    return given->share_prefixes.given
               ? INGOT_SHARING_ON + (ingot_sharing)given->share_prefixes.whole
               : INGOT_SHARING_AUTO;
}

void set_memory(const options *given, ingot_trainer_desc *desc) {
    desc->micro_tokens = whole_or(given->micro_tokens, desc->micro_tokens);
    desc->memory_bytes = (uint64_t)given->memory.whole;
    desc->host_memory_bytes = (uint64_t)given->host_memory.whole;
    desc->offload = (ingot_offload)given->offload.whole;
    desc->recompute = INGOT_AUTO + (int)given->recompute.whole;
    desc->share_prefixes = sharing_of(given);
}

static ingot_trainer_desc settings_from_flags(const session *run) {
    static const ingot_optimizer_method optimizers[] = {INGOT_ADAMW, INGOT_ADAMW8, INGOT_MUON};
    const options *given = &run->flags;
    ingot_trainer_desc desc = ingot_trainer_defaults_for(run->model, run->data);
    desc.batch_size = whole_or(given->batch_size, desc.batch_size);
    desc.steps = whole_or(given->steps, desc.steps);
    desc.epochs = whole_or(given->epochs, desc.epochs);
    desc.shuffle = !given->no_shuffle.given;
    desc.seed = (uint64_t)given->seed.whole;
    desc.rate = real_or(given->lr, desc.rate);
    desc.optimizer = optimizers[given->optimizer.whole];
    desc.schedule = (ingot_schedule)whole_or(given->schedule, desc.schedule);
    desc.warmup = whole_or(given->warmup, desc.warmup);
    desc.weight_decay = real_or(given->weight_decay, desc.weight_decay);
    desc.clip = real_or(given->clip, desc.clip);
    set_memory(given, &desc);
    desc.eval_every = whole_or(given->eval_every, desc.eval_every);
    desc.keep = given->keep.given ? INGOT_KEEP_BEST + (ingot_keep)given->keep.whole : desc.keep;
    desc.patience = given->patience.whole;
    desc.out = given->out.text;
    desc.overwrite = given->overwrite.given;
    desc.resume = given->resume.given;
    desc.save_every = whole_or(given->save_every, desc.save_every);
    desc.samples = whole_or(given->samples, desc.samples);
    desc.convert = given->dtype.given;
    desc.dtype = (ingot_dtype)given->dtype.whole;
    desc.metric = given->metric.text;
    desc.max_tokens = given->max_tokens.whole;
    desc.on_scoring = show_generation;
    desc.beta = given->beta.real;
    desc.cluster = run->cluster;
    desc.shard_optimizer = given->shard_optimizer.given && run->cluster;
    desc.shard_weights = given->shard_weights.given && run->cluster;
    return desc;
}

// Spelled as flags, so that the user sees which to change.
static void describe_settings(const ingot_trainer_desc *desc, size_t examples, size_t max_length) {
    static const char *const schedules[] = {"cosine", "linear", "constant"};
    double epochs = (double)desc->steps / ceil((double)examples / (double)desc->batch_size);
    note("%-10s--steps %" PRId64 " (%.4g epoch%s) --batch-size %" PRId64
         " --max-length %zu --seed %" PRIu64 "%s",
         "settings", desc->steps, round(epochs * 1000) / 1000, epochs == 1 ? "" : "s",
         desc->batch_size, max_length, desc->seed, desc->shuffle ? "" : " --no-shuffle");
    note("%-10s--lr %g --schedule %s --warmup %" PRId64 " --weight-decay %g --clip %g", "",
         desc->rate, schedules[desc->schedule], desc->warmup, desc->weight_decay, desc->clip);
    if (desc->grpo)
        note("%-10s--group-size %" PRId64 " --max-tokens %" PRId64 " --beta %g", "",
             desc->grpo->group_size, desc->max_tokens, desc->beta);
    else if (desc->beta > 0)
        note("%-10s--beta %g", "", desc->beta);
    if (desc->optimizer != INGOT_ADAMW)
        note("%-10s--optimizer %s", "",
             ingot_optimizer_name(&(ingot_optimizer_desc){.method = desc->optimizer}));
    if (desc->eval_data)
        note("%-10s--eval-every %" PRId64 " --keep %s", "", desc->eval_every,
             desc->keep == INGOT_KEEP_BEST ? "best" : "last");
}

void describe_trained(const session *run) {
    const ingot_model_info *info = ingot_model_get_info(run->model);
    if (info->class_count)
        note("%-10s%zu", "classes", info->class_count);
    if (info->lora_rank || info->class_count)
        note("%-10s%s trained", "weights",
             counted((uint64_t)info->trained_parameters, "parameter").text);
}

static outcome describe_trained_rows(const session *run) {
    enum { MOST_SHOWN = 8 };
    const ingot_model_info *info = ingot_model_get_info(run->model);
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    if (!info->trained_id_count || !tokenizer)
        return SUCCESS;
    ingot_decoder *decoder;
    TRY(check(ingot_decoder_new(tokenizer, NULL, &decoder)));
    const char *text;
    outcome result = check(ingot_decoder_push(
        decoder, info->trained_ids, MIN(info->trained_id_count, MOST_SHOWN), true, &text, NULL));
    if (result == SUCCESS)
        note("%-10salso training the rows of %s that the base never learned: %s%s", "tokens",
             counted(info->trained_id_count, "token").text, text,
             info->trained_id_count > MOST_SHOWN ? "..." : "");
    ingot_decoder_free(decoder);
    return result;
}

// These are allowed, but are more often slips than meant.
static void warn_of_slips(const session *run, const ingot_trainer_desc *desc) {
    if (desc->rate == 0 || desc->rate > 0.1)
        note("warning: --lr %g will %s; usual rates are from 1e-5 to 1e-3", desc->rate,
             desc->rate == 0 ? "leave the weights as they are" : "most likely ruin the weights");
    if (run->flags.data.given && desc->warmup > desc->steps)
        note("warning: --warmup is longer than the run, so the rate never reaches --lr");
    const ingot_cluster_info *cluster = ingot_cluster_get_info(run->cluster);
    if (desc->batch_size < cluster->ranks)
        note("warning: --batch-size counts the examples of all ranks, so %d of them will be idle",
             cluster->ranks - (int)desc->batch_size);
    bool all = run->flags.shard_weights.given;
    if ((all || run->flags.shard_optimizer.given) && !run->cluster)
        note("warning: --shard-%s does nothing for one process; see mpirun, or plan --ranks",
             all ? "weights" : "optimizer");
    const char *source = run->flags.model.text;
    const char *slash = strrchr(source, '/');
    char beside[FILENAME_MAX];
    snprintf(beside, sizeof beside, "%.*smodel.safetensors", slash ? (int)(slash - source) + 1 : 0,
             source);
    FILE *weights = ingot_model_get_info(run->model)->fresh ? fopen(beside, "rb") : NULL;
    if (weights) {
        note("warning: a config.json alone starts from random weights; to use %s, name its folder",
             beside);
        fclose(weights);
    }
}

static void describe_recomputation(const session *run, const ingot_savings *savings) {
    int64_t layers = ingot_model_get_info(run->model)->layers;
    if (savings->recomputed_layers)
        note("%-10srecomputing %" PRId64 " of %s%s", "", savings->recomputed_layers,
             counted((uint64_t)layers, "layer").text,
             savings->recomputed_mlps ? ", and the MLPs of the others" : "");
    else if (savings->recomputed_mlps)
        note("%-10srecomputing the MLPs of %" PRId64 " of %s", "", savings->recomputed_mlps,
             counted((uint64_t)layers, "layer").text);
    if (savings->chunk_tokens)
        note("%-10srunning the MLPs in chunks of %s", "",
             counted((uint64_t)savings->chunk_tokens, "token").text);
}

void describe_memory(const session *run) {
    static const char *const offloaded[] = {[INGOT_OFFLOADED_INPUTS] = "the layers' inputs",
                                            [INGOT_OFFLOADED_OPTIMIZER] = "the optimizer's state",
                                            [INGOT_OFFLOADED_GRADIENTS] = "the gradients",
                                            [INGOT_OFFLOADED_WEIGHTS] = "the weights"};
    const ingot_trainer_desc *settled = ingot_trainer_get_desc(run->trainer);
    ingot_plan_memory memory = ingot_trainer_get_memory(run->trainer);
    ingot_savings savings = ingot_trainer_get_savings(run->trainer);
    bool partly = savings.recomputed_layers < ingot_model_get_info(run->model)->layers;
    note("%-10s%s of a budget of %s, with --micro-tokens %" PRId64 " --recompute %s", "memory",
         bytes_text(memory.total_bytes).text, bytes_text(settled->memory_bytes).text,
         settled->micro_tokens,
         !settled->recompute ? "off"
         : partly            ? "auto"
                             : "on");
    describe_recomputation(run, &savings);
    if (savings.offloaded)
        note("%-10soffloading up to %s: %s of host memory, of a budget of %s", "",
             offloaded[savings.offloaded], bytes_text(memory.host_bytes).text,
             bytes_text(settled->host_memory_bytes).text);
    if (savings.slowdown >= 1.005)
        note("%-10sa step should take about %.0f%% longer than with unlimited memory", "",
             100 * (savings.slowdown - 1));
}

outcome prepare_trainer(session *run, bool dry_run) {
    TRY(check_flags(&run->flags));
    TRY(open_device(run));
    TRY(open_model(run, true));
    describe_device(run);
    if (run->cluster)
        note("%-10s%d%s", "ranks", ingot_cluster_get_info(run->cluster)->ranks,
             run->flags.shard_weights.given     ? ", with sharded weights"
             : run->flags.shard_optimizer.given ? ", with a sharded optimizer"
                                                : "");
    describe_model(run);
    size_t max_length;
    TRY(find_max_length(run, &max_length));
    if (run->flags.data.given)
        TRY(load_data(run));
    ingot_trainer_desc desc = settings_from_flags(run);
    if (!run->data && run->flags.max_length.given)
        TRY(make_random_data(run, (size_t)desc.batch_size, max_length, max_length, 0));
    TRY(find_max_length(run, &max_length));
    desc.eval_data = run->eval_data;
    bool pairs = run->data && ingot_dataset_get_info(run->data)->objective == INGOT_OBJECTIVE_DPO;
    if (pairs && run->flags.beta.given && desc.beta == 0)
        return misuse("DPO learns nothing with --beta 0; usual values are from 0.01 to 0.5");
    TRY(set_rewards(run, &desc));
    desc.dry_run = dry_run;
    desc.user = &run->scoring;
    TRY(check(ingot_trainer_new(run->model, run->data, &desc, &run->trainer)));
    const ingot_trainer_desc *settled = ingot_trainer_get_desc(run->trainer);
    describe_trained(run);
    TRY(describe_trained_rows(run));
    warn_of_slips(run, settled);
    if (run->flags.data.given)
        describe_settings(settled, ingot_dataset_get_info(run->data)->examples, max_length);
    else
        note("%-10snone given; planning for full batches of %s of %s", "data",
             counted((uint64_t)settled->batch_size, "example").text,
             counted(max_length, "token").text);
    describe_memory(run);
    return SUCCESS;
}

outcome make_random_data(session *run, size_t count, size_t shortest, size_t longest,
                         size_t prompt) {
    uint32_t vocabulary = (uint32_t)ingot_model_get_info(run->model)->vocabulary;
    TRY(check(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = (int64_t)longest},
                                &run->data)));
    int32_t *ids = calloc(2 * longest, sizeof *ids);
    outcome result = ids ? SUCCESS : fail("out of memory");
    uint64_t state = 0;
    for (size_t example = 0; example < count && result == SUCCESS; example++) {
        size_t length = shortest + draw(&state, (uint32_t)(longest - shortest + 1));
        int32_t *labels = ids + longest;
        for (size_t i = example ? prompt : 0; i < length; i++) {
            ids[i] = (int32_t)draw(&state, vocabulary);
            labels[i] = i < prompt ? INGOT_IGNORE_LABEL : ids[i];
        }
        result = check(ingot_dataset_add_ids(run->data, ids, labels, length));
    }
    free(ids);
    return result;
}
