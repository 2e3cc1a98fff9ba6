// Qwen3.5's dense models: Gated DeltaNet in most layers, and in the rest attention with a gate on
// its result, norms on its heads and RoPE on a part of each.
#include "base/sizes.h"
#include "model/blocks/blocks.h"
#include "model/family.h"

#include <math.h>
#include <string.h>

static void describe_model(ig_settings *settings, ig_config *config) {
    (void)settings;
    config->gain_from_one = true;
}

static void describe_delta_net(ig_settings *settings, ig_layer *layer) {
    ig_delta_form delta = {
        .gate = {"linear_attn.in_proj_z", {"attn_gate"}},
        .beta = {"linear_attn.in_proj_b", {"ssm_beta"}},
        .step = {"linear_attn.in_proj_a", {"ssm_alpha"}},
        .step_bias = {"linear_attn.dt_bias", {"ssm_dt.bias"}},
        .log_rate = {"linear_attn.A_log", {"ssm_a"}},
        .norm = {"linear_attn.norm", {"ssm_norm"}},
        .heads = ig_setting_count(settings, "linear_num_value_heads", 1, 0),
        .key_heads = ig_setting_count(settings, "linear_num_key_heads", 1, 0),
        .key_size = ig_setting_count(settings, "linear_key_head_dim", 1, 0),
        .value_size = ig_setting_count(settings, "linear_value_head_dim", 1, 0),
        .activation = layer->mlp.activation,
    };
    if (settings->status)
        return;
    if (delta.heads % delta.key_heads)
        ig_settings_fail(settings, INGOT_ERROR_FORMAT,
                         "linear_num_value_heads (%lld) is not a multiple of linear_num_key_heads "
                         "(%lld)",
                         (long long)delta.heads, (long long)delta.key_heads);
    if (delta.heads * IG_MAX(delta.key_size, delta.value_size) > INT32_MAX / 3) {
        ig_settings_fail(settings, INGOT_ERROR_UNSUPPORTED,
                         "linear_num_value_heads heads of this size are too wide for a tensor");
        return;
    }
    layer->mixer.block = ig_delta_net_block;
    layer->delta = delta;
    layer->conv = (ig_conv_form){
        .in = {"linear_attn.in_proj_qkv", {"attn_qkv"}},
        .filter = {"linear_attn.conv1d", {"ssm_conv1d"}},
        .out = {"linear_attn.out_proj", {"ssm_out"}},
        .channels = 2 * delta.key_heads * delta.key_size + delta.heads * delta.value_size,
        .taps = ig_setting_count(settings, "linear_conv_kernel_dim", 1, 0),
    };
}

void ig_describe_qwen3_5_layer(ig_settings *settings, const ig_config *config, int64_t index,
                               ig_layer *layer) {
    static const char linear[] = "linear_attention";
    layer->feed_forward.before.gguf[0] = "post_attention_norm";
    bool full = (index + 1) % ig_setting_count(settings, "full_attention_interval", 1, 4) == 0;
    const char *type = ig_layer_type(settings, config, index, full ? "full_attention" : linear);
    if (!strcmp(type, linear)) {
        describe_delta_net(settings, layer);
    } else if (ig_is_full_attention(settings, type)) {
        ig_add_head_norms(&layer->attention);
        ig_set_attention_bias(&layer->attention,
                              ig_setting_flag(settings, "attention_bias", false));
        layer->attention.gated = true;
    }
}

// llama.cpp has attention in every so many layers. 0 if the layers follow no such pattern.
static int64_t attention_interval(const ig_config *config) {
    int64_t interval = 1;
    while (interval <= config->layer_count && ig_is_recurrent(&config->layers[interval - 1]))
        interval++;
    for (int64_t i = 0; i < config->layer_count; i++)
        if (ig_is_recurrent(&config->layers[i]) != ((i + 1) % interval != 0))
            return 0;
    return interval;
}

