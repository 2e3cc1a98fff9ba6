#include "train/record.h"

#include "base/random.h"
#include "base/sizes.h"
#include "formats/json_scan.h"
#include "formats/run_file.h"
#include "objective/objective.h"
#include "train/checkpoint.h"
#include "train/schedule.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NONE "none"
#define STEPS_KEPT "steps_kept"
#define SAVINGS "savings"
#define SHARE_PREFIXES "share_prefixes"
#define KERNELS "kernels"
#define TUNED "tuned" // in place of their hash, since no later run can choose them again

// A JSON integer holds only 63 bits.
static json_t *pack_hash(uint64_t hash) {
    return json_sprintf("%016" PRIx64, hash);
}

static json_t *pack_frozen(const ingot_params *params) {
    uint64_t hash = 0;
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(params, i)) != NULL; i++)
        if (ingot_params_is_frozen(params,
                                   name)) // a sum, since their order is not part of the format
            hash += ig_hash(0, name, strlen(name));
    return hash ? pack_hash(hash) : json_string(NONE);
}

// NULL unless the held-out losses decide the result, or it is scored.
static json_t *pack_held_out(const ingot_trainer_desc *settings) {
    bool decides = settings->keep == INGOT_KEEP_BEST || settings->patience || settings->metric;
    return decides ? pack_hash(ingot_dataset_get_info(settings->eval_data)->fingerprint) : NULL;
}

// The base's score is kept with the run, so it must mean the same after a resume. NULL without one.
static json_t *pack_metric(const ingot_trainer_desc *settings) {
    if (settings->metric && settings->max_tokens)
        return json_sprintf("%s in %" PRId64 " tokens", settings->metric, settings->max_tokens);
    return json_string(settings->metric);
}

// A program or a function may be mended between a failure and the resume, so it has no name here.
static json_t *pack_reward(const ingot_trainer_desc *settings) {
    const ingot_grpo_desc *grpo = settings->grpo;
    return grpo ? json_sprintf("%s for %" PRId64 " answers of %" PRId64 " tokens",
                               grpo->reward ? grpo->reward : "your own", grpo->group_size,
                               settings->max_tokens)
                : NULL;
}

static json_t *pack_settings(const ingot_model *model, const ingot_dataset *data,
                             const ingot_trainer_desc *settings) {
    json_t *adapter = model->network.adapter.json;
    ingot_objective objective = ingot_dataset_get_info(data)->objective;
    ingot_optimizer_desc optimizer = ig_schedule_optimizer(settings);
    // What a user sets comes before what follows from it, so that a refusal names the cause.
    return json_pack(
        "{ss* so* so* so sI so sb sI sI ss ss sf sf sf sI ss sO* sO* sf so so sI ss so* so*}",
        "objective", objective == INGOT_OBJECTIVE_SFT ? NULL : ingot_objective_name(objective),
        "beta", ig_objective_of(data)->has_beta ? json_real(settings->beta) : NULL, "reward",
        pack_reward(settings), "data", pack_hash(ingot_dataset_get_info(data)->fingerprint),
        "batch_size", (json_int_t)settings->batch_size, "seed",
        json_sprintf("%" PRIu64, settings->seed), "shuffle", settings->shuffle, "steps",
        (json_int_t)settings->steps, "warmup", (json_int_t)settings->warmup, "schedule",
        ig_schedule_name(settings->schedule), "optimizer", ingot_optimizer_name(&optimizer), "lr",
        settings->rate, "weight_decay", settings->weight_decay, "clip", settings->clip, "lora_rank",
        (json_int_t)model->info.lora_rank, "quantize", model->info.quantization ? "nf4" : NONE,
        "lora_alpha", json_object_get(adapter, "lora_alpha"), "lora_targets",
        json_object_get(adapter, "target_modules"), "lora_dropout", model->network.adapter.dropout,
        "model", pack_hash(model->fingerprint), "frozen", pack_frozen(model->params),
        "trained_rows", (json_int_t)model->info.trained_id_count, "keep",
        settings->keep == INGOT_KEEP_BEST ? "best" : "last", "eval_data", pack_held_out(settings),
        "metric", pack_metric(settings));
}

static json_t *pack_kernels(const ingot_plan *plan) {
    uint64_t hash = 0;
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)) != NULL; i++) {
        if (!strcmp(launch->op, "fetch") || !strcmp(launch->op, "send"))
            continue; // offloading changes no bit
        hash = ig_hash(hash, launch->kernel, strlen(launch->kernel));
        hash = ig_hash(hash, launch->detail, strlen(launch->detail));
    }
    return pack_hash(hash);
}

