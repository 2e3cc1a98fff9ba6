// Fitting a run into a budget: what is recomputed, chunked and offloaded, and that it trains alike.
#include "lm/tiny.h"

#include "device/device.h"

#include <math.h>
#include <string.h>

// Its MLPs hold most of its activations.
#define DEEP(type, extra)                                                                          \
    "{" LIVELY extra "\"model_type\": \"" type "\", \"vocab_size\": 259, \"hidden_size\": 16,"     \
    "\"intermediate_size\": 128, \"num_hidden_layers\": 4, \"num_attention_heads\": 2,"            \
    "\"num_key_value_heads\": 1, \"max_position_embeddings\": 1048576}"
#define LLAMA DEEP("llama", "")
#define EXPERTS                                                                                    \
    DEEP("qwen3_moe", "\"num_experts\": 4, \"num_experts_per_tok\": 2, \"head_dim\": 8,"           \
                      "\"moe_intermediate_size\": 128, \"output_router_logits\": true,"            \
                      "\"router_aux_loss_coef\": 0.5,")

typedef struct outcome {
    ingot_savings savings;
    ingot_plan_memory memory;
    double loss, gradient_norm; // of the second step
} outcome;

static ingot_trainer_desc settings(void) {
    ingot_trainer_desc desc = quick_settings(NULL, 2);
    desc.batch_size = 2;
    desc.offload = INGOT_OFFLOAD_OFF;
    desc.share_prefixes = INGOT_SHARING_OFF;
    return desc;
}

static outcome run(ingot_model_desc how, const ingot_dataset *data, ingot_trainer_desc desc) {
    how.trainable = true;
    ingot_model *model = open_model(how);
    ingot_trainer *trainer = new_trainer(model, data, desc);
    outcome got = {ingot_trainer_get_savings(trainer), ingot_trainer_get_memory(trainer)};
    if (!desc.dry_run) {
        assert_ok(ingot_trainer_step(trainer));
        assert_ok(ingot_trainer_step(trainer));
        got.loss = ingot_trainer_get_report(trainer)->loss;
        got.gradient_norm = ingot_trainer_get_report(trainer)->gradient_norm;
        ingot_device_memory held = ingot_device_get_memory(test_device);
        assert_int_equal(held.allocated_bytes, got.memory.total_bytes);
        assert_int_equal(held.host_bytes, got.memory.host_bytes);
        assert_true(!desc.memory_bytes || held.allocated_bytes <= desc.memory_bytes);
    }
    ingot_trainer_free(trainer);
    ingot_model_close(model);
    return got;
}

static outcome plan(ingot_model_desc how, const ingot_dataset *data, ingot_trainer_desc desc) {
    desc.dry_run = true;
    return run(how, data, desc);
}

static void assert_alike(outcome got, outcome want) {
    assert_near(got.loss, want.loss, 1e-5);
    assert_near(got.gradient_norm, want.gradient_norm, 1e-4);
}

// cuBLASLt's workspace dwarfs the tensors of these models, so some savings gain nothing there.
static bool every_saving_shows(void) {
    return strcmp(ingot_device_get_info(test_device)->backend, "cuda") != 0;
}

// A chunk has at least 256 tokens, and so many take an emulated GPU too long.
static void skip_if_emulated(void) {
    if (ingot_device_get_info(test_device)->software)
        skip();
}

static void each_smaller_budget_takes_the_next_saving(void **state) {
    (void)state;
    skip_if_emulated();
    ingot_model_desc how = {.config = LLAMA, .precision = INGOT_PRECISION_F32};
    ingot_dataset *data = random_data((size_t[]){600, 600}, 2);
    ingot_trainer_desc desc = settings();
    desc.micro_tokens = 600;
    outcome want = run(how, data, desc), last = want;
    assert_true(want.savings.slowdown == 1 && !want.savings.recomputed_mlps);
    int some_mlps = 0, some_layers = 0, chunked = 0;
    for (;;) {
        desc.memory_bytes = last.memory.total_bytes - 1;
        outcome next = plan(how, data, desc);
        if (next.memory.total_bytes > desc.memory_bytes)
            break;
        const ingot_savings *s = &next.savings;
        assert_true(s->slowdown >= last.savings.slowdown && s->slowdown > 1 && !s->offloaded);
        int *seen = s->chunk_tokens ? &chunked : s->recomputed_layers ? &some_layers : &some_mlps;
        if ((*seen)++ == 0) {
            assert_true(s->chunk_tokens || (s->recomputed_mlps > 0 && s->recomputed_mlps < 4));
            assert_alike(run(how, data, desc), want);
        }
        last = next;
    }
    assert_true(some_mlps > 0 && ((some_layers > 1 && chunked > 0) || !every_saving_shows()));
    ingot_dataset_free(data);
}

// At the least budget that the run can have.
static void check_leanest(ingot_model_desc how, ingot_offload offload) {
    skip_if_emulated();
    how.precision = INGOT_PRECISION_F32;
    ingot_dataset *data = random_data((size_t[]){600, 300}, 2);
    ingot_trainer_desc desc = settings();
    desc.micro_tokens = 600;
    outcome want = run(how, data, desc);
    desc.offload = offload;
    for (uint64_t bytes = want.memory.total_bytes;;) {
        ingot_trainer_desc less = desc;
        less.memory_bytes = bytes - 1;
        bytes = plan(how, data, less).memory.total_bytes;
        if (bytes > less.memory_bytes)
            break;
        desc = less;
    }
    outcome got = run(how, data, desc);
    assert_true(got.memory.total_bytes < want.memory.total_bytes);
    if (every_saving_shows()) {
        assert_int_equal(got.savings.chunk_tokens, 256);
        assert_int_equal(got.savings.offloaded,
                         offload == INGOT_OFFLOAD_ON ? INGOT_OFFLOADED_WEIGHTS : 0);
    }
    assert_alike(got, want);
    ingot_dataset_free(data);
}

