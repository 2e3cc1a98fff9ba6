"""Tiny random models of each family, with sizes that fit no tile, and examples for them."""

import copy
import random
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from reference import IGNORED, Example

VOCABULARY = 263

LLAMA = {
    "hidden_size": 36,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1200,
}
# PyTorch's grouped matmul needs rows of a multiple of 16 bytes.
EXPERTS = {**LLAMA, "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
GEMMA4 = {
    "model_type": "gemma4_text",
    **LLAMA,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 10,
    "global_head_dim": 32,
    "sliding_window": 5,
    "final_logit_softcapping": 2.5,
}
GPT2 = {"n_embd": 33, "n_layer": 2, "n_head": 3, "n_positions": 71}

MODELS: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", **LLAMA, "tie_word_embeddings": True},
    "llama_biased": {
        "model_type": "llama",
        **LLAMA,
        "head_dim": 10,
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-3,
    },
    "gpt2": {"model_type": "gpt2", **GPT2},
    "gpt2_untied": {
        "model_type": "gpt2",
        **GPT2,
        "n_inner": 47,
        "tie_word_embeddings": False,
        "activation_function": "gelu",
        "scale_attn_by_inverse_layer_idx": True,
    },
    "mistral": {"model_type": "mistral", **LLAMA, "sliding_window": 7},
    "qwen2": {
        "model_type": "qwen2",
        **LLAMA,
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", **LLAMA, "head_dim": 32, "tie_word_embeddings": True},
    "qwen3_moe": {"model_type": "qwen3_moe", **EXPERTS, "head_dim": 32, "norm_topk_prob": True},
    "qwen3_moe_mixed": {
        "model_type": "qwen3_moe",
        **EXPERTS,
        "num_hidden_layers": 4,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [3],
        "attention_bias": True,
        "use_sliding_window": True,
        "sliding_window": 9,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        **LLAMA,
        "num_hidden_layers": 3,
        "head_dim": 10,
        "query_pre_attn_scalar": 17,
        "sliding_window": 5,
        "sliding_window_pattern": 2,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma4": {
        **GEMMA4,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": 19,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
    },
    "gemma4_experts": {
        **GEMMA4,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "use_bidirectional_attention": "vision",
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 20,
    },
    "smollm3": {
        "model_type": "smollm3",
        **LLAMA,
        "num_hidden_layers": 5,
        "use_sliding_window": True,
        "sliding_window": 64,
    },
    "phi3": {
        "model_type": "phi3",
        **LLAMA,
        "hidden_size": 48,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 600,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.1, 1.7, 2.5],
            "long_factor": [1.5, 4.0, 9.0],
        },
    },
    "phi3_window": {"model_type": "phi3", **LLAMA, "sliding_window": 64},
    "olmo3": {
        "model_type": "olmo3",
        **LLAMA,
        "num_hidden_layers": 4,
        "sliding_window": 5,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 8.0,
            "original_max_position_embeddings": 150,
        },
    },
    "ministral3": {
        "model_type": "ministral3",
        **LLAMA,
        "head_dim": 10,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 60.0,
            "original_max_position_embeddings": 20,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.4,
        },
    },
    "lfm2": {
        "model_type": "lfm2",
        **LLAMA,
        "num_hidden_layers": 3,
        "full_attn_idxs": [1],
        "block_multiple_of": 8,
        "block_ffn_dim_multiplier": 1.5,
        "norm_eps": 1e-4,
    },
    "lfm2_biased": {
        "model_type": "lfm2",
        **LLAMA,
        "layer_types": ["full_attention", "conv"],
        "conv_bias": True,
        "conv_L_cache": 5,
        "block_auto_adjust_ff_dim": False,
        "tie_word_embeddings": False,
    },
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        **LLAMA,
        "num_hidden_layers": 3,
        "full_attention_interval": 2,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        # With smaller heads, a change in the weights' last bit moves a gradient norm by 0.1%.
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe_text",
        **EXPERTS,
        "full_attention_interval": 2,
        "head_dim": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "shared_expert_intermediate_size": 27,
    },
    "gpt_oss": {
        "model_type": "gpt_oss",
        **LLAMA,
        "intermediate_size": 20,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "head_dim": 16,
        "sliding_window": 7,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 8.0,
            "original_max_position_embeddings": 150,
        },
    },
    **{
        f"granite4{suffix}": {
            "model_type": "granitemoehybrid",
            **LLAMA,
            "layer_types": ["attention"] * 2,
            "num_local_experts": 0,
            "mamba_n_heads": 1,
            "shared_intermediate_size": 32,
            "position_embedding_type": positions,
            "attention_bias": positions == "nope",
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.2,
            "residual_multiplier": 0.6,
            "logits_scaling": 1.7,
        }
        for suffix, positions in (("", "rope"), ("_nope", "nope"))
    },
}
# These have recurrent layers, and so share no prefixes.
RECURRENT = ["lfm2", "qwen3_5", "qwen3_5_moe"]
# The first row of each model_type.
FAMILIES = [
    name
    for name, row in MODELS.items()
    if name == next(n for n, r in MODELS.items() if r["model_type"] == row["model_type"])
]


def linear_layers(name: str) -> Any:
    """For PEFT's target_modules. Whether its all-linear takes in experts depends on its version."""
    attention = ["q_proj", "k_proj", "v_proj", "o_proj"]
    if "enable_moe_block" in MODELS[name]:
        return [*attention, "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
    return attention if name.startswith("qwen3_moe") else "all-linear"


def shake(weights: list[Any]) -> None:
    """Moves gains and biases off their plain first values, so that misusing one shows."""
    with torch.no_grad():
        for weight in weights:
            weight.add_(0.15 * torch.randn_like(weight))


def spread_decays(model: Any) -> Any:
    """Fresh Gated DeltaNet heads forget within a token or two. Some of these remember for long."""
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data = torch.linspace(-6, 2, len(weight), out=torch.empty_like(weight))
    return model


def soften_scores(model: Any) -> Any:
    """Gemma 4 leaves the scale of its scores to a gain. At 1, even f32 and f64 train apart."""
    for name, weight in model.named_parameters():
        if model.config.model_type.startswith("gemma4") and name.endswith("k_norm.weight"):
            weight.data /= len(weight) ** 0.5
    return model


def save_model(settings: dict[str, Any], folder: Path, **options: Any) -> Path:
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        **copy.deepcopy(settings),
        vocab_size=VOCABULARY,
        pad_token_id=None,
        bos_token_id=None,
        eos_token_id=None,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    shake(list(model.parameters()))
    shake([buffer for key, buffer in model.named_buffers() if key.endswith("layer_scalar")])
    soften_scores(spread_decays(model))
    model.to(options.pop("dtype", torch.float32)).save_pretrained(folder, **options)
    return folder


def byte_tokenizer() -> tokenizers.Tokenizer:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
    made.decoder = tokenizers.decoders.ByteLevel()
    return made


def load_model(folder: Path | str) -> Any:
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(problems.values()), problems
    return model


def make_examples(lengths: list[int]) -> list[Example]:
    """Every other example has a prompt that is not trained on."""
    source = random.Random(2)
    examples = []
    for index, length in enumerate(lengths):
        ids = [source.randrange(VOCABULARY) for _ in range(length)]
        prompt = length // 3 if index % 2 else 0
        examples.append({"input_ids": ids, "labels": [IGNORED] * prompt + ids[prompt:]})
    return examples
