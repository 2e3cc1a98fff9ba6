#include "train/job.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/sizes.h"
#include "store/replicas.h"
#include "train/pooling.h"
#include "train/ranks.h"

#include <stdlib.h>
#include <string.h>

typedef struct bucket {
    ingot_plan *plan;
    ingot_plan *sweep; // its forward pass as far as the pooled values; optional
    size_t rows;
    ingot_tensor ids, positions, divisor;
    ig_targets targets;
    ingot_tensor copies, step_tokens; // for the routers' loss; absent without one
    ig_pooled_pass pooled;
    ingot_tensor loss; // what is minimized
    ingot_tensor measures[IG_MOST_MEASURES];
} bucket;

struct ig_runner {
    ig_batches *batches;
    const ig_objective *objective;
    size_t measure_count;
    ingot_optimizer *optimizer;
    ingot_params *drawing; // the store, if the passes draw random numbers
    size_t capacity;
    bucket buckets[IG_MOST_BUCKETS]; // largest first
    size_t bucket_count;
    ig_pooling pooling; // if the objective pools

    int32_t *rows;  // ids, positions, labels and ends for the largest bucket
    float *weights; // and then copies
    IG_ARRAY(int32_t) lasts;
    ig_packed_step packed;
    bool in_lockstep;          // the weights are sharded, so all ranks run the same plans
    ig_pass_sizes common_rows; // of the step's passes, then
    int64_t staged_step;       // is packed, and has its first pass written; -1 if none
};

// That loss is of one pass, as it is of one batch in transformers. A step's is the mean of its
// passes', weighted by their tokens.
static void add_router_loss(const ig_forward *pass, bucket *b) {
    b->step_tokens = ingot_input(pass->graph, "step_tokens", INGOT_F32, INGOT_SCALAR);
    ingot_tensor share = ingot_div(ingot_sum(b->copies, INGOT_ALL_AXES), b->step_tokens);
    share = ingot_scale(share, pass->network->config.router_loss);
    share = ingot_mul(ig_balancing_loss(pass->load), share);
    b->measures[0] = ingot_add(b->measures[0], share);
    b->loss = b->loss.graph ? ingot_add(b->loss, share) : b->loss;
}

static ingot_graph *build(const ig_runner_desc *desc, ig_runner *runner, bucket *b) {
    ingot_graph *graph = ingot_graph_new(desc->params);
    ingot_shape shape = INGOT_SHAPE((int64_t)b->rows);
    b->ids = ingot_input(graph, "ids", INGOT_I32, shape);
    b->positions = ingot_input(graph, "positions", INGOT_I32, shape);
    b->targets.labels = ingot_input(graph, "labels", INGOT_I32, shape);
    if (desc->batches->trees)
        b->targets.weights = ingot_input(graph, "weights", INGOT_F32, shape);
    b->divisor = ingot_input(graph, "divisor", INGOT_F32, INGOT_SCALAR);
    size_t longest = ingot_dataset_get_info(desc->batches->data)->longest;
    ig_network network = *desc->network;
    if (runner->objective->without_dropout)
        network.adapter.dropout = 0;
    ig_forward pass = {&network,
                       desc->params,
                       graph,
                       b->ids,
                       b->positions,
                       .longest = (int64_t)IG_MIN(longest, b->rows),
                       .trees = desc->batches->trees,
                       .training = desc->optimizer != NULL,
                       .recomputed_layers = desc->savings.recomputed_layers,
                       .recomputed_mlps = desc->savings.recomputed_mlps,
                       .chunk_tokens = desc->savings.chunk_tokens};
    ig_router_load load = {0};
    if (pass.training && desc->network->config.router_loss != 0) {
        load.copies = b->copies = ingot_input(graph, "copies", INGOT_F32, shape);
        pass.load = &load;
    }
    if (runner->objective->pool)
        b->loss = ingot_div(
            ig_pooling_build(&runner->pooling, &pass, b->targets.labels, &b->pooled, b->measures),
            b->divisor);
    else
        runner->objective->sum(&pass, ig_network_hidden(&pass), b->targets, b->measures);
    for (size_t i = 0; i < runner->measure_count; i++)
        b->measures[i] =
            ingot_named(ingot_div(b->measures[i], b->divisor), runner->objective->measures[i].name);
    if (load.layers > 0)
        add_router_loss(&pass, b);
    return graph;
}