static void experts_and_their_routers_loss_run_in_chunks(void **state) {
    (void)state;
    check_leanest((ingot_model_desc){.config = EXPERTS}, INGOT_OFFLOAD_OFF);
}

static void every_saving_at_once_trains_alike(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device))
        skip();
    check_leanest((ingot_model_desc){.config = LLAMA}, INGOT_OFFLOAD_ON);
    check_leanest(
        (ingot_model_desc){.config = LLAMA, .lora.rank = 2, .quantization = INGOT_QUANTIZE_NF4},
        INGOT_OFFLOAD_ON);
}

static void offloading_is_chosen_only_where_it_frees_memory_and_the_host_has_room(void **state) {
    (void)state;
    ingot_model_desc how = {.config = LLAMA};
    ingot_dataset *data = random_data((size_t[]){8, 8}, 2);
    ingot_trainer_desc desc = settings();
    desc.offload = INGOT_OFFLOAD_AUTO;
    ingot_plan_memory roomy = plan(how, data, desc).memory;
    assert_int_equal(roomy.host_bytes, 0);
    desc.memory_bytes = roomy.total_bytes - roomy.optimizer_bytes / 2;
    bool apart = ingot_private_device_has_host_buffers(test_device) &&
                 !ingot_device_get_info(test_device)->host_memory;
    outcome tight = plan(how, data, desc);
    assert_int_equal(tight.savings.offloaded, apart ? INGOT_OFFLOADED_OPTIMIZER : 0);
    assert_int_equal(tight.memory.total_bytes <= desc.memory_bytes, apart);

    ingot_model *model = open_trainable(LLAMA);
    ingot_trainer *trainer;
    desc.offload = INGOT_OFFLOAD_ON;
    desc.host_memory_bytes = roomy.optimizer_bytes / 2;
    ingot_status status = ingot_trainer_new(model, data, &desc, &trainer);
    if (ingot_private_device_has_host_buffers(test_device))
        assert_refused(status, INGOT_ERROR_MEMORY, "`host_memory_bytes`");
    else
        assert_refused(status, INGOT_ERROR_UNSUPPORTED, "`offload`");
    ingot_model_close(model);
    ingot_dataset_free(data);
}

static void a_store_that_is_in_use_stays_where_it_is(void **state) {
    (void)state;
    if (!ingot_private_device_has_host_buffers(test_device) ||
        ingot_device_get_info(test_device)->software)
        skip();
    ingot_dataset *data = random_data((size_t[]){8, 8}, 2);
    ingot_model *model =
        open_model((ingot_model_desc){.config = LLAMA, .trainable = true, .lora.rank = 2});
    ingot_trainer_desc desc = settings();
    desc.offload = INGOT_OFFLOAD_ON;
    train(model, data, desc);
    ingot_generator *generator;
    assert_ok(ingot_generator_new(model, &(ingot_generator_desc){.max_length = 16}, &generator));

    desc = settings();
    ingot_trainer *trainer;
    assert_refused(ingot_trainer_new(model, data, &desc, &trainer), INGOT_ERROR_ARGUMENT, "in use");
    desc.offload = INGOT_OFFLOAD_AUTO;
    for (int in_use = 1; in_use >= 0; in_use--) {
        trainer = new_trainer(model, data, desc);
        assert_int_equal(ingot_trainer_get_memory(trainer).host_bytes > 0, in_use);
        assert_ok(ingot_trainer_step(trainer));
        ingot_trainer_free(trainer);
        ingot_generator_free(in_use ? generator : NULL);
    }
    assert_int_equal(ingot_device_get_memory(test_device).host_bytes, 0);
    ingot_model_close(model);
    ingot_dataset_free(data);
}

static void an_mlp_of_two_to_the_31_elements_is_split(void **state) {
    (void)state;
    if (ingot_device_get_info(test_device)->max_buffer_bytes < UINT64_C(1) << 32)
        skip();
    ingot_model_desc how = {
        .config = "{\"model_type\": \"llama\", \"vocab_size\": 259, \"hidden_size\": 64,"
                  "\"intermediate_size\": 65536, \"num_hidden_layers\": 1,"
                  "\"num_attention_heads\": 1, \"max_position_embeddings\": 32768}"};
    static const int32_t ids[32768];
    ingot_dataset *data;
    assert_ok(ingot_dataset_new(NULL, &(ingot_dataset_desc){.max_length = COUNT(ids)}, &data));
    assert_ok(ingot_dataset_add_ids(data, ids, NULL, COUNT(ids)));
    ingot_trainer_desc desc = settings();
    desc.memory_bytes = UINT64_C(1) << 40;
    desc.recompute = 0;
    ingot_savings savings = plan(how, data, desc).savings;
    assert_in_range(savings.chunk_tokens, 256, 16384);
    assert_true(!savings.recomputed_layers && isnan(savings.slowdown));
    ingot_dataset_free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_smaller_budget_takes_the_next_saving),
        cmocka_unit_test(experts_and_their_routers_loss_run_in_chunks),
        cmocka_unit_test(every_saving_at_once_trains_alike),
        cmocka_unit_test(offloading_is_chosen_only_where_it_frees_memory_and_the_host_has_room),
        cmocka_unit_test(a_store_that_is_in_use_stays_where_it_is),
        cmocka_unit_test(an_mlp_of_two_to_the_31_elements_is_split),
    };
    return run_on_devices(tests);
}