void ig_describe_qwen3_5_gguf(const ig_config *config, ig_gguf_network *network) {
    const ig_layer *layer = ig_first_recurrent_layer(config);
    const ig_delta_form *delta = &layer->delta;
    int64_t interval = attention_interval(config);
    if (interval < 2)
        network->refusal = "layer_types";
    else if (interval <= config->layer_count && config->layers[interval - 1].attention.q.bias)
        network->refusal = "attention_bias";
    if (delta->key_size != delta->value_size)
        network->refusal = "linear_value_head_dim";
    ig_gguf_keys *keys = network->keys;
    ig_gguf_u32(keys, ".full_attention_interval", interval);
    ig_gguf_u32(keys, ".ssm.conv_kernel", layer->conv.taps);
    ig_gguf_u32(keys, ".ssm.state_size", delta->key_size);
    ig_gguf_u32(keys, ".ssm.group_count", delta->key_heads);
    ig_gguf_u32(keys, ".ssm.time_step_rank", delta->heads);
    ig_gguf_u32(keys, ".ssm.inner_size", delta->heads * delta->value_size);
    // The pairs take turns among time, height and width, which for text are all the position.
    ig_gguf_array(keys, ".rope.dimension_sections", IG_GGUF_I32, 4);
    for (int64_t axis = 0; axis < 4; axis++)
        ig_gguf_i32_item(keys, axis < 3 ? (int32_t)((config->rope.pairs + 2 - axis) / 3) : 0);
}

// transformers keeps together the value heads that share a key head, and llama.cpp deals them out
// in turn. `from` is `lines` lines, each of which has `skip` numbers and then the heads.
static void deal_heads(const ig_delta_form *delta, int64_t lines, int64_t line, int64_t skip,
                       const float *from, float *to) {
    int64_t size = (line - skip) / delta->heads, sharing = delta->heads / delta->key_heads;
    for (int64_t at = 0; at < lines * line; at += line) {
        memcpy(to + at, from + at, (size_t)skip * sizeof *to);
        for (int64_t head = 0; head < delta->heads; head++) {
            int64_t old = head % delta->key_heads * sharing + head / delta->key_heads;
            memcpy(to + at + skip + head * size, from + at + skip + old * size,
                   (size_t)size * sizeof *to);
        }
    }
}

bool ig_convert_qwen3_5_weight(const ig_config *config, const ig_weight *weight, const float *from,
                               float *to) {
    const ig_layer *layer = &config->layers[weight->layer];
    const ig_delta_form *delta = &layer->delta;
    const ig_module *module = weight->module;
    int64_t count = (int64_t)ig_weight_count(weight), rows = weight->desc.shape.dims[0];
    if (module == &layer->conv.in || module == &layer->conv.filter)
        deal_heads(delta, 1, count, 2 * delta->key_heads * delta->key_size * (count / rows), from,
                   to);
    else if (module == &layer->conv.out)
        deal_heads(delta, rows, count / rows, 0, from, to);
    else if (module == &delta->gate || module == &delta->beta || module == &delta->step ||
             module == &delta->step_bias || module == &delta->log_rate)
        deal_heads(delta, 1, count, 0, from, to);
    else
        return false;
    for (int64_t i = 0; module == &delta->log_rate && i < count; i++)
        to[i] = -expf(to[i]);
    return true;
}

// clang-format off
const ig_family ig_family_qwen3_5 = {
    .type = "qwen3_5_text",
    .multimodal = "qwen3_5",
    .architecture = "Qwen3_5ForCausalLM",
    .defaults = IG_JSON({
        "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
        "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 32768, "hidden_act": "silu",
        "rms_norm_eps": 1e-6, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32}),
    .describe_model = describe_model,
    .describe_layer = ig_describe_qwen3_5_layer,
    .partial_rope = true,
    .gguf = {"qwen35", INGOT_SILU, .describe = ig_describe_qwen3_5_gguf,
             .convert = ig_convert_qwen3_5_weight},
};
// clang-format on
