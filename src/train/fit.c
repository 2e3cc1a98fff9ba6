// Fitting a job into memory, by dry runs.
//
// A job that fits with some size of pass takes the largest such size. Any other needs savings, and
// takes the size and the savings with the least estimated time. For one size and one level of
// offloading, the savings form a ladder, on which each rung saves more and costs more than the
// last.
#include "train/job.h"

#include "base/sizes.h"
#include "graph/plan.h"

#include <math.h>
#include <stdio.h>

enum {
    // The first rungs recompute the MLPs of one more eighth of the layers each, and the next ones
    // recompute the rest of those layers. The last ones halve the MLPs' chunks.
    EIGHTHS = 8,
    ALL_RECOMPUTED = 2 * EIGHTHS,
    TOP_RUNG = ALL_RECOMPUTED + 5,
    LEAST_CHUNK_TOKENS = 256,
    LEAST_ADVISED_TOKENS = 32,
};

// The estimates are rough, so a choice gives way only to one that leaves this share of its time.
#define WORTHWHILE 0.95

// What a dry run came to.
typedef struct trial {
    size_t limit, capacity;
    ingot_savings savings;
    ingot_plan_memory memory;
    double time;
    bool planned; // false if a tensor or a buffer is beyond the device's limits
    bool fits;
} trial;

typedef struct search {
    const ig_job_desc *desc;
    ig_fit asked;
    ig_batches *batches;
    size_t longest;
    ingot_offloaded least, most;
    trial smallest; // of those so far that the host has room for
} search;

static const ingot_device_info *device_of(const ig_job_desc *desc) {
    return ingot_device_get_info(ingot_params_device(desc->model->params));
}

// A CPU's time goes on arithmetic. A GPU's also goes on memory, launches and the bus.
static double estimate_time(const search *s, const ig_runner *runner) {
    if (ig_job_is_on_cpu(s->desc->model))
        return ig_runner_work(runner);
    const ingot_plan *plan = ig_runner_plan(runner, 0);
    size_t capacity = ig_runner_capacity(runner);
    double passes = (double)ig_batches_rows(s->batches, capacity) / (double)capacity;
    return passes * plan->pass_cost + (double)s->batches->part_sizes.count * plan->step_cost;
}

static ingot_status rehearse(const search *s, trial *t) {
    ig_job job;
    ingot_status status =
        ig_job_compile(s->desc, &(ig_fit){t->limit, .savings = t->savings}, true, &job);
    const ig_runner *runner = job.training ? job.training : job.evaluation;
    if (status == INGOT_OK) {
        t->capacity = ig_runner_capacity(runner);
        t->memory = ig_job_memory(&job);
        t->time = estimate_time(s, runner);
        t->planned = true;
    }
    ig_job_free(&job);
    return status;
}

static ingot_status try_out(search *s, size_t limit, ingot_savings savings, trial *t) {
    *t = (trial){limit, limit, savings};
    ingot_status status = rehearse(s, t);
    if (status != INGOT_OK)
        return status == INGOT_ERROR_UNSUPPORTED || status == INGOT_ERROR_MEMORY ? INGOT_OK
                                                                                 : status;
    bool host_has_room = t->memory.host_bytes <= s->asked.host_budget;
    t->fits = host_has_room && t->memory.total_bytes <= s->asked.budget;
    if (!s->smallest.planned ||
        (host_has_room && t->memory.total_bytes < s->smallest.memory.total_bytes))
        s->smallest = *t;
    return INGOT_OK;
}

// Whether `best` gave way to it.
static bool weigh(const trial *other, trial *best) {
    bool better = other->fits && (!best->fits || other->time <= WORTHWHILE * best->time);
    if (better)
        *best = *other;
    return better;
}

// ---- Sizes of pass

// The next of 1, 2, 3, 4, 6, 8, 12, 16... below `tokens`. These are far enough apart that a little
// more or less free memory seldom changes the choice, and with it a run's last bits.
static size_t size_below(size_t tokens) {
    size_t power = 1;
    while (2 * power < tokens)
        power *= 2;
    return power + power / 2 < tokens ? power + power / 2 : power;
}

// Each pass computes its prefixes again, so long ones call for larger passes.
static size_t useful_limit(const search *s) {
    size_t limit = IG_MAX(s->longest, ig_job_useful_tokens(s->desc->model));
    while ((double)ig_batches_rows(s->batches, 2 * limit) <=
           WORTHWHILE * (double)ig_batches_rows(s->batches, limit))
        limit *= 2;
    return limit;
}

