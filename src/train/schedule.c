#include "train/schedule.h"

#include "base/error.h"
#include "base/sizes.h"
#include "generate/generator.h"
#include "objective/objective.h"

#include <math.h>

enum {
    WANTED_STEPS = 100, // a small data set is repeated to get near this many
    MOST_AUTO_EPOCHS = 5,
    WARMUP_PERCENT = 3,
    AUTO_EVALUATIONS = 10,
};

#define PI 3.141592653589793
#define MOST_COUNT INT32_MAX

ingot_trainer_desc ingot_trainer_defaults(const ingot_model *model) {
    const ingot_model_info *info = ingot_model_get_info(model);
    return (ingot_trainer_desc){
        .batch_size = 16,
        .steps = INGOT_AUTO,
        .epochs = INGOT_AUTO,
        .shuffle = true,
        .rate = info && info->lora_rank ? 2e-4
                : info && info->fresh   ? 6e-4
                                        : 2e-5,
        .schedule = INGOT_SCHEDULE_COSINE,
        .warmup = INGOT_AUTO,
        .clip = 1,
        .micro_tokens = INGOT_AUTO,
        .recompute = INGOT_AUTO,
        .save_every = INGOT_AUTO,
        .eval_every = INGOT_AUTO,
    };
}

ingot_trainer_desc ingot_trainer_defaults_for(const ingot_model *model, const ingot_dataset *data) {
    ingot_trainer_desc settings = ingot_trainer_defaults(model);
    if (model && data && ig_objective_of(data)->defaults)
        ig_objective_of(data)->defaults(ingot_model_get_info(model), &settings);
    return settings;
}

static ingot_status check_count(const char *what, int64_t value, int least, bool may_be_auto) {
    if ((value >= least && value <= MOST_COUNT) || (may_be_auto && value == INGOT_AUTO))
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT, "%s must be from %d to %d, not %lld", what, least,
                   MOST_COUNT, (long long)value);
}

static ingot_status check_amount(const char *what, double value) {
    if (value >= 0 && value <= 1e38)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT, "%s must be finite and not negative, not %g", what, value);
}

ingot_status ig_schedule_check_sharing(ingot_sharing sharing) {
    if ((unsigned)sharing > INGOT_SHARING_OFF)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_sharing", (int)sharing);
    return INGOT_OK;
}

ingot_status ig_schedule_check(const ingot_trainer_desc *settings) {
    IG_TRY(check_count("the batch size", settings->batch_size, 1, false));
    IG_TRY(check_count("the number of steps", settings->steps, 1, true));
    IG_TRY(check_count("the number of epochs", settings->epochs, 1, true));
    IG_TRY(check_count("the warm-up", settings->warmup, 0, true));
    IG_TRY(check_count("the tokens in a pass", settings->micro_tokens, 1, true));
    IG_TRY(check_count("the steps between evaluations", settings->eval_every, 0, true));
    IG_TRY(check_count("the patience", settings->patience, 0, false));
    IG_TRY(check_count("the steps between checkpoints", settings->save_every, 0, true));
    IG_TRY(check_amount("the learning rate", settings->rate));
    IG_TRY(check_amount("the weight decay", settings->weight_decay));
    IG_TRY(check_amount("`beta`", settings->beta));
    IG_TRY(check_amount("the clipping norm", settings->clip));
    if ((unsigned)settings->schedule > INGOT_SCHEDULE_CONSTANT)
        return ig_fail(INGOT_ERROR_ARGUMENT, "there is no schedule %d", (int)settings->schedule);
    ingot_optimizer_method method = settings->optimizer;
    if (method != INGOT_ADAMW && method != INGOT_ADAMW8 && method != INGOT_MUON)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`optimizer` must be AdamW, 8-bit AdamW or Muon");
    if (settings->recompute < INGOT_AUTO || settings->recompute > 1)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`recompute` must be 0, 1 or INGOT_AUTO");
    if ((unsigned)settings->offload > INGOT_OFFLOAD_OFF)
        return ig_fail(INGOT_ERROR_ARGUMENT, "`offload` is %d, which is no ingot_offload",
                       (int)settings->offload);
    IG_TRY(ig_schedule_check_sharing(settings->share_prefixes));
    IG_TRY(ig_samples_check_count(settings->samples));
    if ((unsigned)settings->keep > INGOT_KEEP_LAST)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_keep", (int)settings->keep);
    const char *measuring = settings->eval_every > 0            ? "evaluating every few steps"
                            : settings->keep == INGOT_KEEP_BEST ? "keeping the best step"
                            : settings->patience                ? "stopping early"
                            : settings->metric                  ? "scoring by `metric`"
                                                                : NULL;
    if (measuring && !settings->eval_data)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s needs held-out data (`eval_data`)", measuring);
    if (settings->shard_optimizer && !settings->cluster)
        return ig_fail(INGOT_ERROR_ARGUMENT, "sharding the optimizer needs a cluster of ranks");
    if (settings->shard_weights && !settings->cluster)
        return ig_fail(INGOT_ERROR_ARGUMENT, "sharding the weights needs a cluster of ranks");
    if (settings->shard_weights && (settings->metric || settings->grpo))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s generates answers, which needs whole weights; do without "
                       "`shard_weights`%s",
                       settings->grpo ? "GRPO" : "scoring by `metric`",
                       settings->grpo ? "" : ", or score the saved model afterwards");
    if (settings->resume && !settings->out && !settings->dry_run)
        return ig_fail(INGOT_ERROR_ARGUMENT, "resuming needs the run's output folder");
    return INGOT_OK;
}

