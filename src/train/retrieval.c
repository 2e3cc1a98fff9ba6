// Measuring an embedding model: where each anchor ranks its positive among all the candidates.
#include "train/assess.h"

#include "data/texts.h"
#include "model/blocks/blocks.h"

#include <stdlib.h>

enum { MOST_COSINES = 1 << 24 }; // that are held at once

typedef struct search {
    const ingot_dataset *data;
    size_t width;
    IG_ARRAY(float) anchors, candidates; // a row of `width` for each
    IG_ARRAY(int32_t) answers;           // each anchor's positive among the candidates
    json_t *places;                      // each candidate's, by the hash of its ids
} search;

static ingot_status keep(void *user, size_t example, size_t sequence, float *values, size_t count) {
    search *s = user;
    s->width = count;
    if (sequence == 0) {
        IG_TRY(IG_RESERVE(&s->anchors, count));
        memcpy(s->anchors.items + s->anchors.count, values, count * sizeof *values);
        s->anchors.count += count;
        return INGOT_OK;
    }
    uint64_t hash;
    IG_TRY(ig_dataset_hash_sequence(s->data, example, sequence, &hash));
    ig_text key = ig_text_of("%llx", (unsigned long long)hash);
    if (!json_object_get(s->places, key.text)) {
        json_int_t place = (json_int_t)json_object_size(s->places);
        if (json_object_set_new(s->places, key.text, json_integer(place)))
            return ig_fail_memory();
        IG_TRY(IG_RESERVE(&s->candidates, count));
        memcpy(s->candidates.items + s->candidates.count, values, count * sizeof *values);
        s->candidates.count += count;
    }
    int32_t place = (int32_t)json_integer_value(json_object_get(s->places, key.text));
    return sequence == 1 ? IG_PUSH(&s->answers, place) : INGOT_OK;
}

// A search for `rows` anchors at a time.
typedef struct ranking {
    size_t rows;
    ingot_plan *plan;
    ingot_tensor anchors, answers, ranks;
} ranking;

// A tie counts against the model, which could otherwise do well by giving every text one vector.
static ingot_status compile(const search *s, ingot_params *params, ranking *r) {
    ingot_graph *graph = ingot_graph_new(params);
    int64_t rows = (int64_t)r->rows, width = (int64_t)s->width;
    r->anchors = ingot_input(graph, "anchors", INGOT_F32, INGOT_SHAPE(rows, width));
    r->answers = ingot_input(graph, "answers", INGOT_I32, INGOT_SHAPE(rows, 1));
    ingot_tensor candidates =
        ingot_constant(graph, INGOT_F32, INGOT_SHAPE((int64_t)json_object_size(s->places), width),
                       s->candidates.items);
    ingot_tensor scores = ingot_linear(r->anchors, ig_unit_rows(candidates), INGOT_NONE);
    r->ranks =
        ingot_sum(ingot_compare(scores, INGOT_GREATER_EQUAL, ingot_gather(scores, 1, r->answers)),
                  INGOT_AXES(1));
    ingot_status status = ingot_compile(graph, &(ingot_plan_desc){&r->ranks, 1}, &r->plan);
    ingot_graph_free(graph);
    return status;
}

// The last group of anchors overlaps the one before it, so that all have one size.
static ingot_status rank_all(const search *s, const ranking *r, float *ranks) {
    for (size_t next = 0; next < s->answers.count; next += r->rows) {
        size_t first = IG_MIN(next, s->answers.count - r->rows);
        IG_TRY(ingot_write(r->plan, r->anchors, s->anchors.items + first * s->width,
                           r->rows * s->width * sizeof(float)));
        IG_TRY(
            ingot_write(r->plan, r->answers, s->answers.items + first, r->rows * sizeof(int32_t)));
        IG_TRY(ingot_submit(r->plan));
        IG_TRY(ingot_read(r->plan, r->ranks, ranks + first, r->rows * sizeof *ranks));
    }
    return INGOT_OK;
}

// The search runs on the CPU, in f32 and outside the run's budget of device memory.
static ingot_status find_ranks(const search *s, float *ranks) {
    ranking r = {IG_MIN(ig_divide_up(MOST_COSINES, json_object_size(s->places)), s->answers.count)};
    ingot_device *host = NULL;
    ingot_params *params = NULL;
    ingot_status status = ingot_device_open(&(ingot_device_desc){.name = "cpu"}, &host);
    if (!status)
        status =
            ingot_params_new(host, &(ingot_params_desc){.precision = INGOT_PRECISION_F32}, &params);
    if (!status)
        status = compile(s, params, &r);
    if (!status)
        status = rank_all(s, &r, ranks);
    ingot_plan_free(r.plan);
    ingot_params_free(params);
    ingot_device_close(host);
    return status;
}

static void summarize(const float *ranks, ingot_assessment *result) {
    for (size_t i = 0; i < result->examples; i++) {
        result->accuracy += ranks[i] <= 1;
        result->recall_at_5 += ranks[i] <= 5;
        result->recall_at_10 += ranks[i] <= 10;
        result->mrr += 1 / (double)ranks[i];
    }
    double *means[] = {&result->accuracy, &result->recall_at_5, &result->recall_at_10,
                       &result->mrr};
    for (size_t i = 0; i < IG_COUNT(means); i++)
        *means[i] /= (double)result->examples;
}

ingot_status ig_assess_retrieval(ig_job *job, const ingot_evaluate_desc *desc,
                                 ingot_assessment *result) {
    search s = {job->evaluation_batches->data, .places = json_object()};
    float *ranks = ig_allocate(result->examples, sizeof *ranks);
    ingot_status status = ranks ? ig_job_pool(job, desc, keep, &s) : INGOT_ERROR_MEMORY;
    if (!status)
        status = find_ranks(&s, ranks);
    if (!status)
        summarize(ranks, result);
    result->candidates = json_object_size(s.places);
    free(ranks);
    free(s.anchors.items);
    free(s.candidates.items);
    free(s.answers.items);
    json_decref(s.places);
    return status;
}
