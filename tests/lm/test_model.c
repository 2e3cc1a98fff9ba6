// Opening, loading and saving models: what is accepted, and what is refused by name.
#include "tiny.h"

#include "base/file.h"
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define GEMMA4(setting) "{\"model_type\": \"gemma4_text\", " setting "}"

static ingot_status try_open(ingot_model_desc desc) {
    ingot_model *model;
    ingot_status status = ingot_model_open(test_device, &desc, &model);
    if (!status)
        status = ingot_model_load(model, NULL);
    ingot_model_close(model);
    return status;
}

static void save_fresh(const char *config, const char *folder) {
    ingot_model *model = open_model((ingot_model_desc){.config = config});
    assert_ok(ingot_model_save(model, folder, NULL));
    ingot_model_close(model);
}

static double loss_in(const char *folder, const ingot_dataset *data) {
    ingot_model *model = open_model((ingot_model_desc){.source = folder});
    double loss = loss_of(model, data);
    ingot_model_close(model);
    return loss;
}

static void refuses_settings_by_name(void **state) {
    (void)state;
    static const struct {
        const char *config;
        ingot_status status;
        const char *words;
    } cases[] = {
        {"{\"model_type\": \"mamba\"}", INGOT_ERROR_UNSUPPORTED, "\"mamba\""},
        {"{}", INGOT_ERROR_FORMAT, "model_type"},
        {"[]", INGOT_ERROR_FORMAT, "model_type"},
        {"{\n\"model_type\"", INGOT_ERROR_FORMAT, "line 2"},
        {TINY_LLAMA("\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2},"),
         INGOT_ERROR_UNSUPPORTED, "\"dynamic\""},
        {TINY_LLAMA("\"rope_parameters\": {\"rope_type\": \"longrope\"},"), INGOT_ERROR_UNSUPPORTED,
         "\"longrope\""},
        {TINY_LLAMA("\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8},"),
         INGOT_ERROR_FORMAT, "low_freq_factor"},
        {TINY_LLAMA("\"rope_scaling\": \"linear\","), INGOT_ERROR_FORMAT, "rope_scaling"},
        {TINY_LLAMA("\"rope_theta\": -1,"), INGOT_ERROR_FORMAT, "rope_theta"},
        {TINY_LLAMA("\"partial_rotary_factor\": 0.5,"), INGOT_ERROR_UNSUPPORTED, "partial_rotary"},
        {TINY_LLAMA("\"hidden_act\": \"mish\","), INGOT_ERROR_UNSUPPORTED, "hidden_act \"mish\""},
        {TINY_LLAMA("\"head_dim\": 7,"), INGOT_ERROR_FORMAT, "even"},
        {TINY_LLAMA("\"head_dim\": 6.5,"), INGOT_ERROR_FORMAT, "head_dim"},
        {TINY_LLAMA("\"mlp_bias\": 1,"), INGOT_ERROR_FORMAT, "mlp_bias"},
        {TINY_LLAMA("\"quantization_config\": {\"bits\": 4},"), INGOT_ERROR_UNSUPPORTED,
         "quantization_config"},
        {TINY_LLAMA("\"quantization_config\": {\"quant_method\": \"bitsandbytes\"},"),
         INGOT_ERROR_UNSUPPORTED, "in 4 bits"},
        {"{\"model_type\": \"gemma3\"}", INGOT_ERROR_FORMAT, "text_config"},
        {"{\"model_type\": \"mistral3\", \"text_config\": {\"model_type\": \"mistral4\"}}",
         INGOT_ERROR_UNSUPPORTED, "\"mistral4\""},
        {"{\"model_type\": \"phi3\", \"partial_rotary_factor\": 0.1}", INGOT_ERROR_FORMAT, "even"},
        {"{\"model_type\": \"phi3\", \"rope_scaling\": {\"type\": \"longrope\"}}",
         INGOT_ERROR_FORMAT, "short_factor must list 48"},
        {GEMMA4("\"use_bidirectional_attention\": \"all\""), INGOT_ERROR_UNSUPPORTED,
         "use_bidirectional_attention"},
        {GEMMA4("\"vocab_size\": 9"), INGOT_ERROR_UNSUPPORTED, "vocab_size_per_layer_input"},
        {GEMMA4("\"num_kv_shared_layers\": 26"), INGOT_ERROR_FORMAT, "leaves layer 5"},
        {GEMMA4("\"per_layer_config\": {\"03\": {\"sliding_window\": 8}}"), INGOT_ERROR_UNSUPPORTED,
         "only head_dim"},
        {GEMMA4("\"per_layer_config\": {\"5\": {\"head_dim\": 8}}"), INGOT_ERROR_UNSUPPORTED,
         "one head_dim"},
        {GEMMA4("\"rope_parameters\": {}"), INGOT_ERROR_UNSUPPORTED, "sliding_attention"},
        {GEMMA4("\"enable_moe_block\": true"), INGOT_ERROR_FORMAT, "num_experts"},
        {"{\"model_type\": \"olmo3\", \"rope_theta\": 1e4}", INGOT_ERROR_UNSUPPORTED,
         "sliding_attention"},
        {TINY_LLAMA("\"architectures\": [\"LlamaForTokenClassification\"],"),
         INGOT_ERROR_UNSUPPORTED, "LlamaForTokenClassification"},
        {TINY_GPT2("\"add_cross_attention\": true,"), INGOT_ERROR_UNSUPPORTED,
         "add_cross_attention"},
        {"{\"model_type\": \"gpt2\", \"n_head\": 7}", INGOT_ERROR_FORMAT, "n_head (7)"},
        {"{\"model_type\": \"gpt2\", \"n_layer\": 0}", INGOT_ERROR_FORMAT, "n_layer"},
        {"{\"model_type\": \"gpt2\", \"n_layer\": 1000000}", INGOT_ERROR_UNSUPPORTED, "n_layer"},
        {"{\"model_type\": \"llama\", \"num_key_value_heads\": 5}", INGOT_ERROR_FORMAT,
         "num_key_value_heads (5)"},
        {"{\"model_type\": \"gemma3_text\", \"final_logit_softcapping\": 30}",
         INGOT_ERROR_UNSUPPORTED, "final_logit_softcapping"},
        {"{\"model_type\": \"qwen3\", \"layer_types\": [\"full_attention\"]}", INGOT_ERROR_FORMAT,
         "layer_types"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(try_open((ingot_model_desc){.config = cases[i].config}), cases[i].status,
                       cases[i].words);

    // The folder has no weights, so the refusal came first.
    put_file("model/config.json", "{\"model_type\": \"mamba\"}");
    assert_refused(try_open((ingot_model_desc){.source = "model"}), INGOT_ERROR_UNSUPPORTED,
                   "model/config.json");
    assert_refused(try_open((ingot_model_desc){.source = "none.json"}), INGOT_ERROR_NOT_FOUND,
                   "none.json");
    assert_refused(try_open((ingot_model_desc){0}), INGOT_ERROR_ARGUMENT, "source");
}

static void counts_the_parameters_of_real_models_without_allocating(void **state) {
    (void)state;
    static const struct {
        const char *config;
        int64_t parameters;
    } cases[] = {
        {"{\"model_type\": \"gpt2\"}", 124439808},
        {"{\"model_type\": \"llama\"}", 6738415616},
        {"{\"model_type\": \"mistral\"}", 7241732096},
    };
    uint64_t allocations = ingot_device_get_memory(test_device).allocations;
    for (size_t i = 0; i < COUNT(cases); i++) {
        ingot_model *model = open_trainable(cases[i].config);
        assert_int_equal(ingot_model_get_info(model)->parameters, cases[i].parameters);
        ingot_model_close(model);
    }
    assert_int_equal(ingot_device_get_memory(test_device).allocations, allocations);
}

static void a_trained_tied_head_survives_saving(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    ingot_model *model = open_trainable(TINY_LLAMA(TIED));
    double before = loss_of(model, data);
    train(model, data, quick_settings(model, 6));
    assert_ok(ingot_model_save(model, "out", NULL));

    ingot_model *loaded = open_model((ingot_model_desc){.source = "out"});
    assert_int_equal(hash_weights(loaded), hash_weights(model));
    assert_near(loss_of(loaded, data), loss_of(model, data), 1e-6);
    assert_true(loss_of(loaded, data) < before - 0.1);
    assert_int_equal(ingot_model_get_info(loaded)->stop_ids[0], TINY_END);
    ingot_model_close(loaded);
    ingot_model_close(model);
    ingot_dataset_free(data);
}

typedef struct edit {
    const char *strip; // a prefix to take off every name
    const char *drop;  // a tensor to leave out
    const char *copy;  // a tensor to add again
    const char *copy_as;
} edit;

static void edit_weights(const char *path, edit change) {
    ig_safetensors *file;
    assert_ok(ig_safetensors_open(path, &file));
    ig_stored_tensor tensors[64];
    size_t count = 0, strip = change.strip ? strlen(change.strip) : 0;
    const ig_stored_tensor *tensor;
    for (size_t i = 0; (tensor = ig_safetensors_at(file, i)) != NULL; i++) {
        if (change.copy && !strcmp(tensor->name, change.copy)) {
            tensors[count] = *tensor;
            tensors[count++].name = change.copy_as;
        }
        if (!change.drop || strcmp(tensor->name, change.drop) != 0) {
            tensors[count] = *tensor;
            tensors[count++].name += strip;
        }
    }
    assert_ok(ig_safetensors_write("edited", &(ig_tensor_source){tensors, count}));
    ig_safetensors_close(file); // Windows may refuse to replace a file that is mapped
    assert_ok(ig_rename("edited", path));
}

static void reads_every_way_that_checkpoints_name_tensors(void **state) {
    (void)state;
    static const edit edits[] = {
        {.strip = "transformer."},
        {.strip = "transformer.", .copy = "transformer.wpe.weight", .copy_as = "h.0.attn.bias"},
        {.copy = "transformer.wte.weight", .copy_as = "lm_head.weight"},
        {.drop = "transformer.wte.weight",
         .copy = "transformer.wte.weight",
         .copy_as = "lm_head.weight"},
    };
    ingot_model *fresh = open_trainable(TINY_GPT2(""));
    for (size_t i = 0; i < COUNT(edits); i++) {
        assert_ok(ingot_model_save(fresh, "model", &(ingot_model_save_desc){.overwrite = true}));
        edit_weights("model/model.safetensors", edits[i]);
        ingot_model *model = open_model((ingot_model_desc){.source = "model"});
        assert_int_equal(hash_weights(model), hash_weights(fresh));
        ingot_model_close(model);
    }
    ingot_model_close(fresh);
}

static void names_a_missing_extra_or_mismatched_tensor(void **state) {
    (void)state;
    static const struct {
        edit change;
        const char *words;
    } cases[] = {
        {{.drop = "transformer.h.1.ln_2.bias"}, "no tensor \"transformer.h.1.ln_2.bias\""},
        {{.copy = "transformer.ln_f.bias", .copy_as = "transformer.h.2.ln_1.bias"},
         "no place for the tensor transformer.h.2.ln_1.bias"},
        {{.copy = "transformer.wpe.weight", .copy_as = "lm_head.weight"}, "tie_word_embeddings"},
        {{.drop = "transformer.wte.weight",
          .copy = "transformer.wpe.weight",
          .copy_as = "transformer.wte.weight"},
         "[320, 18], but [259, 18]"},
    };
    ingot_model_desc desc = {.source = "model"};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_ok(ig_remove("model"));
        save_fresh(TINY_GPT2(""), "model");
        edit_weights("model/model.safetensors", cases[i].change);
        assert_refused(try_open(desc), INGOT_ERROR_FORMAT, cases[i].words);
    }

    cut_file("model/model.safetensors", 1);
    assert_refused(try_open(desc), INGOT_ERROR_FORMAT, "cut off");
    assert_ok(ig_remove("model/model.safetensors"));
    assert_refused(try_open(desc), INGOT_ERROR_NOT_FOUND, "model.safetensors");
}

static void weights_that_are_not_trained_keep_their_stored_type(void **state) {
    (void)state;
    ingot_model *fresh = open_trainable(TINY_LLAMA(LIVELY));
    assert_ok(ingot_model_save(fresh, "half",
                               &(ingot_model_save_desc){.convert = true, .dtype = INGOT_BF16}));
    put_file("half/config.json", TINY_LLAMA("")); // which says nothing of the type
    ingot_dataset *data = mixed_data();
    for (int trainable = 0; trainable < 2; trainable++) {
        ingot_model *model =
            open_model((ingot_model_desc){.source = "half", .trainable = trainable});
        assert_near(loss_of(model, data), loss_of(fresh, data), 2e-3);
        ingot_params *params;
        assert_ok(ingot_model_load(model, &params));
        const ingot_param_desc *head = ingot_params_find(params, "lm_head.weight");
        assert_int_equal(head->dtype, trainable ? INGOT_F32 : INGOT_BF16);
        assert_int_equal(head->role, trainable ? INGOT_PARAM_TRAINED : INGOT_PARAM_FROZEN);
        assert_int_equal(ingot_model_get_info(model)->stored_dtype, INGOT_BF16);
        ingot_model_close(model);
    }
    ingot_dataset_free(data);
    ingot_model_close(fresh);
}

static void saving_spares_other_work_and_leaves_nothing_stale(void **state) {
    (void)state;
    ingot_model *model = open_trainable(TINY_LLAMA(""));
    put_file("out/notes.txt", "mine");
    put_file("out/model-00001-of-00002.safetensors", "stale");
    put_file("out/adapter_config.json", "stale");
    assert_refused(ingot_model_save(model, "out", NULL), INGOT_ERROR_ARGUMENT, "not empty");
    assert_refused(ingot_model_save(model, "out/notes.txt", NULL), INGOT_ERROR_ARGUMENT,
                   "is a file");
    assert_ok(ingot_model_save(model, "out", &(ingot_model_save_desc){.overwrite = true}));
    assert_file_holds("out/notes.txt", "mine");
    assert_false(ig_path_exists("out/model-00001-of-00002.safetensors"));
    assert_false(ig_path_exists("out/adapter_config.json"));

    ingot_params *params;
    assert_ok(ingot_model_load(model, &params));
    float gain[24] = {1e5f};
    assert_ok(
        ingot_params_write(params, "model.norm.weight", INGOT_SLOT_VALUE, INGOT_F32, gain, 24));
    ingot_model_save_desc as_f16 = {.convert = true, .dtype = INGOT_F16, .overwrite = true};
    assert_refused(ingot_model_save(model, "out", &as_f16), INGOT_ERROR_NUMERIC, "overflows f16");
    as_f16.convert = false;
    assert_refused(ingot_model_save(model, "out", &as_f16), INGOT_ERROR_ARGUMENT, "`convert`");
    assert_ok(try_open((ingot_model_desc){.source = "out"}));
    ingot_model_close(model);
}

static void a_generator_leaves_the_weights_loadable(void **state) {
    (void)state;
    save_fresh(TINY_LLAMA(""), "base");
    ingot_model *model = open_model((ingot_model_desc){.source = "base"});
    ingot_generator *generator;
    assert_ok(ingot_generator_new(model, NULL, &generator));
    ingot_params *params;
    assert_ok(ingot_model_load(model, &params));
    assert_ok(ingot_params_load(params, "base/model.safetensors", NULL));
    ingot_generator_free(generator);
    ingot_model_close(model);
}

static void check_adapter_round_trip(const char *config, const ingot_dataset *data) {
    save_fresh(config, "base");
    double base_loss = loss_in("base", data);
    ingot_model *model =
        open_model((ingot_model_desc){.source = "base", .trainable = true, .lora = {.rank = 3}});
    assert_near(loss_of(model, data), base_loss, 1e-6);
    train(model, data, quick_settings(model, 6));
    double loss = loss_of(model, data);
    assert_true(loss < base_loss - 0.1);

    assert_refused(ingot_model_save(model, "base", &(ingot_model_save_desc){.overwrite = true}),
                   INGOT_ERROR_ARGUMENT, "which is an input");
    ingot_model_save_desc over_base = {.merge = true, .overwrite = true};
    assert_refused(ingot_model_save(model, "base", &over_base), INGOT_ERROR_ARGUMENT,
                   "which is an input");
    assert_ok(ingot_model_save(model, "adapter", NULL));
    assert_ok(ingot_model_save(model, "merged", &(ingot_model_save_desc){.merge = true}));
    ingot_model_close(model);
    assert_near(loss_in("adapter", data), loss, 1e-6);
    assert_near(loss_in("merged", data), loss, 1e-5);
}

static void an_adapter_is_saved_apart_or_merged(void **state) {
    (void)state;
    ingot_dataset *data = mixed_data();
    check_adapter_round_trip(TINY_LLAMA(LIVELY TIED), data);
    assert_ok(ig_rename("adapter", "llama_adapter"));
    assert_ok(ig_remove("base"));
    assert_ok(ig_remove("merged"));
    check_adapter_round_trip(TINY_GPT2(LIVELY), data);
    ingot_dataset_free(data);
    assert_refused(try_open((ingot_model_desc){.source = "base", .adapter = "llama_adapter"}),
                   INGOT_ERROR_FORMAT, "does not fit the model");
}

static void an_adapter_on_fresh_weights_keeps_them(void **state) {
    (void)state;
    ingot_model *model = open_model((ingot_model_desc){
        .config = TINY_LLAMA(""), .lora = {.rank = 2, .targets = "v_proj"}, .seed = 5});
    assert_int_equal(ingot_model_get_info(model)->trained_parameters, 2 * 2 * (24 + 12));
    assert_ok(ingot_model_save(model, "adapter", NULL));
    ingot_model *loaded = open_model((ingot_model_desc){.source = "adapter"});
    assert_int_equal(hash_weights(loaded), hash_weights(model));
    ingot_model_close(loaded);
    ingot_model_close(model);
}

static void refuses_adapters_by_name(void **state) {
    (void)state;
    ingot_model_desc desc = {.config = TINY_LLAMA(""),
                             .lora = {.rank = 2, .targets = "q_proj,proj"}};
    assert_refused(try_open(desc), INGOT_ERROR_ARGUMENT, "\"proj\" names no linear layer");
    desc.lora = (ingot_lora_desc){.rank = -1};
    assert_refused(try_open(desc), INGOT_ERROR_ARGUMENT, "rank");
    desc.lora.rank = 2;
    desc.adapter = "adapter";
    assert_refused(try_open(desc), INGOT_ERROR_ARGUMENT, "not both");

    static const char *const configs[][2] = {
        {"{\"use_dora\": true}", "use_dora"},
        {"{\"peft_type\": \"IA3\"}", "IA3"},
        {"{\"rank_pattern\": {\"[qk]_proj\": 2}}", "rank_pattern"},
        {"{\"init_lora_weights\": \"pissa\"}", "pissa"},
    };
    desc.lora.rank = 0;
    for (size_t i = 0; i < COUNT(configs); i++) {
        put_file("adapter/adapter_config.json", configs[i][0]);
        assert_refused(try_open(desc), INGOT_ERROR_UNSUPPORTED, configs[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(refuses_settings_by_name),
        scratch_test(counts_the_parameters_of_real_models_without_allocating),
        scratch_test(a_trained_tied_head_survives_saving),
        scratch_test(reads_every_way_that_checkpoints_name_tensors),
        scratch_test(names_a_missing_extra_or_mismatched_tensor),
        scratch_test(weights_that_are_not_trained_keep_their_stored_type),
        scratch_test(saving_spares_other_work_and_leaves_nothing_stale),
        scratch_test(an_adapter_is_saved_apart_or_merged),
        scratch_test(an_adapter_on_fresh_weights_keeps_them),
        scratch_test(refuses_adapters_by_name),
        scratch_test(a_generator_leaves_the_weights_loadable),
    };
    return run_on_cpu(tests);
}
