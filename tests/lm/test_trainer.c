// The trainer's numbers, settings and memory.
#include "tiny.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static ingot_status try_trainer(ingot_model *model, const ingot_dataset *data,
                                ingot_trainer_desc desc) {
    ingot_trainer *trainer;
    ingot_status status = ingot_trainer_new(model, data, &desc, &trainer);
    ingot_trainer_free(trainer);
    return status;
}

static ingot_params *store_of(ingot_model *model) {
    ingot_params *params;
    assert_ok(ingot_model_load(model, &params));
    return params;
}

// The first moment after one step is the gradient itself, scaled; Adam's update would hide a
// wrong scale.
static void assert_same_moments(ingot_params *a, ingot_params *b) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(a, i)) != NULL; i++) {
        int64_t count = ingot_shape_count(ingot_params_find(a, name)->shape);
        float *got = read_slot(a, name, INGOT_SLOT_MOMENT1);
        float *other = read_slot(b, name, INGOT_SLOT_MOMENT1);
        double *want = allocate(count, sizeof *want);
        for (int64_t j = 0; j < count; j++)
            want[j] = other[j];
        assert_close(name, got, want, (size_t)count, 2e-5);
        free(got);
        free(other);
        free(want);
    }
}

static void one_pass_or_four_give_the_same_step(void **state) {
    (void)state;
    // Long prompts keep the examples apart, whatever their number of targets.
    static const size_t targets[] = {1, 3, 17, 60};
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, NULL, &data));
    for (size_t example = 0; example < COUNT(targets); example++) {
        int32_t ids[61], labels[61];
        for (size_t i = 0; i < 61; i++) {
            ids[i] = (int32_t)((i * i + 31 * example) % TINY_VOCABULARY);
            labels[i] = i + targets[example] >= 61 ? ids[i] : INGOT_IGNORE_LABEL;
        }
        assert_ok(ingot_dataset_add_ids(data, ids, labels, 61));
    }
    ingot_model *whole = open_trainable(TINY_LLAMA(LIVELY)),
                *parts = open_trainable(TINY_LLAMA(LIVELY));
    ingot_trainer_desc desc = quick_settings(whole, 1);
    desc.clip = 0;
    ingot_trainer *in_one = new_trainer(whole, data, desc);
    desc.micro_tokens = 61;
    ingot_trainer *in_four = new_trainer(parts, data, desc);
    assert_ok(ingot_trainer_step(in_one));
    assert_ok(ingot_trainer_step(in_four));

    const ingot_step_report *one = ingot_trainer_get_report(in_one),
                            *four = ingot_trainer_get_report(in_four);
    assert_int_equal(one->passes, 1);
    assert_int_equal(four->passes, 4);
    assert_int_equal(four->tokens, 4 * 61);
    assert_near(four->loss, one->loss, 1e-6);
    assert_near(four->gradient_norm, one->gradient_norm, 1e-5);
    assert_same_moments(store_of(parts), store_of(whole));
    ingot_trainer_free(in_one);
    ingot_trainer_free(in_four);
    ingot_model_close(whole);
    ingot_model_close(parts);
    ingot_dataset_free(data);
}

static void the_end_token_is_learned_though_it_is_also_the_padding(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA("\"pad_token_id\": 256,"));
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(ingot_model_tokenizer(model), NULL, &data));
    assert_ok(ingot_dataset_add_text(data, "yes?", " no"));
    assert_ok(ingot_dataset_add_text(data, "no?", " yes, yes"));
    train(model, data, quick_settings(model, 60));

    ingot_generator *generator;
    assert_ok(ingot_generator_new(model, &(ingot_generator_desc){.max_length = 24}, &generator));
    ingot_generation answer;
    assert_ok(ingot_generate(generator, (int32_t[]){'n', 'o', '?'}, 3, NULL, &answer));
    assert_string_equal(answer.text, " yes, yes");
    assert_int_equal(answer.finish, INGOT_FINISH_STOP_TOKEN);
    assert_int_equal(answer.ids[answer.count - 1], TINY_END);
    ingot_generator_free(generator);
    ingot_dataset_free(data);
    ingot_model_close(model);
}