static size_t largest_limit(const search *s) {
    const ig_fit *asked = &s->asked;
    return asked->limit  ? asked->limit
           : asked->hint ? IG_MAX(s->longest, asked->hint)
                         : useful_limit(s);
}

// Takes the largest limit that fits with these savings, or else the smallest.
static ingot_status shrink(search *s, ingot_savings savings, trial *t) {
    for (size_t limit = largest_limit(s);; limit = IG_MAX(s->longest, size_below(t->capacity))) {
        IG_TRY(try_out(s, limit, savings, t));
        if (t->fits || s->asked.limit || t->capacity <= s->longest)
            return INGOT_OK;
        // No size of pass makes up for the store.
        if (t->planned && t->memory.total_bytes - t->memory.activations_bytes >= s->asked.budget)
            return try_out(s, s->longest, savings, t);
    }
}

// Smaller passes pay where the device declines a tree's attention, since the fallback scores all
// pairs of a pass.
static ingot_status halve_trees(search *s, trial *best) {
    trial half;
    do {
        if (best->capacity / 2 < IG_MAX(s->longest, IG_USEFUL_CPU_TOKENS))
            break;
        IG_TRY(try_out(s, best->capacity / 2, best->savings, &half));
    } while (weigh(&half, best));
    return INGOT_OK;
}

// ---- Savings

static ingot_savings savings_at(const search *s, size_t limit, ingot_offloaded level, int rung) {
    int64_t layers = s->asked.recompute ? s->desc->model->network.config.layer_count : 0;
    int64_t mlps = IG_MIN(rung, EIGHTHS), whole = IG_MIN(rung, ALL_RECOMPUTED) - mlps;
    ingot_savings savings = {(layers * whole + EIGHTHS - 1) / EIGHTHS, .offloaded = level};
    savings.recomputed_mlps = (layers * mlps + EIGHTHS - 1) / EIGHTHS - savings.recomputed_layers;
    if (rung > ALL_RECOMPUTED)
        savings.chunk_tokens = (int64_t)ig_round_up(
            ig_divide_up(limit, 1U << (rung - ALL_RECOMPUTED)), LEAST_CHUNK_TOKENS);
    return savings;
}

static int lowest_rung(const search *s) {
    return s->asked.recompute == INGOT_AUTO ? 0 : ALL_RECOMPUTED;
}

// From a trial without chunks, goes on to the largest that fit. Each halving saves at most what the
// one before did, and at most all the activations.
static ingot_status climb_chunks(search *s, trial *t) {
    uint64_t to_gain = t->memory.activations_bytes;
    for (int rung = ALL_RECOMPUTED + 1; rung <= TOP_RUNG && !t->fits; rung++) {
        const trial before = *t;
        ingot_savings savings = savings_at(s, t->capacity, t->savings.offloaded, rung);
        int64_t last =
            before.savings.chunk_tokens ? before.savings.chunk_tokens : (int64_t)t->capacity;
        if (savings.chunk_tokens >= last ||
            (t->planned && t->memory.total_bytes - to_gain > s->asked.budget))
            break;
        IG_TRY(try_out(s, t->limit, savings, t));
        uint64_t total = before.memory.total_bytes;
        to_gain = before.planned && before.savings.chunk_tokens
                      ? total - IG_MIN(total, t->memory.total_bytes)
                      : t->memory.activations_bytes;
    }
    return INGOT_OK;
}

// Finds the lowest rung that fits, from `*rung` on, and leaves it there.
static ingot_status climb(search *s, size_t limit, ingot_offloaded level, int *rung, trial *t) {
    IG_TRY(try_out(s, limit, savings_at(s, limit, level, ALL_RECOMPUTED), t));
    if (!t->fits) {
        *rung = ALL_RECOMPUTED;
        return climb_chunks(s, t);
    }
    for (int fitting = ALL_RECOMPUTED; *rung < fitting;) {
        int middle = (*rung + fitting) / 2;
        trial lower;
        IG_TRY(try_out(s, limit, savings_at(s, limit, level, middle), &lower));
        if (lower.fits) {
            fitting = middle;
            *t = lower;
        } else {
            *rung = middle + 1;
        }
    }
    return INGOT_OK;
}

// Small passes need the least recomputation. Larger ones fetch the weights less often and share
// more prefixes, so they double for as long as that pays.
static ingot_status search_level(search *s, ingot_offloaded level, trial *best) {
    size_t largest = largest_limit(s);
    int rung = lowest_rung(s);
    *best = (trial){0};
    double last_time = INFINITY;
    for (size_t limit = s->asked.limit ? largest : s->longest;;
         limit = IG_MIN(2 * limit, largest)) {
        trial t;
        IG_TRY(climb(s, limit, level, &rung, &t));
        if (!t.fits || t.time > last_time)
            return INGOT_OK;
        *best = t;
        last_time = t.time;
        if (limit == largest || t.capacity <= limit / 2)
            return INGOT_OK;
    }
}

