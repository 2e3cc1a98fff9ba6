#include "lm/record.h"

#include "base/random.h"
#include "base/sizes.h"
#include "graph/params.h"
#include "lm/checkpoint.h"
#include "lm/schedule.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define NONE "none"
#define KERNELS "kernels"
#define TUNED "tuned" // in place of their hash, since no later run can choose them again

// A JSON integer holds only 63 bits.
static json_t *pack_hash(uint64_t hash) {
    return json_sprintf("%016" PRIx64, hash);
}

static json_t *pack_frozen(const ingot_params *params) {
    uint64_t hash = 0;
    for (size_t i = 0; i < params->params.count; i++) {
        const ig_param *param = params->params.items[i];
        if (param->frozen) // a sum, since their order is not part of the format
            hash += ig_hash(0, param->name, strlen(param->name));
    }
    return hash ? pack_hash(hash) : json_string(NONE);
}

static json_t *pack_settings(const ingot_model *model, const ingot_dataset *data,
                             const ingot_trainer_desc *settings) {
    json_t *adapter = model->network.adapter.json;
    // What a user sets comes before what follows from it, so that a refusal names the cause.
    return json_pack(
        "{so sI so sb sI sI ss sf sf sf sI ss sO* sO* so so}", "data",
        pack_hash(ingot_dataset_get_info(data)->fingerprint), "batch_size",
        (json_int_t)settings->batch_size, "seed", json_sprintf("%" PRIu64, settings->seed),
        "shuffle", settings->shuffle, "steps", (json_int_t)settings->steps, "warmup",
        (json_int_t)settings->warmup, "schedule", ig_schedule_name(settings->schedule), "lr",
        settings->rate, "weight_decay", settings->weight_decay, "clip", settings->clip, "lora_rank",
        (json_int_t)model->info.lora_rank, "quantize", model->info.quantization ? "nf4" : NONE,
        "lora_alpha", json_object_get(adapter, "lora_alpha"), "lora_targets",
        json_object_get(adapter, "target_modules"), "model", pack_hash(model->fingerprint),
        "frozen", pack_frozen(model->params));
}

static json_t *pack_kernels(const ingot_plan *plan) {
    uint64_t hash = 0;
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(plan, i)) != NULL; i++) {
        hash = ig_hash(hash, launch->kernel, strlen(launch->kernel));
        hash = ig_hash(hash, launch->detail, strlen(launch->detail));
    }
    return pack_hash(hash);
}

json_t *ig_record_new(const ingot_model *model, const ingot_dataset *data,
                      const ingot_trainer_desc *settings, size_t pass_limit,
                      const ingot_plan *plan) {
    const ingot_device_info *device = ingot_device_get_info(ingot_params_device(model->params));
    json_t *name = json_sprintf("%s: %s, %s", device->backend, device->name, device->driver);
    return json_pack(
        "{si sI so s{sI sb si sb ss so? ss so}}", "version", IG_CHECKPOINT_VERSION, "started",
        (json_int_t)model->start_time, "settings", pack_settings(model, data, settings), "rounding",
        "micro_tokens", (json_int_t)pass_limit, "recompute", settings->recompute, "ranks",
        ingot_cluster_get_info(settings->cluster)->ranks, "shard_optimizer",
        settings->shard_optimizer, "precision", ingot_dtype_name(model->info.compute_dtype),
        "device", name, "ingot", ingot_version(), KERNELS,
        device->tuned ? json_string(TUNED) : pack_kernels(plan));
}

ingot_status ig_record_check(const json_t *record) {
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    if (version > IG_CHECKPOINT_VERSION)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "it is of version %lld, from a newer Ingot; this one reads version %d",
                       (long long)version, IG_CHECKPOINT_VERSION);
    if (version < 1 || !json_is_object(json_object_get(record, "settings")))
        return ig_fail(INGOT_ERROR_FORMAT, "it is not the record of a run");
    return INGOT_OK;
}

size_t ig_record_pass_limit(const json_t *record) {
    json_int_t limit =
        json_integer_value(json_object_get(json_object_get(record, "rounding"), "micro_tokens"));
    return limit > 0 && limit <= INT32_MAX ? (size_t)limit : 0;
}

bool ig_record_recomputes(const json_t *record) {
    return json_is_true(json_object_get(json_object_get(record, "rounding"), "recompute"));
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
    if (!strcmp(key, "model"))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the model has changed: its configuration, its weights or its adapter");
    if (!strcmp(key, "frozen"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "other weights are frozen than when it started; "
                                             "freeze the same ones with ingot_params_freeze");
    if (!strcmp(key, "lora_targets"))
        return ig_fail(INGOT_ERROR_ARGUMENT, "lora_targets has changed; set it back");
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "%s was %s and is now %s; set it back, or to train further give the finished "
                   "model as --model, with a new --out",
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
               "unbroken run's; a run with --deterministic from its start keeps them");
    else if (differ(kernels, chosen))
        ig_log(INGOT_LOG_WARNING, "the device has chosen other kernels than before, %s",
               consequence);
}

ingot_status ig_record_compare(json_t *earlier, json_t *now) {
    json_t *settings = json_object_get(earlier, "settings");
    static const char *const optional[] = {"quantize", "frozen"};
    for (size_t i = 0; i < IG_COUNT(optional); i++)
        if (!json_object_get(settings, optional[i]) &&
            json_object_set_new(settings, optional[i], json_string(NONE)))
            return ig_fail_memory();
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(now, "settings"), key, value) {
        const json_t *was = json_object_get(settings, key);
        if (differ(was, value))
            return refuse_change(key, was, value);
    }
    warn_of_rounding(json_object_get(earlier, "rounding"), json_object_get(now, "rounding"));
    return INGOT_OK;
}

json_t *ig_record_of_rank(const ingot_model *model, const ingot_dataset *data,
                          const ingot_trainer_desc *settings) {
    const ingot_dataset *held_out = settings->eval_data;
    json_t *record = json_pack(
        "{ss so sI sI sb sb}", "ingot", ingot_version(), "eval_data",
        pack_hash(held_out ? ingot_dataset_get_info(held_out)->fingerprint : 0), "eval_every",
        (json_int_t)settings->eval_every, "save_every", (json_int_t)settings->save_every, "out",
        settings->out != NULL, "shard_optimizer", settings->shard_optimizer);
    json_t *shared = pack_settings(model, data, settings);
    bool whole = json_object_update(record, shared) == 0;
    json_decref(shared);
    if (whole)
        return record;
    json_decref(record);
    return NULL;
}

ingot_status ig_record_compare_ranks(json_t *first, json_t *own) {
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