static double gain_movement(ingot_precision precision, const ingot_dataset *data) {
    ingot_model *model =
        open_model((ingot_model_desc){.config = TINY_LLAMA("\"dtype\": \"bfloat16\","),
                                      .trainable = true,
                                      .precision = precision});
    ingot_trainer_desc desc = quick_settings(model, 5);
    desc.rate = 1e-5;
    train(model, data, desc);
    float *gain = read_slot(store_of(model), "model.norm.weight", INGOT_SLOT_VALUE);
    double moved = 0;
    for (int i = 0; i < 24; i++)
        moved += fabs(gain[i] - 1.0);
    free(gain);
    ingot_model_close(model);
    return moved;
}

static void gains_of_one_move_at_a_small_rate_in_16_bits(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    double in_f32 = gain_movement(INGOT_PRECISION_F32, data);
    assert_true(in_f32 > 1e-4);
    assert_near(gain_movement(INGOT_PRECISION_BF16, data), in_f32, 0.05);
    ingot_dataset_free(data);
}

static uint64_t train_with_seeds(uint64_t weights_seed, uint64_t order_seed,
                                 const ingot_dataset *data) {
    ingot_model *model = open_model((ingot_model_desc){
        .config = TINY_GPT2("\"attn_pdrop\": 0.1,"), .trainable = true, .seed = weights_seed});
    ingot_trainer_desc desc = quick_settings(model, 4);
    desc.seed = order_seed;
    train(model, data, desc);
    uint64_t hash = hash_weights(model);
    ingot_model_close(model);
    return hash;
}

static void the_same_seed_gives_the_same_bits(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    listen_for_warnings();
    uint64_t first = train_with_seeds(0, 0, data);
    assert_true(was_warned("dropout"));
    assert_int_equal(train_with_seeds(0, 0, data), first);
    assert_int_not_equal(train_with_seeds(1, 0, data), first);
    assert_int_not_equal(train_with_seeds(0, 1, data), first);
    ingot_dataset_free(data);
}

static void settings_resolve_as_documented(void **state) {
    (void)state;
    static const struct {
        int64_t examples, batch_size, steps, epochs;
        int64_t want_steps, want_epochs, want_warmup;
    } cases[] = {
        {11, 16, INGOT_AUTO, INGOT_AUTO, 5, 5, 1},
        {80, 2, INGOT_AUTO, INGOT_AUTO, 120, 3, 4},
        {201, 2, INGOT_AUTO, INGOT_AUTO, 101, 1, 4},
        {11, 4, INGOT_AUTO, 2, 6, 2, 1},
        {11, 4, 200, 2, 200, 67, 6},
    };
    size_t lengths[201];
    for (size_t i = 0; i < COUNT(lengths); i++)
        lengths[i] = 3;
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    assert_near(ingot_trainer_defaults(model).rate, 6e-4, 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        ingot_dataset *data = random_data(lengths, (size_t)cases[i].examples);
        ingot_trainer_desc desc = ingot_trainer_defaults(model);
        desc.batch_size = cases[i].batch_size;
        desc.steps = cases[i].steps;
        desc.epochs = cases[i].epochs;
        desc.dry_run = true;
        ingot_trainer *trainer = new_trainer(model, data, desc);
        const ingot_trainer_desc *settings = ingot_trainer_get_desc(trainer);
        assert_int_equal(settings->steps, cases[i].want_steps);
        assert_int_equal(settings->epochs, cases[i].want_epochs);
        assert_int_equal(settings->warmup, cases[i].want_warmup);
        assert_refused(ingot_trainer_step(trainer), INGOT_ERROR_ARGUMENT, "dry run");
        ingot_trainer_free(trainer);
        ingot_dataset_free(data);
    }
    ingot_model_close(model);
}