static ingot_status compile(const ig_runner_desc *desc, ig_runner *runner, bucket *b) {
    ingot_graph *graph = build(desc, runner, b);
    bool pools = runner->objective->pool != NULL;
    ingot_tensor outputs[IG_MOST_MEASURES + 1];
    memcpy(outputs, b->measures, sizeof b->measures);
    outputs[runner->measure_count] = b->pooled.values;
    ingot_plan_desc plan = {outputs, runner->measure_count + pools, .dry_run = desc->dry_run,
                            .share_scratch =
                                ig_runner_plan(desc->lender ? desc->lender : runner, 0)};
    plan.cluster = runner->in_lockstep ? desc->batches->cluster : NULL;
    if (desc->optimizer) {
        plan.minimize = pools ? b->loss : b->measures[0];
        plan.optimizer = desc->optimizer;
        plan.cluster = desc->batches->cluster;
        plan.shard_optimizer = desc->shard_optimizer;
    }
    ingot_status status = ingot_compile(graph, &plan, &b->plan);
    ingot_plan_desc sweep = {&b->pooled.values, 1, .dry_run = desc->dry_run,
                             .share_scratch = plan.share_scratch ? plan.share_scratch : b->plan};
    sweep.cluster = runner->in_lockstep ? plan.cluster : NULL;
    if (!status && pools && (!desc->optimizer || ig_pooling_may_sweep(&runner->pooling)))
        status = ingot_compile(graph, &sweep, &b->sweep);
    ingot_graph_free(graph);
    if (status || desc->dry_run)
        return status;
    // A plan may be profiled before any pass has used it.
    float rows = (float)b->rows;
    if (b->step_tokens.graph)
        IG_TRY(ingot_write(b->plan, b->step_tokens, &rows, sizeof rows));
    return ingot_write(b->plan, b->divisor, &rows, sizeof rows);
}

static ingot_status set_up(const ig_runner_desc *desc, ig_runner *runner) {
    runner->objective = ig_objective_of(desc->batches->data);
    if (desc->dry_run && desc->settings && desc->settings->shard_weights)
        IG_TRY(ingot_params_shard(desc->params, desc->settings->cluster));
    runner->in_lockstep = ig_scatters(desc->params);
    runner->measure_count = ig_measure_count(runner->objective);
    runner->pooling = (ig_pooling){desc->model, desc->settings, desc->batches};
    ig_buckets sizes;
    IG_TRY(ig_buckets_choose(desc->batches, desc->limit, &sizes));
    runner->capacity = sizes.capacity;
    runner->bucket_count = sizes.count;
    for (size_t i = 0; i < sizes.count; i++) {
        runner->buckets[i].rows = sizes.rows[i];
        IG_TRY(compile(desc, runner, &runner->buckets[i]));
    }
    if (desc->optimizer && desc->network->adapter.dropout > 0 &&
        !runner->objective->without_dropout)
        runner->drawing = desc->params;
    if (desc->optimizer && desc->network->config.family->encoder &&
        ingot_params_find(desc->params, "ingot.draws"))
        runner->drawing = desc->params;
    if (runner->objective->pool)
        IG_TRY(ig_pooling_allocate(&runner->pooling));
    runner->rows = ig_allocate(sizes.rows[0], 4 * sizeof(int32_t));
    runner->weights = ig_allocate(sizes.rows[0], 2 * sizeof(float));
    return runner->rows && runner->weights ? INGOT_OK : INGOT_ERROR_MEMORY;
}

ingot_status ig_runner_new(const ig_runner_desc *desc, ig_runner **runner) {
    *runner = ig_allocate(1, sizeof **runner);
    if (!*runner)
        return INGOT_ERROR_MEMORY;
    **runner =
        (ig_runner){.batches = desc->batches, .optimizer = desc->optimizer, .staged_step = -1};
    ingot_status status = set_up(desc, *runner);
    if (status) {
        ig_runner_free(*runner);
        *runner = NULL;
    }
    return status;
}

void ig_runner_free(ig_runner *runner) {
    if (!runner)
        return;
    for (size_t i = 0; i < runner->bucket_count; i++) {
        ingot_plan_free(runner->buckets[i].sweep);
        ingot_plan_free(runner->buckets[i].plan);
    }
    ig_pooling_free(&runner->pooling);
    free(runner->lasts.items);
    free(runner->common_rows.items);
    free(runner->weights);
    free(runner->rows);
    free(runner);
}