// Offloading the optimizer may cost less than recomputing does. What lies beyond that crosses the
// bus in every pass, and is a last resort.
static ingot_status search_savings(search *s, trial *best) {
    bool shares_memory = device_of(s->desc)->host_memory;
    for (int level = (int)s->least; level <= (int)s->most; level++) {
        trial t;
        IG_TRY(search_level(s, (ingot_offloaded)level, &t));
        bool better = weigh(&t, best);
        if (best->fits && (shares_memory || (!better && level >= INGOT_OFFLOADED_OPTIMIZER)))
            break;
    }
    return INGOT_OK;
}

// A resumed run keeps its last bits with the savings that it had, whatever it offloads.
static ingot_status repeat_savings(search *s, trial *t) {
    ingot_savings savings = s->asked.savings;
    savings.recomputed_layers =
        IG_MIN(savings.recomputed_layers, s->desc->model->network.config.layer_count);
    for (int level = (int)s->least; level <= (int)s->most && !t->fits; level++) {
        savings.offloaded = (ingot_offloaded)level;
        IG_TRY(try_out(s, largest_limit(s), savings, t));
    }
    return INGOT_OK;
}

static ingot_status choose(search *s, trial *best) {
    const ig_fit *asked = &s->asked;
    *best = (trial){0};
    if (asked->hint && asked->recompute == INGOT_AUTO && ig_recomputes(&asked->savings))
        IG_TRY(repeat_savings(s, best));
    if (!best->fits)
        IG_TRY(shrink(s, savings_at(s, 0, s->least, lowest_rung(s)), best));
    bool open = s->batches->trees && !asked->limit && !asked->hint;
    if (!best->fits || (open && best->limit < largest_limit(s)))
        IG_TRY(search_savings(s, best));
    return best->fits && open ? halve_trees(s, best) : INGOT_OK;
}

// ---- Refusing

// About what the weights would take with the linear layers in NF4.
static uint64_t quantized_bytes(const ingot_model *model) {
    uint64_t bytes = 0;
    IG_EACH_WEIGHT(weight, &model->manifest)
        bytes += weight->role == IG_WEIGHT_LINEAR
                     ? ig_weight_count(weight) / 64 * 33
                     : ig_weight_count(weight) * ingot_dtype_size(model->info.stored_dtype);
    return bytes;
}

// A remedy for a device whose offloading was held back.
static const char *offload_remedy(const search *s) {
    bool could = s->desc->training && !device_of(s->desc)->host_memory &&
                 ingot_private_device_has_host_buffers(ingot_params_device(s->desc->model->params));
    return !could || s->smallest.savings.offloaded == INGOT_OFFLOADED_WEIGHTS ? ""
           : s->asked.offload == INGOT_OFFLOAD_OFF ? ", or allow `offload`"
                                                   : ", or more `host_memory_bytes` to offload to";
}

// The smallest plan is for passes of one example, and does not fit.
static ingot_status refuse_smallest(const search *s) {
    const ig_job_desc *desc = s->desc;
    const trial *smallest = &s->smallest;
    uint64_t budget = s->asked.budget;
    const ingot_plan_memory *memory = &smallest->memory;
    uint64_t fixed = memory->total_bytes - memory->activations_bytes;
    char remedy[192] = "";
    if (fixed < budget) {
        // Activations are about proportional to the tokens; the lower size leaves a margin.
        double share = (double)(budget - fixed) / (double)memory->activations_bytes;
        size_t tokens = size_below((size_t)(share * (double)smallest->capacity));
        if (tokens >= LEAST_ADVISED_TOKENS)
            snprintf(remedy, sizeof remedy, ", or use a `max_length` of about %zu", tokens);
    }
    const ingot_model_info *info = &desc->model->info;
    uint64_t frozen = (uint64_t)info->parameters * ingot_dtype_size(info->stored_dtype);
    if (!*remedy && desc->training && !info->lora_rank && frozen < budget)
        snprintf(remedy, sizeof remedy,
                 ", or use `lora.rank`, which does without nearly all of the %s of gradients and "
                 "optimizer state",
                 ig_bytes_text(memory->gradients_bytes + memory->optimizer_bytes).text);
    if (!*remedy && !info->quantization && quantized_bytes(desc->model) < budget)
        snprintf(remedy, sizeof remedy,
                 ", or use %s--quantize nf4, which holds the layers in 4 bits",
                 desc->training && !info->lora_rank ? "`lora.rank` with " : "");
    return ig_fail(INGOT_ERROR_MEMORY,
                   "the run needs %s of device memory even with one example of %zu tokens a pass, "
                   "and the budget is %s; give it that much (`memory_bytes`, `device`)%s%s",
                   ig_bytes_text(memory->total_bytes).text, smallest->capacity,
                   ig_bytes_text(budget).text, offload_remedy(s), remedy);
}