static void schedules_warm_up_and_each_epoch_sees_every_token(void **state) {
    (void)state;
    static const double rates[][6] = {
        [INGOT_SCHEDULE_COSINE] = {0.5, 1, 1, 0.85355339, 0.5, 0.14644661},
        [INGOT_SCHEDULE_LINEAR] = {0.5, 1, 1, 0.75, 0.5, 0.25},
        [INGOT_SCHEDULE_CONSTANT] = {0.5, 1, 1, 1, 1, 1},
    };
    ingot_dataset *data = mixed_data();
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    for (size_t schedule = 0; schedule < COUNT(rates); schedule++) {
        ingot_trainer_desc desc = quick_settings(model, 6);
        desc.schedule = (ingot_schedule)schedule;
        desc.warmup = 2;
        ingot_trainer *trainer = new_trainer(model, data, desc);
        const ingot_step_report *report = ingot_trainer_get_report(trainer);
        int64_t tokens = 0;
        for (int step = 0; step < 6; step++) {
            assert_ok(ingot_trainer_step(trainer));
            assert_near(report->rate, desc.rate * rates[schedule][step], 1e-7);
            tokens += report->tokens;
        }
        assert_near(report->epoch, 2, 0);
        assert_int_equal(tokens, 2 * ingot_dataset_get_info(data)->tokens);
        assert_refused(ingot_trainer_step(trainer), INGOT_ERROR_ARGUMENT, "all of its 6 steps");
        ingot_trainer_free(trainer);
    }
    ingot_model_close(model);
    ingot_dataset_free(data);
}

static void check_planned_bytes(ingot_model_desc model_desc) {
    ingot_dataset *data = mixed_data(), *held_out = random_data((size_t[]){90, 7, 20}, 3);
    ingot_device_memory start = ingot_device_get_memory(test_device);
    ingot_model *model = open_model(model_desc);
    ingot_trainer_desc desc = quick_settings(model, 6);
    desc.eval_data = held_out;
    desc.eval_every = 2;
    desc.dry_run = true;
    ingot_trainer *trainer = new_trainer(model, data, desc);
    uint64_t planned = ingot_trainer_get_memory(trainer).total_bytes;
    assert_non_null(ingot_trainer_plan(trainer, 2)); // several buckets
    ingot_trainer_free(trainer);
    assert_int_equal(ingot_device_get_memory(test_device).allocations, start.allocations);

    desc.dry_run = false;
    trainer = new_trainer(model, data, desc);
    ingot_device_memory ready = ingot_device_get_memory(test_device);
    assert_int_equal(ingot_trainer_get_memory(trainer).total_bytes, planned);
    assert_int_equal(ready.allocated_bytes - start.allocated_bytes, planned);
    assert_ok(ingot_trainer_run(trainer, NULL, NULL));
    assert_int_equal(ingot_device_get_memory(test_device).allocations, ready.allocations);
    assert_true(ingot_trainer_get_report(trainer)->evaluated);
    assert_near(ingot_trainer_get_report(trainer)->eval_loss, loss_of(model, held_out), 1e-3);

    ingot_trainer_free(trainer);
    ingot_model_close(model);
    assert_int_equal(ingot_device_get_memory(test_device).allocated_bytes, start.allocated_bytes);
    ingot_dataset_free(data);
    ingot_dataset_free(held_out);
}

static void planned_bytes_are_allocated_before_the_first_step(void **state) {
    (void)state;
    check_planned_bytes((ingot_model_desc){.config = TINY_GPT2(""), .trainable = true});
    check_planned_bytes((ingot_model_desc){.config = TINY_LLAMA("\"dtype\": \"bfloat16\","),
                                           .trainable = true,
                                           .lora = {.rank = 2},
                                           .precision = INGOT_PRECISION_BF16});
}

static ingot_plan_memory plan_passes(ingot_model *model, const ingot_dataset *data,
                                     ingot_trainer_desc desc, int64_t micro_tokens,
                                     int64_t picked) {
    desc.micro_tokens = micro_tokens;
    desc.dry_run = true;
    ingot_trainer *trainer = new_trainer(model, data, desc);
    assert_int_equal(ingot_trainer_get_desc(trainer)->micro_tokens, picked);
    ingot_plan_memory memory = ingot_trainer_get_memory(trainer);
    ingot_trainer_free(trainer);
    return memory;
}