size_t ig_runner_capacity(const ig_runner *runner) {
    return runner->capacity;
}

double ig_runner_work(const ig_runner *runner) {
    double flops = 0;
    const ingot_launch_info *launch;
    for (size_t i = 0; (launch = ingot_plan_launch(runner->buckets->plan, i)) != NULL; i++)
        flops += launch->flops;
    return flops / (double)runner->buckets->rows *
           (double)ig_batches_rows(runner->batches, runner->capacity);
}

ingot_plan *ig_runner_plan(const ig_runner *runner, size_t index) {
    if (!runner || index >= 2 * runner->bucket_count)
        return NULL;
    return index < runner->bucket_count ? runner->buckets[index].plan
                                        : runner->buckets[index - runner->bucket_count].sweep;
}

static const bucket *bucket_for(const ig_runner *runner, size_t pass) {
    size_t index = runner->bucket_count - 1;
    while (runner->buckets[index].rows < runner->packed.pass_rows[pass])
        index--;
    return &runner->buckets[index];
}

static double divisor_of(const ig_runner *runner) {
    return runner->objective->divisor ? runner->objective->divisor(&runner->packed)
                                      : (double)runner->packed.examples;
}

// `plan` is one of those of the pass's bucket.
static ingot_status write_rows(ig_runner *runner, size_t pass, ingot_plan *plan) {
    const bucket *b = bucket_for(runner, pass);
    int32_t *ids = runner->rows;
    ig_pass_rows rows = {b->rows, ids, ids + b->rows, ids + 2 * b->rows, runner->weights};
    rows.copies = b->step_tokens.graph ? runner->weights + b->rows : NULL;
    if (runner->objective->pool) {
        IG_TRY(IG_RESERVE(&runner->lasts, runner->batches->packer.members.count));
        rows.ends = ids + 3 * b->rows;
        rows.lasts = runner->lasts.items;
    }
    IG_TRY(ig_packer_fill(&runner->batches->packer, pass, &rows));
    size_t bytes = b->rows * sizeof(int32_t);
    IG_TRY(ingot_write(plan, b->ids, rows.ids, bytes));
    IG_TRY(ingot_write(plan, b->targets.labels, rows.labels, bytes));
    IG_TRY(ingot_write(plan, b->positions, rows.positions, bytes));
    if (runner->batches->trees)
        IG_TRY(ingot_write(plan, b->targets.weights, rows.weights, b->rows * sizeof(float)));
    if (rows.copies) {
        IG_TRY(ingot_write(plan, b->copies, rows.copies, b->rows * sizeof(float)));
        IG_TRY(ingot_write(plan, b->step_tokens, &(float){(float)runner->packed.tokens},
                           sizeof(float)));
    }
    if (rows.ends)
        IG_TRY(ig_pooling_write_slots(&runner->pooling, plan, &b->pooled, &rows, pass));
    return ingot_write(plan, b->divisor, &(float){(float)divisor_of(runner)}, sizeof(float));
}

static ingot_status write_pass(ig_runner *runner, size_t pass) {
    return write_rows(runner, pass, bucket_for(runner, pass)->plan);
}

static ingot_status stage(ig_runner *runner, int64_t step) {
    runner->staged_step = -1;
    IG_TRY(ig_batches_pack(runner->batches, step, runner->capacity, &runner->packed));
    if (runner->in_lockstep)
        IG_TRY(
            ig_ranks_match_passes(runner->batches->cluster, &runner->packed, &runner->common_rows));
    if (runner->objective->pool)
        IG_TRY(ig_pooling_start(&runner->pooling));
    if (runner->packed.pass_count > 0)
        IG_TRY(write_pass(runner, 0));
    runner->staged_step = step;
    return INGOT_OK;
}

// Dropout follows from the step, the rank and the pass alone. So a resumed run draws what it would
// have, and a pass draws what its sweep did. Each run of a plan goes on to the next pass's draws.
static ingot_status seed_draws(const ig_runner *runner, int64_t step, size_t pass) {
    if (!runner->drawing)
        return INGOT_OK;
    int rank = ingot_cluster_get_info(runner->batches->cluster)->rank;
    int32_t draws = (int32_t)((ig_hash((uint64_t)step, &rank, sizeof rank) >> 34) + pass);
    return ingot_params_write(runner->drawing, "ingot.draws", INGOT_SLOT_VALUE, INGOT_I32, &draws,
                              1);
}

