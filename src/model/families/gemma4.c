// Gemma 4's text models. To Gemma 3's layers they add wider heads in the full layers and a cap on
// the logits. The small ones have per-layer embeddings and late layers that borrow their keys and
// values, and one has experts beside its MLP.
#include "model/blocks/blocks.h"
#include "model/family.h"

#include <math.h>
#include <stdlib.h>

enum { PERIOD = 6 }; // of the full layers

// transformers makes the last layer a full one, whatever layer_types says.
static bool slides(ig_settings *settings, const ig_config *config, int64_t index) {
    return ig_is_sliding(settings, config, index, (index + 1) % PERIOD != 0) &&
           index + 1 < config->layer_count;
}

// The keys of per_layer_config are numbers of layers, which may have leading zeros.
static void read_overrides(ig_settings *settings, int64_t index, ig_attention_form *attention) {
    ig_settings own = {NULL, settings->status};
    json_t *by_layer = ig_setting(settings, "per_layer_config");
    IG_EACH_MEMBER(member, by_layer)
        if (strtoll(member.key, NULL, 10) == index)
            own.object = member.value;
    attention->head_size = ig_setting_count(&own, "head_dim", 1, attention->head_size);
    attention->kv_heads = ig_setting_count(&own, "num_key_value_heads", 1, attention->kv_heads);
    size_t known = !!ig_setting(&own, "head_dim") + !!ig_setting(&own, "num_key_value_heads");
    if ((by_layer && !json_is_object(by_layer)) || json_object_size(own.object) != known)
        ig_settings_fail(&own, INGOT_ERROR_UNSUPPORTED,
                         "per_layer_config may give a layer only head_dim and num_key_value_heads");
    settings->status = own.status;
}

// Published files have the two global keys, and transformers saves per_layer_config in their place.
static void size_heads(ig_settings *settings, int64_t index, bool full,
                       ig_attention_form *attention) {
    attention->keys_as_values = full && ig_setting_flag(settings, "attention_k_eq_v", false);
    if (!json_is_false(ig_setting(settings, "per_layer_config"))) {
        read_overrides(settings, index, attention);
    } else if (full) {
        attention->head_size = ig_setting_count(settings, "global_head_dim", 1, 0);
        if (attention->keys_as_values)
            attention->kv_heads =
                ig_setting_count(settings, "num_global_key_value_heads", 1, attention->kv_heads);
    }
    ig_check_heads(settings, "num_attention_heads", attention);
}

static void read_rope(ig_settings *settings, ig_config *config, bool full, int64_t head_size) {
    const char *type = full ? "full_attention" : "sliding_attention";
    const json_t *form = json_object_get(ig_setting(settings, "rope_parameters"), type);
    ig_rope *rope = full ? &config->rope : &config->second_rope;
    if (!json_object_get(form, "rope_type") || json_is_false(json_object_get(form, "truncate")) ||
        ig_setting_is_on(settings, "rope_scaling"))
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "Gemma 4 needs rope_parameters.%s with a rope_type, and takes neither "
                         "rope_scaling nor a false truncate",
                         type);
    if (!rope->frequencies)
        ig_rope_read(settings, form, 0,
                     (ig_rope_sizes){head_size, config->max_length, .proportional = true}, rope);
    if (2 * rope->pairs != head_size)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "per_layer_config must give all layers of %s one head_dim", type);
}

static void describe_layer_inputs(ig_settings *settings, ig_config *config) {
    config->layer_inputs = (ig_layer_input_form){
        .width = ig_setting_count(settings, "hidden_size_per_layer_input", 0, 0),
        .table = {"embed_tokens_per_layer", {"per_layer_token_embd"}},
        .projection = {"per_layer_model_projection", {"per_layer_model_proj"}},
        .norm = {"per_layer_projection_norm", {"per_layer_proj_norm"}},
        .gate = {"per_layer_input_gate", {"inp_gate"}},
        .out = {"per_layer_projection", {"proj"}},
    };
    if (config->layer_inputs.width &&
        ig_setting_count(settings, "vocab_size_per_layer_input", 1, 0) != config->vocabulary)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "vocab_size_per_layer_input must equal vocab_size");
}

static void describe_model(ig_settings *settings, ig_config *config) {
    // With "vision", only an image's tokens attend both ways.
    if (strcmp(ig_setting_text(settings, "use_bidirectional_attention", "vision"), "vision") != 0)
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "use_bidirectional_attention must be null or \"vision\"");
    config->embedding_scale = sqrtf((float)config->width);
    if (ig_setting(settings, "final_logit_softcapping"))
        config->logit_cap = (float)ig_setting_positive(settings, "final_logit_softcapping", 0);
    describe_layer_inputs(settings, config);
    for (int64_t i = 0; i < config->layer_count && !settings->status; i++) {
        ig_attention_form *attention = &config->layers[i].attention;
        bool full = !slides(settings, config, i);
        size_heads(settings, i, full, attention);
        read_rope(settings, config, full, attention->head_size);
    }
}

static void add_experts(ig_settings *settings, ig_layer *layer) {
    layer->sides = (ig_side_by_side_form){
        .before_mlp = layer->feed_forward.before,
        .after_mlp = {"post_feedforward_layernorm_1", {"post_ffw_norm_1"}},
        .before_experts = {"pre_feedforward_layernorm_2", {"pre_ffw_norm_2"}},
        .after_experts = {"post_feedforward_layernorm_2", {"post_ffw_norm_2"}},
        .before_router = {"router.scale", {"ffn_gate_inp.scale"}},
    };
    layer->feed_forward.before = (ig_module){0};
    layer->feed_forward.block = ig_side_by_side_block;
    layer->experts = (ig_experts_form){
        .router = {"router.proj", {"ffn_gate_inp"}},
        .gate_up = {"experts.gate_up_proj", {"ffn_gate_exps", "ffn_up_exps"}},
        .down = {"experts.down_proj", {"ffn_down_exps"}},
        .count = ig_setting_count(settings, "num_experts", 1, 0),
        .chosen = ig_setting_count(settings, "top_k_experts", 1, 0),
        .width = ig_setting_count(settings, "moe_intermediate_size", 1, 0),
        .activation = layer->mlp.activation,
        .normalize = true,
        .scales = {"router.per_expert_scale", {"ffn_down_exps.scale"}},
    };
    if (layer->experts.chosen > layer->experts.count)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT, "top_k_experts is more than num_experts");
}