static void the_pass_shrinks_to_fit_or_the_refusal_says_what_would(void **state) {
    (void)state;
    ingot_dataset *data = random_data((size_t[]){128, 128, 128, 128, 128, 128, 128, 128}, 8);
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    ingot_trainer_desc desc = quick_settings(model, 1);
    desc.batch_size = 8;
    desc.recompute = 0;
    desc.offload = INGOT_OFFLOAD_OFF;
    plan_passes(model, data, desc, INGOT_AUTO, 1024);
    ingot_plan_memory half = plan_passes(model, data, desc, 600, 512);
    ingot_plan_memory least = plan_passes(model, data, desc, 128, 128);

    uint64_t allocations = ingot_device_get_memory(test_device).allocations;
    desc.memory_bytes = 2 * least.weights_bytes;
    plan_passes(model, data, desc, INGOT_AUTO, 128);
    assert_refused(try_trainer(model, data, desc), INGOT_ERROR_MEMORY, "`lora.rank`");
    desc.memory_bytes = least.total_bytes - 1;
    assert_refused(try_trainer(model, data, desc), INGOT_ERROR_MEMORY, "`max_length`");
    desc.memory_bytes = half.total_bytes;
    desc.micro_tokens = 1024;
    assert_refused(try_trainer(model, data, desc), INGOT_ERROR_MEMORY,
                   "`micro_tokens` 512 would fit");
    assert_int_equal(ingot_device_get_memory(test_device).allocations, allocations);

    desc.micro_tokens = INGOT_AUTO;
    ingot_trainer *trainer = new_trainer(model, data, desc);
    assert_int_equal(ingot_trainer_get_desc(trainer)->micro_tokens, 512);
    assert_true(ingot_trainer_get_memory(trainer).total_bytes <= desc.memory_bytes);
    ingot_trainer_free(trainer);
    ingot_model_close(model);
    ingot_dataset_free(data);
}

static void layers_are_recomputed_only_when_nothing_else_fits(void **state) {
    (void)state;
    static const char config[] =
        "{" LIVELY "\"model_type\": \"llama\", \"vocab_size\": 259, \"hidden_size\": 24,"
        "\"intermediate_size\": 37, \"num_hidden_layers\": 24, \"num_attention_heads\": 4,"
        "\"num_key_value_heads\": 2}";
    ingot_dataset *data = random_data((size_t[]){128, 128}, 2);
    ingot_model *plain = open_trainable(config), *frugal = open_trainable(config);
    ingot_trainer_desc desc = quick_settings(plain, 1);
    desc.offload = INGOT_OFFLOAD_OFF;
    ingot_plan_memory least = plan_passes(plain, data, desc, 128, 128);
    desc.memory_bytes = least.total_bytes;
    ingot_trainer *keeping = new_trainer(plain, data, desc);
    desc.memory_bytes -= least.activations_bytes / 2;
    ingot_trainer *recomputing = new_trainer(frugal, data, desc);
    assert_int_equal(ingot_trainer_get_desc(keeping)->recompute, 0);
    assert_int_equal(ingot_trainer_get_desc(recomputing)->recompute, 1);
    assert_true(ingot_trainer_get_memory(recomputing).total_bytes <= desc.memory_bytes);

    assert_ok(ingot_trainer_step(keeping));
    assert_ok(ingot_trainer_step(recomputing));
    assert_same_moments(store_of(frugal), store_of(plain));
    ingot_trainer_free(keeping);
    ingot_trainer_free(recomputing);
    ingot_model_close(plain);
    ingot_model_close(frugal);
    ingot_dataset_free(data);
}

static void a_dry_run_needs_no_weights_or_data(void **state) {
    (void)state;
    put_file("big/config.json", "{\"model_type\": \"gpt2\"}");
    ingot_model *model = open_model((ingot_model_desc){.source = "big", .trainable = true});
    ingot_trainer_desc desc = ingot_trainer_defaults(model);
    assert_near(desc.rate, 2e-5, 0);
    desc.dry_run = true;
    desc.out = "out";
    ingot_trainer *trainer = new_trainer(model, NULL, desc);
    assert_near((double)ingot_trainer_get_memory(trainer).optimizer_bytes, 8 * 124439808.0, 0.01);
    ingot_trainer_free(trainer);
    ingot_model_close(model);
    assert_folder_holds(".", "big");
}