ingot_status ig_schedule_resolve(ingot_trainer_desc *settings, int64_t steps_per_epoch) {
    if (settings->steps == INGOT_AUTO) {
        if (settings->epochs == INGOT_AUTO)
            settings->epochs =
                (int64_t)IG_MIN(ig_divide_up(WANTED_STEPS, steps_per_epoch), MOST_AUTO_EPOCHS);
        if (settings->epochs > MOST_COUNT / steps_per_epoch)
            return ig_fail(INGOT_ERROR_ARGUMENT, "%lld epochs are more than %d steps",
                           (long long)settings->epochs, MOST_COUNT);
        settings->steps = settings->epochs * steps_per_epoch;
    }
    settings->epochs = (int64_t)ig_divide_up(settings->steps, steps_per_epoch);
    if (settings->warmup == INGOT_AUTO)
        settings->warmup = (int64_t)ig_divide_up(settings->steps * WARMUP_PERCENT, 100);
    if (settings->keep == INGOT_KEEP_AUTO)
        settings->keep = settings->eval_data ? INGOT_KEEP_BEST : INGOT_KEEP_LAST;
    if (settings->share_prefixes == INGOT_SHARING_AUTO)
        settings->share_prefixes = INGOT_SHARING_ON;
    bool watched = settings->keep == INGOT_KEEP_BEST || settings->patience;
    if (settings->eval_every == INGOT_AUTO)
        settings->eval_every =
            watched ? (int64_t)ig_divide_up(settings->steps, AUTO_EVALUATIONS) : 0;
    return INGOT_OK;
}

ingot_optimizer_desc ig_schedule_optimizer(const ingot_trainer_desc *settings) {
    ingot_optimizer_desc desc = ingot_muon((float)settings->rate);
    desc.method = settings->optimizer;
    desc.weight_decay = (float)settings->weight_decay;
    desc.clip = (float)settings->clip;
    return desc;
}

const char *ig_schedule_name(ingot_schedule schedule) {
    static const char *const names[] = {"cosine", "linear", "constant"};
    return names[schedule];
}

double ig_schedule_rate(const ingot_trainer_desc *settings, int64_t step) {
    if (step <= settings->warmup)
        return settings->rate * (double)step / (double)settings->warmup;
    double done =
        (double)(step - 1 - settings->warmup) / (double)(settings->steps - settings->warmup);
    switch (settings->schedule) {
    case INGOT_SCHEDULE_COSINE:
        return settings->rate * (1 + cos(PI * done)) / 2;
    case INGOT_SCHEDULE_LINEAR:
        return settings->rate * (1 - done);
    default:
        return settings->rate;
    }
}
