// Generation: the cache against whole passes, streaming, limits, and many sequences at once.
#include "tiny.h"

#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 320 };

static ingot_generator *new_generator(ingot_model *model, int64_t max_length) {
    ingot_generator *generator;
    assert_ok(ingot_generator_new(model, &(ingot_generator_desc){max_length}, &generator));
    return generator;
}

static void fill_prompt(int32_t *ids, size_t count, size_t salt) {
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)((i * i * 7 + salt * (i + 1)) % TINY_VOCABULARY);
}

// The logits after each of the ids, from one pass with no cache, for the caller to free.
static float *whole_pass(ingot_model *model, const int32_t *ids, size_t count) {
    ingot_graph *graph = ingot_graph_new(model->params);
    int32_t padded[LONGEST] = {0}, positions[LONGEST] = {0}; // one shape compiles quickest
    for (size_t i = 0; i < count; i++) {
        padded[i] = ids[i];
        positions[i] = (int32_t)i;
    }
    ig_forward pass = {
        &model->network,
        model->params,
        graph,
        .ids = ingot_constant(graph, INGOT_I32, INGOT_SHAPE(LONGEST), padded),
        .positions = ingot_constant(graph, INGOT_I32, INGOT_SHAPE(LONGEST), positions),
    };
    ingot_tensor output = ig_network_logits(&pass, ig_network_hidden(&pass));
    ingot_plan *plan;
    assert_ok(
        ingot_compile(graph, &(ingot_plan_desc){.outputs = &output, .output_count = 1}, &plan));
    assert_ok(ingot_submit(plan));
    float *logits = read_floats(plan, output);
    ingot_plan_free(plan);
    ingot_graph_free(graph);
    return logits;
}

// Each of ids[first..count) is the likeliest after those before it.
static void assert_greedy(ingot_model *model, const int32_t *ids, size_t first, size_t count) {
    float *logits = whole_pass(model, ids, count);
    for (size_t i = first; i < count; i++) {
        const float *row = logits + (i - 1) * TINY_VOCABULARY;
        for (int id = 0; id < TINY_VOCABULARY; id++)
            require(row[id] <= row[ids[i]] + 1e-4f, "token %zu is %d, but %d is likelier", i,
                    ids[i], id);
    }
    free(logits);
}

// Appends `more` greedy tokens to the prompt in `ids`, and checks them.
static void continue_greedily(ingot_model *model, ingot_generator *generator, int32_t *ids,
                              size_t count, size_t more) {
    ingot_generation result;
    ingot_generate_desc desc = {.max_tokens = (int64_t)more, .ignore_stops = true};
    assert_ok(ingot_generate(generator, ids, count, &desc, &result));
    assert_int_equal(result.count, more);
    assert_int_equal(result.finish, INGOT_FINISH_MAX_TOKENS);
    memcpy(ids + count, result.ids, more * sizeof *ids);
    assert_greedy(model, ids, count, count + more);
}

static void the_cache_gives_what_a_whole_pass_gives(void **state) {
    (void)state;
    static const char *const configs[] = {
        TINY_LLAMA(LIVELY),
        TINY_GPT2(LIVELY),
        "{" LIVELY "\"model_type\": \"lfm2\", \"vocab_size\": 259, \"hidden_size\": 64,"
        "\"block_ff_dim\": 20, \"num_hidden_layers\": 2, \"full_attn_idxs\": [],"
        "\"tie_embedding\": false}",
        "{" LIVELY "\"model_type\": \"gemma3_text\", \"vocab_size\": 259, \"hidden_size\": 16,"
        "\"intermediate_size\": 20, \"num_hidden_layers\": 2, \"head_dim\": 8,"
        "\"sliding_window\": 5, \"sliding_window_pattern\": 2, \"tie_word_embeddings\": false}",
    };
    // On and around the edges of the buckets, and up to the last position.
    static const size_t lengths[] = {1, 2, 32, 33, 129, 257, LONGEST - 6};
    for (size_t c = 0; c < COUNT(configs); c++) {
        ingot_model *model = open_model((ingot_model_desc){.config = configs[c]});
        ingot_generator *generator = new_generator(model, LONGEST);
        for (size_t i = 0; i < COUNT(lengths); i++) {
            int32_t ids[LONGEST];
            fill_prompt(ids, lengths[i], i + 1);
            continue_greedily(model, generator, ids, lengths[i], 6);
        }
        ingot_generator_free(generator);
        ingot_model_close(model);
    }
}