static void borrow_keys(ig_settings *settings, const ig_config *config, ig_layer *layer) {
    layer->attention.borrows = true;
    const ig_layer *source = ig_keys_source(config, layer);
    if (!source || source->attention.kv_heads != layer->attention.kv_heads)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "num_kv_shared_layers leaves layer %lld with no earlier layer of its type "
                         "and size to share with",
                         (long long)(layer - config->layers));
    if (ig_setting_flag(settings, "use_double_wide_mlp", false))
        layer->mlp.width *= 2;
}

static void describe_layer(ig_settings *settings, const ig_config *config, int64_t index,
                           ig_layer *layer) {
    ig_add_sandwich_norms(layer);
    layer->output_scale = (ig_module){"layer_scalar", {"layer_output_scale.weight"}};
    if (config->layer_inputs.width)
        layer->own_input =
            (ig_branch){ig_layer_input_block, .after = {"post_per_layer_input_norm", {"post_norm"}},
                        .scale = 1};
    if (ig_setting_flag(settings, "enable_moe_block", false))
        add_experts(settings, layer);

    ig_attention_form *attention = &layer->attention;
    ig_add_head_norms(attention);
    ig_set_attention_bias(attention, ig_setting_flag(settings, "attention_bias", false));
    attention->value_norm = true;
    attention->scale = 1;
    if (slides(settings, config, index))
        ig_make_sliding(settings, config, attention);
    if (index >= config->layer_count - ig_setting_count(settings, "num_kv_shared_layers", 0, 0))
        borrow_keys(settings, config, layer);
}

static void describe_sliding_layers(const ig_config *config, ig_gguf_network *network) {
    ig_gguf_keys *keys = network->keys;
    const ig_attention_form *sliding = NULL;
    ig_gguf_array(keys, ".attention.sliding_window_pattern", IG_GGUF_BOOL,
                  (size_t)config->layer_count);
    for (const ig_layer *at = config->layers; at < config->layers + config->layer_count; at++) {
        ig_put_bytes(&keys->out, at->attention.window ? "\1" : "", 1);
        sliding = at->attention.window ? &at->attention : sliding;
    }
    if (!sliding || !ig_rope_is_linear(sliding->rope, 1)) {
        network->refusal = sliding ? "scaling of its sliding layers' RoPE" : "order of layer_types";
        return;
    }
    network->has_windows = true;
    ig_gguf_u32(keys, ".attention.sliding_window", sliding->window);
    ig_gguf_u32(keys, ".attention.key_length_swa", sliding->head_size);
    ig_gguf_u32(keys, ".attention.value_length_swa", sliding->head_size);
    ig_gguf_u32(keys, ".rope.dimension_count_swa", sliding->head_size);
    ig_gguf_f32(keys, ".rope.freq_base_swa", sliding->rope->theta);
}

// In llama.cpp the last two layers with keys of their own are the ones to lend them.
static void describe_borrowing(const ig_config *config, ig_gguf_network *network) {
    int64_t own = 0;
    while (own < config->layer_count && !config->layers[own].attention.borrows)
        own++;
    ig_gguf_u32(network->keys, ".attention.shared_kv_layers", config->layer_count - own);
    for (const ig_layer *at = config->layers + own; at < config->layers + config->layer_count; at++)
        if (ig_keys_source(config, at) - config->layers != own - (at->attention.window ? 2 : 1))
            network->refusal = "num_kv_shared_layers";
}

static void describe_gguf(const ig_config *config, ig_gguf_network *network) {
    ig_gguf_keys *keys = network->keys;
    network->score_scale = 1;
    describe_sliding_layers(config, network);
    describe_borrowing(config, network);
    ig_gguf_u32(keys, ".embedding_length_per_layer_input", config->layer_inputs.width);
    ig_gguf_f32(keys, ".final_logit_softcapping", config->logit_cap);
    const ig_experts_form *experts = &config->layers[0].experts;
    if (!experts->count)
        return;
    ig_gguf_u32(keys, ".expert_count", experts->count);
    ig_gguf_u32(keys, ".expert_used_count", experts->chosen);
    ig_gguf_u32(keys, ".expert_feed_forward_length", experts->width);
}

// clang-format off
const ig_family ig_family_gemma4 = {
    .type = "gemma4_text",
    .architecture = "Gemma4ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "global_head_dim": 512, "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
        "tie_word_embeddings": true, "sliding_window": 512, "vocab_size_per_layer_input": 262144,
        "hidden_size_per_layer_input": 256, "final_logit_softcapping": null,
        "use_bidirectional_attention": null, "per_layer_config": false,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {
                "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}),
    .keys = {.activation = "hidden_activation"},
    .describe_model = describe_model,
    .describe_layer = describe_layer,
    .multimodal = "gemma4",
    .overflows_f16 = true,
    .gguf = {"gemma4", INGOT_GELU_TANH, .takes_rope_table = true, .describe = describe_gguf,
             .kv_heads_by_layer = true, .needs_rope_table = true},
};
// clang-format on