static void refuses_bad_settings_and_data(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    const ingot_trainer_desc good = quick_settings(model, 1);
    ingot_trainer_desc desc = good;
    desc.micro_tokens = 60;
    assert_refused(try_trainer(model, data, desc), INGOT_ERROR_ARGUMENT, "longest example, of 61");
    desc = good;
    desc.rate = NAN;
    assert_refused(try_trainer(model, data, desc), INGOT_ERROR_ARGUMENT, "learning rate");
    assert_refused(try_trainer(model, data, (ingot_trainer_desc){0}), INGOT_ERROR_ARGUMENT,
                   "batch size");

    ingot_dataset *other = random_data((size_t[]){321}, 1);
    assert_refused(try_trainer(model, other, good), INGOT_ERROR_ARGUMENT, "at most 320");
    ingot_dataset_free(other);
    other = random_data(NULL, 0);
    assert_refused(try_trainer(model, other, good), INGOT_ERROR_ARGUMENT, "no example");
    assert_ok(ingot_dataset_add_ids(other, (int32_t[]){1, TINY_VOCABULARY}, NULL, 2));
    assert_refused(try_trainer(model, other, good), INGOT_ERROR_ARGUMENT, "the id 259");
    ingot_dataset_free(other);

    ingot_trainer *trainer = new_trainer(model, data, good);
    assert_refused(try_trainer(model, data, good), INGOT_ERROR_ARGUMENT, "has a trainer");
    ingot_trainer_free(trainer);
    ingot_model_close(model);
    model = open_model((ingot_model_desc){.config = TINY_LLAMA("")});
    assert_refused(try_trainer(model, data, good), INGOT_ERROR_ARGUMENT, "trainable");
    ingot_model_close(model);
    ingot_dataset_free(data);
}

static void set_final_gain(ingot_model *model, float value) {
    float gain[24];
    for (size_t i = 0; i < COUNT(gain); i++)
        gain[i] = value;
    assert_ok(ingot_params_write(store_of(model), "model.norm.weight", INGOT_SLOT_VALUE, INGOT_F32,
                                 gain, COUNT(gain)));
}

static void a_step_that_is_not_finite_is_skipped_and_many_stop_the_run(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    ingot_trainer_desc desc = quick_settings(model, 50);
    desc.out = "out";
    ingot_trainer *trainer = new_trainer(model, data, desc);
    const ingot_step_report *report = ingot_trainer_get_report(trainer);
    uint64_t start = hash_weights(model);
    set_final_gain(model, NAN);
    assert_ok(ingot_trainer_step(trainer));
    assert_true(report->skipped);
    set_final_gain(model, 1);
    assert_int_equal(hash_weights(model), start);
    assert_ok(ingot_trainer_step(trainer));
    assert_false(report->skipped);

    set_final_gain(model, NAN);
    assert_refused(ingot_trainer_run(trainer, NULL, NULL), INGOT_ERROR_NUMERIC, "at step 12");
    ingot_trainer_free(trainer);
    assert_folder_holds("out", "checkpoints metrics.jsonl report.html");
    char *metrics = read_text("out/metrics.jsonl");
    assert_ptr_equal(strstr(metrics, "{\"step\": 1, \"loss\": null, \"grad_norm\": null,"),
                     metrics);
    free(metrics);

    ingot_evaluation result;
    assert_refused(ingot_evaluate(model, data, NULL, &result), INGOT_ERROR_NUMERIC, "not finite");
    ingot_model_close(model);
    ingot_dataset_free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(one_pass_or_four_give_the_same_step),
        scratch_test(gains_of_one_move_at_a_small_rate_in_16_bits),
        scratch_test(the_same_seed_gives_the_same_bits),
        scratch_test(planned_bytes_are_allocated_before_the_first_step),
        scratch_test(the_pass_shrinks_to_fit_or_the_refusal_says_what_would),
        scratch_test(layers_are_recomputed_only_when_nothing_else_fits),
        scratch_test(a_dry_run_needs_no_weights_or_data),
        scratch_test(a_step_that_is_not_finite_is_skipped_and_many_stop_the_run),
    };
    const struct CMUnitTest host_tests[] = {
        scratch_test(settings_resolve_as_documented),
        scratch_test(schedules_warm_up_and_each_epoch_sees_every_token),
        scratch_test(refuses_bad_settings_and_data),
        scratch_test(the_end_token_is_learned_though_it_is_also_the_padding),
    };
    int failed = run_on_devices(tests);
    return run_on_cpu(host_tests) || failed;
}