static void a_shared_start_is_reused_only_while_it_is_right(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_generator *generator = new_generator(model, 64), *other = new_generator(model, 64);
    int32_t ids[64], other_ids[64];
    fill_prompt(ids, 20, 1);
    fill_prompt(other_ids, 30, 2);
    continue_greedily(model, generator, ids, 20, 8);
    continue_greedily(model, other, other_ids, 30, 4);
    ids[28] = 3; // a chat's next turn
    continue_greedily(model, generator, ids, 29, 8);
    ids[10]++;
    continue_greedily(model, generator, ids, 29, 8);

    ingot_dataset *data = mixed_data();
    ingot_trainer_desc desc = quick_settings(model, 3);
    desc.rate = 0.1;
    train(model, data, desc);
    continue_greedily(model, generator, ids, 29, 8);

    ingot_params *params;
    assert_ok(ingot_model_load(model, &params));
    const char *name = "model.layers.0.self_attn.v_proj.weight";
    size_t count = (size_t)ingot_shape_count(ingot_params_find(params, name)->shape);
    float *zeros = allocate(count, sizeof *zeros);
    assert_ok(ingot_params_write(params, name, INGOT_SLOT_VALUE, INGOT_F32, zeros, count));
    free(zeros);
    continue_greedily(model, generator, ids, 29, 8);

    ingot_generator_free(other);
    ingot_generator_free(generator);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

typedef struct heard {
    char text[512];
    size_t bytes, tokens, most_tokens;
} heard;

static bool hear(void *user, int32_t id, const char *text, size_t bytes) {
    heard *h = user;
    memcpy(h->text + h->bytes, text, bytes);
    h->bytes += bytes;
    h->tokens += id >= 0;
    return h->tokens != h->most_tokens;
}

static void streams_until_told_to_stop_or_out_of_room(void **state) {
    (void)state;
    ingot_model *model = open_model((ingot_model_desc){.config = TINY_LLAMA("")});
    ingot_generator *generator = new_generator(model, 40);
    heard all = {0}, again = {0}, other = {0}, few = {.most_tokens = 3};
    ingot_generate_desc desc = {
        .temperature = 1, .ignore_stops = true, .on_token = hear, .user = &all};
    ingot_generation result;
    assert_ok(ingot_generate(generator, NULL, 0, &desc, &result));
    assert_int_equal(result.finish, INGOT_FINISH_MAX_LENGTH);
    assert_int_equal(result.count, 39);
    assert_int_equal(all.tokens, 39);
    assert_int_equal(all.bytes, result.text_bytes);
    assert_memory_equal(all.text, result.text, all.bytes + 1);

    desc.user = &again;
    assert_ok(ingot_generate(generator, NULL, 0, &desc, NULL));
    assert_memory_equal(again.text, all.text, sizeof all.text);
    desc.user = &other;
    desc.seed = 1;
    assert_ok(ingot_generate(generator, NULL, 0, &desc, NULL));
    assert_memory_not_equal(other.text, all.text, sizeof all.text);
    desc.user = &few;
    assert_ok(ingot_generate(generator, NULL, 0, &desc, &result));
    assert_int_equal(result.finish, INGOT_FINISH_CANCELLED);
    assert_int_equal(result.count, 3);

    int32_t ids[40] = {TINY_VOCABULARY};
    assert_refused(ingot_generate(generator, ids, 40, NULL, NULL), INGOT_ERROR_ARGUMENT, "no room");
    assert_refused(ingot_generate(generator, ids, 1, NULL, NULL), INGOT_ERROR_ARGUMENT, "id 259");
    assert_refused(ingot_generate(generator, NULL, 0, &(ingot_generate_desc){.top_p = 2}, NULL),
                   INGOT_ERROR_ARGUMENT, "top-p");
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void the_defaults_are_the_models_as_transformers_reads_them(void **state) {
    (void)state;
    static const struct {
        const char *config;
        ingot_generate_desc want;
    } cases[] = {
        {TINY_LLAMA(""), {.temperature = 0.7}},
        {TINY_LLAMA("\"do_sample\": true,"), {0, 1, 50, 1, .repetition_penalty = 1}},
        {TINY_LLAMA("\"temperature\": 0.6,"), {0, 0, 50, 1, .repetition_penalty = 1}},
        {TINY_LLAMA("\"do_sample\": true, \"temperature\": 0.6, \"top_k\": -1, \"top_p\": 0.9,"
                    "\"min_p\": 0.1, \"repetition_penalty\": 1.2,"),
         {0, 0.6, 0, 0.9, .min_p = 0.1, .repetition_penalty = 1.2}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        ingot_model *model = open_model((ingot_model_desc){.config = cases[i].config});
        ingot_generate_desc got;
        const ingot_generate_desc *want = &cases[i].want;
        assert_ok(ingot_generate_defaults(model, &got));
        require(got.temperature == want->temperature && got.top_k == want->top_k &&
                    got.top_p == want->top_p && got.min_p == want->min_p &&
                    got.repetition_penalty == want->repetition_penalty,
                "case %zu has other defaults", i);
        ingot_model_close(model);
    }
}

static void a_generator_outlives_its_closed_model(void **state) {
    (void)state;
    ingot_model *model = open_model((ingot_model_desc){.config = TINY_LLAMA(LIVELY)});
    ingot_generator *first = new_generator(model, 40), *second = new_generator(model, 40);
    int32_t ids[7] = {3, 1, 4};
    continue_greedily(model, first, ids, 3, 4);
    ingot_model_close(model);
    ingot_generator_free(first);
    ingot_generation result;
    ingot_generate_desc desc = {.max_tokens = 4, .ignore_stops = true};
    assert_ok(ingot_generate(second, ids, 3, &desc, &result));
    assert_memory_equal(result.ids, ids + 3, 4 * sizeof *ids);
    ingot_generator_free(second);
}

// Where the first token is the likeliest, the second must follow from that.
static void generated_tokens_follow_the_models_probabilities(void **state) {
    (void)state;
    enum { DRAWS = 150 };
    const double temperature = 0.4;
    ingot_model *model = open_model((ingot_model_desc){.config = TINY_LLAMA(LIVELY)});
    ingot_generator *generator = new_generator(model, 40);
    int32_t ids[5] = {3, 1, 4};
    continue_greedily(model, generator, ids, 3, 2);
    int reached[3] = {DRAWS};
    for (uint64_t seed = 0; seed < DRAWS; seed++) {
        ingot_generation result;
        ingot_generate_desc desc = {2, temperature, .seed = seed, .ignore_stops = true};
        assert_ok(ingot_generate(generator, ids, 3, &desc, &result));
        for (int i = 0; i < 2 && result.ids[i] == ids[3 + i]; i++)
            reached[i + 1]++;
    }
    float *logits = whole_pass(model, ids, 5);
    for (int i = 0; i < 2; i++) {
        const float *row = logits + (2 + i) * TINY_VOCABULARY;
        double sum = 0;
        for (int id = 0; id < TINY_VOCABULARY; id++)
            sum += exp((row[id] - row[ids[3 + i]]) / temperature);
        double want = reached[i] / sum;
        require(reached[i] > 20 && fabs(reached[i + 1] - want) <= 4 * sqrt(want * (1 - 1 / sum)),
                "token %d was the likeliest %d times of %d, not about %g", i, reached[i + 1],
                reached[i], want);
    }
    free(logits);
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void logits_that_are_not_finite_are_an_error(void **state) {
    (void)state;
    ingot_model *model = open_model((ingot_model_desc){.config = TINY_LLAMA("")});
    ingot_generator *generator = new_generator(model, 40);
    assert_ok(ingot_params_write(model->params, "model.norm.weight", INGOT_SLOT_VALUE, INGOT_F32,
                                 (float[24]){NAN}, 24));
    assert_refused(ingot_generate(generator, NULL, 0, NULL, NULL), INGOT_ERROR_NUMERIC,
                   "not finite");
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void a_stop_text_ends_the_text_and_is_never_shown(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(ingot_model_tokenizer(model), NULL, &data));
    assert_ok(ingot_dataset_add_text(data, "?", "abcabd."));
    train(model, data, quick_settings(model, 60));
    ingot_generator *generator = new_generator(model, 24);
    static const struct {
        const char *stops[3], *text;
        ingot_finish finish;
    } cases[] = {
        {{"abd", "zz"}, "abc", INGOT_FINISH_STOP_TEXT},
        {{"d.", "ca"}, "ab", INGOT_FINISH_STOP_TEXT},
        {{"d.!"}, "abcabd.", INGOT_FINISH_STOP_TOKEN},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        heard shown = {0};
        ingot_generation result;
        ingot_generate_desc desc = {.on_token = hear, .user = &shown, .stop_texts = cases[i].stops};
        assert_ok(ingot_generate(generator, (int32_t[]){'?'}, 1, &desc, &result));
        assert_string_equal(result.text, cases[i].text);
        assert_string_equal(shown.text, cases[i].text);
        assert_int_equal(result.finish, cases[i].finish);
    }
    ingot_generate_desc empty = {.stop_texts = (const char *[]){"", NULL}};
    assert_refused(ingot_generate(generator, NULL, 0, &empty, NULL), INGOT_ERROR_ARGUMENT, "empty");
    ingot_generator_free(generator);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

enum { REQUESTS = 14, BATCH_LENGTH = 96 };

typedef struct request {
    int32_t ids[BATCH_LENGTH]; // the prompt, and then its continuation
    size_t prompt, count;
    ingot_generate_desc desc;
    size_t heard;
} request;

static bool stop_at_five(void *user, int32_t id, const char *text, size_t bytes) {
    (void)text, (void)bytes;
    return (((request *)user)->heard += id >= 0) < 5;
}

// Some prompts start alike. Some end at a length that is known ahead, and some by surprise.
static void make_requests(request *requests, ingot_generate_desc sampling) {
    for (size_t i = 0; i < REQUESTS; i++) {
        request *r = &requests[i];
        *r = (request){.prompt = 1 + i * (i < 4 ? 2 : 11) % 50, .desc = sampling};
        fill_prompt(r->ids, r->prompt, 1 + i % 3);
        r->desc.max_tokens =
            i < 4 ? 60 : 1 + (int64_t)(i * 17 % 45); // the first outgrow the cache;
        r->desc.seed = i;
        r->desc.ignore_stops = true;
        r->desc.on_token = i % 4 == 1 ? stop_at_five : NULL;
        r->desc.user = r;
    }
}

// Steps once, and keeps what ends.
static void step(ingot_generator *generator) {
    const ingot_generation *ended;
    assert_ok(ingot_generator_step(generator, &ended));
    request *r = ended ? ended->user : NULL;
    if (!r)
        return;
    assert_int_equal(r->count, 0);
    r->count = ended->count;
    memcpy(r->ids + r->prompt, ended->ids, ended->count * sizeof *ended->ids);
    assert_int_equal(ended->count,
                     r->desc.on_token && r->desc.max_tokens > 5 ? 5 : r->desc.max_tokens);
}

static void run_all(ingot_generator *generator, request *requests, size_t count) {
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    for (size_t next = 0; next < count || info->pending > 0; step(generator))
        for (; next < count && info->pending <= (size_t)info->slots; next++)
            assert_ok(ingot_generator_add(generator, requests[next].ids, requests[next].prompt,
                                          &requests[next].desc));
}

static uint64_t weights_bytes(ingot_model *model) {
    ingot_generator *generator = new_generator(model, 2);
    uint64_t bytes = ingot_plan_get_memory(ingot_generator_plan(generator, 0)).weights_bytes;
    ingot_generator_free(generator);
    return bytes;
}

// A generator of four slots whose cache has so many tokens fewer than they could use.
static ingot_generator *crowded_generator(ingot_model *model, int64_t missing) {
    ingot_generator_desc desc = {BATCH_LENGTH, 4};
    ingot_generator *generator;
    uint64_t token = 0, weights = weights_bytes(model);
    for (int64_t i = 0; i < model->info.layers; i++)
        token += (uint64_t)ig_remembered_width(&model->network.config.layers[i]) *
                 ingot_dtype_size(model->info.compute_dtype);
    // Passes shrink before the cache does, so the budget falls until the cache is that small.
    for (;; desc.memory_bytes -= INGOT_PAGE_TOKENS * token) {
        assert_ok(ingot_generator_new(model, &desc, &generator));
        const ingot_generator_info *info = ingot_generator_get_info(generator);
        if (info->cache_tokens <= 4 * BATCH_LENGTH - missing)
            return generator;
        desc.memory_bytes = weights + info->memory_bytes -
                            (uint64_t)(info->cache_tokens - 4 * BATCH_LENGTH + missing) * token / 2;
        ingot_generator_free(generator);
    }
}

// Its cache is large beside its activations, as a real model's is.
#define DEEP_CACHE TINY_LLAMA(LIVELY "\"head_dim\": 128,")

// Unless `answer` is 0, every greedy request asks for that many tokens.
static void check_crowded(const char *config, int64_t answer) {
    ingot_model *model =
        open_model((ingot_model_desc){.config = config, .precision = INGOT_PRECISION_F32});
    ingot_generator *generator = crowded_generator(model, 4 * BATCH_LENGTH - 112);
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    assert_int_equal(info->slots, 4);
    assert_int_equal(info->max_length, BATCH_LENGTH);
    static request requests[REQUESTS], alone[REQUESTS];
    make_requests(requests, (ingot_generate_desc){0});
    for (size_t i = 0; answer && i < REQUESTS; i++)
        requests[i].desc.max_tokens = answer;
    run_all(generator, requests, REQUESTS);
    assert_true(info->preemptions > 0);
    for (const request *r = requests; r < requests + REQUESTS; r++)
        assert_greedy(model, r->ids, r->prompt, r->prompt + r->count);

    ingot_generate_desc sampling = {0, 0.8, 40, 0.9, .min_p = 0.01, .repetition_penalty = 1.3};
    make_requests(requests, sampling);
    make_requests(alone, sampling);
    run_all(generator, requests, REQUESTS);
    for (size_t i = 0; i < REQUESTS; i++) {
        run_all(generator, &alone[i], 1);
        assert_memory_equal(requests[i].ids, alone[i].ids, sizeof alone[i].ids);
    }
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void many_sequences_share_few_slots_and_a_full_cache(void **state) {
    (void)state;
    check_crowded(DEEP_CACHE, 0);
}

#define DEEP_HYBRID(extra)                                                                         \
    "{" LIVELY extra "\"vocab_size\": 259, \"hidden_size\": 24, \"intermediate_size\": 37,"        \
    "\"num_hidden_layers\": 2, \"num_attention_heads\": 4, \"num_key_value_heads\": 4,"            \
    "\"head_dim\": 128, \"max_position_embeddings\": 320}"

static void recurrent_states_follow_their_sequences_through_the_slots(void **state) {
    (void)state;
    check_crowded(DEEP_HYBRID("\"model_type\": \"lfm2\", \"full_attn_idxs\": [1],"
                              "\"block_multiple_of\": 8, \"tie_word_embeddings\": false,"),
                  40);
    check_crowded(DEEP_HYBRID("\"model_type\": \"qwen3_5_text\", \"full_attention_interval\": 2,"
                              "\"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2,"
                              "\"linear_key_head_dim\": 8, \"linear_value_head_dim\": 5,"),
                  40);
}

static void a_shared_prompt_is_computed_and_held_once(void **state) {
    (void)state;
    enum { PROMPT = 64, NEW = 9 };
    ingot_model *model =
        open_model((ingot_model_desc){.config = DEEP_CACHE, .precision = INGOT_PRECISION_F32});
    ingot_generator *generator = crowded_generator(model, 2 * BATCH_LENGTH);
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    static request requests[4];
    for (request *r = requests; r < requests + 4; r++) {
        *r = (request){.prompt = PROMPT, .desc = {NEW, .ignore_stops = true, .user = r}};
        fill_prompt(r->ids, PROMPT, 1);
        assert_ok(ingot_generator_add(generator, r->ids, PROMPT, &r->desc));
    }
    while (requests[0].count == 0)
        step(generator);
    // Four prompts would not fit, yet all have run side by side.
    assert_true(info->generated_tokens >= 4 * (NEW - 1));
    while (info->pending > 0)
        step(generator);
    assert_int_equal(info->computed_tokens, PROMPT + 3 + 4 * (NEW - 1));
    for (const request *r = requests; r < requests + 4; r++)
        assert_greedy(model, r->ids, PROMPT, PROMPT + NEW);
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void a_training_step_reaches_the_sequences_under_way(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(LIVELY));
    ingot_dataset *data = mixed_data();
    ingot_trainer_desc settings = quick_settings(model, 3);
    settings.rate = 0.1;
    ingot_trainer *trainer = new_trainer(model, data, settings);
    ingot_generator *generator = crowded_generator(model, 0);
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    static request r;
    r = (request){.prompt = 40, .desc = {20, .ignore_stops = true, .user = &r}};
    fill_prompt(r.ids, r.prompt, 1);
    assert_ok(ingot_generator_add(generator, r.ids, r.prompt, &r.desc));
    while (info->generated_tokens < 4)
        step(generator);
    assert_refused(ingot_generate(generator, NULL, 0, NULL, NULL), INGOT_ERROR_ARGUMENT, "idle");
    assert_ok(ingot_trainer_run(trainer, NULL, NULL));
    while (info->pending > 0)
        step(generator);
    assert_greedy(model, r.ids, r.prompt + 5, r.prompt + 20); // the fifth may have been under way

    assert_ok(ingot_generator_add(generator, r.ids, r.prompt, &r.desc));
    step(generator);
    ingot_generator_clear(generator);
    assert_int_equal(info->pending, 0);
    continue_greedily(model, generator, r.ids, 30, 5);
    ingot_generator_free(generator);
    ingot_trainer_free(trainer);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

static void a_budget_bounds_the_memory_and_then_the_length(void **state) {
    (void)state;
    ingot_model *model = open_model((ingot_model_desc){.config = DEEP_CACHE});
    uint64_t weights = weights_bytes(model);
    uint64_t before = ingot_device_get_memory(test_device).allocated_bytes, room = 256 << 10;
    ingot_generator_desc desc = {LONGEST, 64, weights + room};
    ingot_generator *generator;
    assert_ok(ingot_generator_new(model, &desc, &generator));
    const ingot_generator_info *info = ingot_generator_get_info(generator);
    for (size_t i = 0; ingot_generator_plan(generator, i);)
        i++;
    assert_in_range(ingot_device_get_memory(test_device).allocated_bytes - before, room / 2, room);
    assert_in_range(info->max_length, 16, LONGEST - 1);
    static const int32_t ids[LONGEST];
    assert_refused(ingot_generator_add(generator, ids, (size_t)info->max_length, NULL),
                   INGOT_ERROR_ARGUMENT, "fit in the memory");
    ingot_generator_free(generator);
    assert_int_equal(ingot_device_get_memory(test_device).allocated_bytes, before);
    desc.memory_bytes = weights;
    assert_refused(ingot_generator_new(model, &desc, &generator), INGOT_ERROR_MEMORY, "at least");
    ingot_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cache_gives_what_a_whole_pass_gives),
        cmocka_unit_test(a_shared_start_is_reused_only_while_it_is_right),
        cmocka_unit_test(streams_until_told_to_stop_or_out_of_room),
        cmocka_unit_test(the_defaults_are_the_models_as_transformers_reads_them),
        cmocka_unit_test(a_generator_outlives_its_closed_model),
        cmocka_unit_test(generated_tokens_follow_the_models_probabilities),
        cmocka_unit_test(logits_that_are_not_finite_are_an_error),
        cmocka_unit_test(a_stop_text_ends_the_text_and_is_never_shown),
        cmocka_unit_test(many_sequences_share_few_slots_and_a_full_cache),
        cmocka_unit_test(recurrent_states_follow_their_sequences_through_the_slots),
        cmocka_unit_test(a_shared_prompt_is_computed_and_held_once),
        cmocka_unit_test(a_training_step_reaches_the_sequences_under_way),
        cmocka_unit_test(a_budget_bounds_the_memory_and_then_the_length),
    };
    return run_on_devices(tests);
}