json_t *ig_run_record_new(const ingot_model *model, const ingot_dataset *data,
                          const ingot_trainer_desc *settings, const ig_recalled *recalled,
                          const ingot_plan *plan) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    const ingot_savings *savings = &recalled->savings;
    json_t *name = json_sprintf("%s: %s, %s", device->backend, device->name, device->driver);
    return json_pack("{si sI sb sb s[III] so s{sI sb sb si sb sb ss so? ss so}}", "version",
                     IG_CHECKPOINT_VERSION, "started", (json_int_t)model->start_time, STEPS_KEPT,
                     recalled->steps != 0, IG_RUN_USUAL_LENGTH, model->info.resumed_length != 0,
                     SAVINGS, (json_int_t)savings->recomputed_layers,
                     (json_int_t)savings->recomputed_mlps, (json_int_t)savings->chunk_tokens,
                     "settings", pack_settings(model, data, settings), "rounding", "micro_tokens",
                     (json_int_t)recalled->pass_limit, "recompute", settings->recompute,
                     SHARE_PREFIXES, settings->share_prefixes == INGOT_SHARING_ON, "ranks",
                     ingot_cluster_get_info(settings->cluster)->ranks, "shard_optimizer",
                     settings->shard_optimizer, "shard_weights", settings->shard_weights != 0,
                     "precision", model->info.precision, "device", name, "ingot", ingot_version(),
                     KERNELS, device->tuned ? json_string(TUNED) : pack_kernels(plan));
}

ingot_status ig_run_record_check(const json_t *record) {
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    if (version > IG_CHECKPOINT_VERSION)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "it is of version %lld, from a newer Ingot; this one reads version %d",
                       (long long)version, IG_CHECKPOINT_VERSION);
    if (version < 1 || !json_is_object(json_object_get(record, "settings")))
        return ig_fail(INGOT_ERROR_FORMAT, "it is not the record of a run");
    return INGOT_OK;
}

static json_t *setting_of(const json_t *record, const char *key) {
    return json_object_get(json_object_get(record, "settings"), key);
}

ingot_keep ig_run_record_keep(const json_t *record) {
    bool best = ig_slice_is(ig_json_slice(setting_of(record, "keep")), "best");
    return best ? INGOT_KEEP_BEST : INGOT_KEEP_LAST;
}

// The release that wrote version 1 read some data differently, and its fingerprint is of the
// tokens. So it cannot show whether the files have changed.
static bool may_read_differently(const json_t *record) {
    return json_integer_value(json_object_get(record, "version")) == 1;
}

// A record that lists no savings is of a run that recomputed all of its layers or none.
static ingot_savings recall_savings(const json_t *record) {
    const json_t *list = json_object_get(record, SAVINGS);
    int64_t numbers[3];
    for (size_t i = 0; i < IG_COUNT(numbers); i++)
        numbers[i] = IG_MIN(IG_MAX(json_integer_value(json_array_get(list, i)), 0), INT32_MAX);
    if (!list && json_is_true(json_object_get(json_object_get(record, "rounding"), "recompute")))
        numbers[0] = INT32_MAX;
    return (ingot_savings){numbers[0], numbers[1], numbers[2]};
}

ig_recalled ig_run_record_recall(const json_t *record, const ingot_dataset *data) {
    if (!record)
        return (ig_recalled){0};
    const json_t *rounding = json_object_get(record, "rounding");
    const char *recorded = json_string_value(setting_of(record, "data"));
    bool reread = may_read_differently(record) && recorded &&
                  strtoull(recorded, NULL, 16) != ingot_dataset_get_info(data)->fingerprint;
    int64_t limit, steps;
    bool keeps_steps = (reread || json_is_true(json_object_get(record, STEPS_KEPT))) &&
                       ig_json_count(json_object_get(record, "settings"), "steps", &steps);
    return (ig_recalled){
        .resumed = true,
        .finished = json_object_get(record, IG_RUN_ENDED) != NULL,
        .pass_limit = ig_json_count(rounding, "micro_tokens", &limit) ? (size_t)limit : 0,
        .savings = recall_savings(record),
        .trained_rows = json_integer_value(setting_of(record, "trained_rows")) > 0,
        .keep = ig_run_record_keep(record),
        .share_prefixes = json_is_true(json_object_get(rounding, SHARE_PREFIXES))
                              ? INGOT_SHARING_ON
                              : INGOT_SHARING_OFF,
        .steps = keeps_steps ? steps : 0,
    };
}

typedef struct value_text {
    char text[320];
} value_text;

static value_text text_of(const json_t *value) {
    value_text shown;
    if (json_is_number(value))
        snprintf(shown.text, sizeof shown.text, "%.12g", json_number_value(value));
    else if (json_is_boolean(value))
        snprintf(shown.text, sizeof shown.text, "%s", json_is_true(value) ? "on" : "off");
    else
        snprintf(shown.text, sizeof shown.text, "%s",
                 json_is_string(value) ? json_string_value(value) : "unknown");
    return shown;
}

static bool differ(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) != json_number_value(b);
    return !json_equal(a, b);
}