// Finds the pooled values of `all` passes, or those that other passes need. Without other ranks,
// the first pass can give its own when it runs for the loss.
static ingot_status sweep(ig_runner *runner, int64_t step, bool all) {
    for (size_t pass = !all && !runner->batches->cluster; pass < runner->packed.pass_count;
         pass++) {
        bool needed = all || ig_pooling_is_needed(&runner->pooling, pass);
        if (runner->in_lockstep)
            IG_TRY(ig_ranks_decide(runner->batches->cluster, true, &needed));
        if (!needed)
            continue;
        const bucket *b = bucket_for(runner, pass);
        IG_TRY(seed_draws(runner, step, pass));
        IG_TRY(write_rows(runner, pass, b->sweep));
        IG_TRY(ingot_submit(b->sweep));
        IG_TRY(ig_pooling_read(&runner->pooling, b->sweep, &b->pooled, pass));
    }
    return ig_pooling_share(&runner->pooling);
}

size_t ig_runner_example_width(const ig_runner *runner) {
    return runner->pooling.width * ig_dataset_examples(runner->batches->data)->most_sequences;
}

ingot_status ig_runner_pool_step(ig_runner *runner, int64_t step, float **values) {
    *values = runner->pooling.known;
    IG_TRY(stage(runner, step));
    runner->staged_step = -1;
    return sweep(runner, step, true);
}

ingot_status ig_runner_pool(ig_runner *runner, int64_t step, float *values) {
    IG_TRY(ig_runner_pool_step(runner, step, &(float *){0}));
    const ig_packer *packer = &runner->batches->packer;
    size_t width = ig_runner_example_width(runner);
    for (size_t i = 0; i < packer->indices.count; i++)
        memcpy(values + packer->indices.items[i] * width, runner->pooling.known + i * width,
               width * sizeof *values);
    return INGOT_OK;
}

// Adds up the measures, and this rank's `rows`, over the ranks.
static ingot_status sum_over_ranks(const ig_runner *runner, size_t rows, ig_step_result *result) {
    double sums[1 + IG_MOST_MEASURES] = {(double)rows};
    memcpy(sums + 1, result->measures, sizeof result->measures);
    IG_TRY(ingot_cluster_sum(runner->batches->cluster, sums, 1 + runner->measure_count));
    memcpy(result->measures, sums + 1, sizeof result->measures);
    result->computed_tokens = (size_t)sums[0];
    return INGOT_OK;
}

ingot_status ig_runner_step(ig_runner *runner, int64_t step, ig_step_result *result) {
    if (runner->staged_step != step)
        IG_TRY(stage(runner, step));
    runner->staged_step = -1;
    if (runner->buckets->sweep)
        IG_TRY(sweep(runner, step, false));
    IG_TRY(seed_draws(runner, step, 0));
    *result = (ig_step_result){
        .divisor = divisor_of(runner),
        .tokens = runner->packed.tokens,
        .targets = runner->packed.targets,
        .passes = runner->packed.pass_count,
    };
    size_t rows = runner->packed.rows;
    for (size_t pass = 0; pass < result->passes; pass++) {
        const bucket *b = bucket_for(runner, pass);
        bool last = pass + 1 == result->passes;
        if (runner->objective->pool)
            IG_TRY(ig_pooling_write_step(&runner->pooling, b->plan, &b->pooled, pass));
        IG_TRY(last ? ingot_submit(b->plan) : ingot_accumulate(b->plan));
        if (!last)
            IG_TRY(write_pass(runner, pass + 1));
        else if (step + 1 < runner->batches->steps)
            IG_TRY(stage(runner, step + 1));
        if (b->sweep && pass == 0 && !last)
            IG_TRY(ig_pooling_read(&runner->pooling, b->plan, &b->pooled, pass));
        for (size_t i = 0; i < runner->measure_count; i++) {
            float share;
            IG_TRY(ingot_read(b->plan, b->measures[i], &share, sizeof share));
            result->measures[i] += share;
        }
    }
    if (result->passes == 0 && runner->optimizer) // a rank with no examples adds zeros
        IG_TRY(ingot_optimizer_step(runner->optimizer));
    return sum_over_ranks(runner, rows, result);
}