static ingot_status refuse(const search *s) {
    const trial *failed = &s->smallest;
    if (failed->memory.host_bytes > s->asked.host_budget)
        return ig_fail(INGOT_ERROR_MEMORY,
                       "offloading needs %s of host memory, and the budget is %s; give it that "
                       "much (`host_memory_bytes`), or leave `offload` at auto",
                       ig_bytes_text(failed->memory.host_bytes).text,
                       ig_bytes_text(s->asked.host_budget).text);
    if (failed->capacity <= s->longest)
        return refuse_smallest(s);
    search open = *s;
    open.asked.limit = 0;
    open.asked.hint = failed->capacity;
    trial smaller;
    IG_TRY(choose(&open, &smaller));
    if (!smaller.fits)
        return refuse_smallest(&open);
    return ig_fail(INGOT_ERROR_MEMORY,
                   "passes of %zu tokens need %s of device memory, and the budget is %s; "
                   "`micro_tokens` %zu would fit, in %s",
                   failed->capacity, ig_bytes_text(failed->memory.total_bytes).text,
                   ig_bytes_text(s->asked.budget).text, smaller.capacity,
                   ig_bytes_text(smaller.memory.total_bytes).text);
}

// ---- Settling

static ingot_status bound_offloading(search *s) {
    const ingot_device_info *device = device_of(s->desc);
    bool able = ingot_private_device_has_host_buffers(ingot_params_device(s->desc->model->params));
    bool on = s->asked.offload == INGOT_OFFLOAD_ON;
    if (on && !able)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%s cannot keep tensors in host memory; leave `offload` at auto, or use "
                       "cuda or vulkan",
                       device->backend);
    s->least = on ? INGOT_OFFLOADED_OPTIMIZER : INGOT_OFFLOADED_NOTHING;
    if (on || (s->asked.offload == INGOT_OFFLOAD_AUTO && able && !device->host_memory))
        s->most = INGOT_OFFLOADED_WEIGHTS;
    // Only a trainer moves the store, and unasked only while nothing else has plans on it.
    const ingot_params *store = s->desc->model->params;
    if (!s->desc->training || (s->asked.offload == INGOT_OFFLOAD_AUTO && ig_params_in_use(store)))
        s->least = s->most = store->offloaded;
    return INGOT_OK;
}

static ingot_status find_slowdown(const search *s, trial *chosen) {
    ingot_savings *savings = &chosen->savings;
    savings->slowdown = 1;
    if (!ig_recomputes(savings) && !savings->chunk_tokens && !savings->offloaded)
        return INGOT_OK;
    search roomy = *s;
    roomy.asked.budget = UINT64_MAX;
    trial plain;
    IG_TRY(shrink(&roomy, (ingot_savings){0}, &plain));
    savings->slowdown = plain.planned ? chosen->time / plain.time : NAN;
    return INGOT_OK;
}

ingot_status ig_job_settle(const ig_job_desc *desc, bool dry_run, ig_fit *fit) {
    search s = {desc, *fit, desc->training ? desc->training : desc->evaluation};
    s.longest = ingot_dataset_get_info(s.batches->data)->longest;
    if (fit->limit && fit->limit < s.longest)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "a pass of %zu tokens cannot hold the longest example, of %zu; raise "
                       "`micro_tokens` or lower `max_length`",
                       fit->limit, s.longest);
    IG_TRY(bound_offloading(&s));
    trial chosen;
    IG_TRY(choose(&s, &chosen));
    if (!chosen.fits && !s.smallest.planned) { // the dry run fails again, and says why
        IG_TRY(rehearse(&s, &chosen));
        return ig_fail_memory();
    }
    if (!chosen.fits && !dry_run)
        return refuse(&s);
    chosen = chosen.fits ? chosen : s.smallest;
    IG_TRY(find_slowdown(&s, &chosen));
    fit->limit = chosen.limit;
    fit->savings = chosen.savings;
    return INGOT_OK;
}