static ingot_status refuse_change(const char *key, const json_t *was, const json_t *is) {
    if (!strcmp(key, "data"))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the data has changed: its files, or the tokenizer, template, maximum "
                       "length or held-out share");
    if (!strcmp(key, "eval_data"))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the held-out data, which picks the best step or is scored, has changed; "
                       "set it back, or give `keep` last and no `metric`");
    if (!strcmp(key, "model"))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the model has changed: its configuration, its weights or its adapter");
    if (!strcmp(key, "frozen"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "other weights are frozen than when it started; "
                                             "freeze the same ones with ingot_params_freeze");
    if (!strcmp(key, "keep"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "it has not kept its best step; give `keep` last");
    if (!strcmp(key, "lora_targets"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "lora_targets has changed; set it back");
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "%s was %s and is now %s; set it back, or to train further give the finished "
                   "model as `source`, with a new `out`",
                   key, text_of(was).text, text_of(is).text);
}

// The kernels follow from the rest, so they are named only if nothing else explains the change.
static void warn_of_rounding(json_t *earlier, json_t *now) {
    static const char consequence[] = "so the bits will differ from an unbroken run's";
    bool warned = false;
    const char *key;
    json_t *value;
    json_object_foreach(now, key, value) {
        const json_t *was = json_object_get(earlier, key);
        if (!was || !strcmp(key, KERNELS) || !differ(was, value))
            continue;
        ig_log(INGOT_LOG_WARNING, "%s was %s and is now %s, %s", key, text_of(was).text,
               text_of(value).text, consequence);
        warned = true;
    }
    const json_t *kernels = json_object_get(earlier, KERNELS);
    const json_t *chosen = json_object_get(now, KERNELS);
    if (warned || !kernels)
        return;
    if (!strcmp(text_of(kernels).text, TUNED) || !strcmp(text_of(chosen).text, TUNED))
        ig_log(INGOT_LOG_WARNING,
               "this device picks its kernels by timing them, so the bits may differ from an "
               "unbroken run's; a run with `deterministic` from its start keeps them");
    else if (differ(kernels, chosen))
        ig_log(INGOT_LOG_WARNING, "the device has chosen other kernels than before, %s",
               consequence);
}

// Whether a record without the setting `key` agrees with one in which it is `value`.
static bool may_be_absent(const char *key, const json_t *value) {
    if (!strcmp(key, "quantize") || !strcmp(key, "frozen"))
        return ig_slice_is(ig_json_slice(value), NONE);
    if (!strcmp(key, "optimizer"))
        return ig_slice_is(ig_json_slice(value), "adamw");
    return !strcmp(key, "lora_dropout") || !strcmp(key, "trained_rows") ||
           !strcmp(key, "eval_data") || !strcmp(key, "metric");
}

ingot_status ig_run_record_compare(json_t *earlier, json_t *now) {
    const char *key;
    json_t *value;
    bool reread = false;
    json_object_foreach(json_object_get(now, "settings"), key, value) {
        const json_t *was = setting_of(earlier, key);
        if (!differ(was, value) || (!was && may_be_absent(key, value)))
            continue;
        if (!strcmp(key, "keep") && ig_run_record_keep(now) == INGOT_KEEP_LAST)
            continue; // the last step's weights are always at hand
        if (strcmp(key, "data") != 0 || !may_read_differently(earlier))
            return refuse_change(key, was, value);
        reread = true;
    }
    if (reread)
        ig_log(INGOT_LOG_WARNING,
               "the data reads differently than when an earlier release started this run; it "
               "continues from its weights and moments on the new reading. That release's record "
               "cannot show whether the files have changed, so check that they are the same");
    warn_of_rounding(json_object_get(earlier, "rounding"), json_object_get(now, "rounding"));
    return INGOT_OK;
}

json_t *ig_run_record_of_rank(const ingot_model *model, const ingot_dataset *data,
                              const ingot_trainer_desc *settings) {
    const ingot_dataset *held_out = settings->eval_data;
    json_t *record = json_pack(
        "{ss so sI sI sI sb sb sb sb}", "ingot", ingot_version(), "eval_data",
        pack_hash(held_out ? ingot_dataset_get_info(held_out)->fingerprint : 0), "eval_every",
        (json_int_t)settings->eval_every, "patience", (json_int_t)settings->patience, "save_every",
        (json_int_t)settings->save_every, "out", settings->out != NULL, "shard_optimizer",
        settings->shard_optimizer, "shard_weights", settings->shard_weights != 0, SHARE_PREFIXES,
        settings->share_prefixes == INGOT_SHARING_ON);
    json_t *shared = pack_settings(model, data, settings);
    bool whole = json_object_update(record, shared) == 0;
    json_decref(shared);
    if (whole)
        return record;
    json_decref(record);
    return NULL;
}

ingot_status ig_run_record_compare_ranks(json_t *first, json_t *own) {
    const char *key;
    json_t *value;
    json_object_foreach(own, key, value) {
        const json_t *wanted = json_object_get(first, key);
        if (!differ(wanted, value))
            continue;
        if (!strcmp(key, "frozen"))
            return ig_fail(
                INGOT_ERROR_ARGUMENT,
                "its frozen weights are not rank 0's; freeze the same ones on every rank");
        if (strstr(key, "data") || !strcmp(key, "model") || !strcmp(key, "lora_targets"))
            return ig_fail(INGOT_ERROR_ARGUMENT,
                           "its %s is not rank 0's; give every rank the same files and flags", key);
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "its %s is %s, and rank 0's is %s; give every rank the same flags", key,
                       text_of(value).text, text_of(wanted).text);
    }
    return INGOT_OK;
}
