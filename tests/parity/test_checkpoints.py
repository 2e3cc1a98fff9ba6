"""Checkpoints as they are published: with a vision tower, in FP8, or in bitsandbytes' 4 bits."""

import copy
import json
from dataclasses import asdict

import peft
import pytest
import torch
import transformers
from command import ingot, read_metrics, write_records
from nf4 import nearest_codes, normal_levels
from reference import Recipe, evaluate, train
from safetensors.torch import load_file, save_file
from test_qlora import decade_levels
from tiny import (
    MODELS,
    VOCABULARY,
    byte_tokenizer,
    load_model,
    make_examples,
    save_model,
    shake,
    soften_scores,
    spread_decays,
)

EXAMPLES = make_examples([2, 61, 17, 33, 4, 29])
RECIPE = Recipe(steps=4, batch_size=3, lr=1e-2, warmup=1, weight_decay=0.1, clip=1.0)
FLAGS = {**asdict(RECIPE), "no_shuffle": True, "precision": "f32"}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
MULTIMODAL = {
    "gemma3": {"model_type": "gemma3", "mm_tokens_per_image": 4},
    "gemma4": {"model_type": "gemma4"},
    "ministral3": {"model_type": "mistral3", "tie_word_embeddings": False},
    "qwen3_5": {"model_type": "qwen3_5"},
    "qwen3_5_moe": {"model_type": "qwen3_5_moe"},
}
UNUSED = "model.language_model.layers.3.self_attn."
PROCESSOR = {"image_mean": [0.5, 0.25, 0.125]}


@pytest.fixture
def data(tmp_path):
    return write_records(tmp_path / "ids.jsonl", EXAMPLES)


def save_multimodal(name, folder, nested=True):
    """`nested` is the layout of transformers 4, in which Gemma 3 and Ministral 3 were published."""
    torch.manual_seed(1)
    text = {**copy.deepcopy(MODELS[name]), "vocab_size": VOCABULARY, "pad_token_id": None}
    if name == "gemma4":  # it needs one, and no example has this id
        text["pad_token_id"] = min(
            set(range(VOCABULARY)).difference(*(e["input_ids"] for e in EXAMPLES))
        )
    tower = {**TOWER, "depth": 1, "out_hidden_size": 36} if "qwen" in name else dict(TOWER)
    config = transformers.AutoConfig.for_model(
        **MULTIMODAL[name], text_config=text, vision_config=tower, image_token_index=999
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    shake(list(model.parameters()))
    spread_decays(soften_scores(model)).save_pretrained(folder)
    tensors = {key: weight.detach() for key, weight in model.named_parameters()}
    if nested and name in ("gemma3", "ministral3"):
        tensors = {
            key.replace("model.", "", key.startswith("model."))
            .replace("language_model.", "language_model.model.")
            .replace("lm_head", "language_model.lm_head"): weight
            for key, weight in tensors.items()
        }
    if name == "gemma4":  # published with K and V even in the layers that share another's
        tensors = load_file(folder / "model.safetensors")
        tensors |= {
            f"{UNUSED}{part}.weight": torch.randn(3) for part in ("k_proj", "v_proj", "k_norm")
        }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return folder


def load_multimodal(folder):
    model, problems = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(problems.values()), problems
    return model


def check_carried(base, out):
    before, after = (load_file(folder / "model.safetensors") for folder in (base, out))
    assert before.keys() == after.keys()
    others = [key for key in before if "language_model" not in key and "lm_head" not in key]
    assert others
    others += [key for key in before if key.startswith((f"{UNUSED}k_", f"{UNUSED}v_"))]
    assert all(torch.equal(before[key], after[key]) for key in others)
    assert json.loads((out / "preprocessor_config.json").read_text()) == PROCESSOR


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("name", MULTIMODAL)
def test_the_text_model_trains_and_the_tower_is_carried(name, nested, data, tmp_path):
    base, out = save_multimodal(name, tmp_path / "base", nested), tmp_path / "out"
    model = load_multimodal(base)
    losses, _ = train(model, EXAMPLES, RECIPE)
    ingot("train", model=base, data=data, out=out, **FLAGS)
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-4)
    assert evaluate(load_multimodal(out), EXAMPLES) == pytest.approx(
        evaluate(model, EXAMPLES), 1e-4
    )
    check_carried(base, out)


@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize("name", MULTIMODAL)
def test_an_adapter_leaves_the_tower_alone(name, data, tmp_path):
    base, out = save_multimodal(name, tmp_path / "base"), tmp_path / "out"
    ingot("train", model=base, data=data, out=out, lora=3, **FLAGS)
    tuned = peft.PeftModel.from_pretrained(load_multimodal(base), out)
    assert not [key for key in tuned.state_dict() if "lora" in key and "language_model" not in key]
    want = evaluate(tuned, EXAMPLES)
    assert want < evaluate(load_multimodal(base), EXAMPLES) - 0.01
    assert ingot("eval", model=out, data=data, precision="f32")["loss"] == pytest.approx(want, 1e-5)
    ingot("export", model=out, out=tmp_path / "merged")
    assert evaluate(load_multimodal(tmp_path / "merged"), EXAMPLES) == pytest.approx(want, 1e-4)
    check_carried(base, tmp_path / "merged")


def test_a_peft_adapter_loads_unless_it_changes_the_tower(data, tmp_path):
    base, start, out = (
        save_multimodal("gemma3", tmp_path / "base"),
        tmp_path / "a",
        tmp_path / "out",
    )
    lora = peft.LoraConfig(r=3, target_modules=["q_proj", "down_proj"])
    model = peft.get_peft_model(load_multimodal(base), lora)
    factors = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    shake([weight for key, weight in factors.items() if "language_model" in key])
    model.save_pretrained(start)
    losses, _ = train(model, EXAMPLES, RECIPE)
    ingot("train", model=start, data=data, out=out, **FLAGS)
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-4)
    tuned = peft.PeftModel.from_pretrained(load_multimodal(base), out)
    assert evaluate(tuned, EXAMPLES) == pytest.approx(evaluate(model, EXAMPLES), rel=1e-4)

    shake(list(factors.values()))
    model.save_pretrained(start)
    with pytest.raises(AssertionError, match=r"vision_tower.*outside the text model"):
        ingot("eval", model=start, data=data)


@pytest.mark.parametrize("name", MULTIMODAL)
def test_added_tokens_grow_the_text_model(name, tmp_path):
    base, out = save_multimodal(name, tmp_path / "base"), tmp_path / "out"
    byte_tokenizer().save(str(base / "tokenizer.json"))
    data = write_records(tmp_path / "ids.jsonl", [{"input_ids": [5, 264, 7]}])
    tokens = ",".join(f"<|{n}|>" for n in range(9))
    ingot("train", model=base, data=data, out=out, steps=1, add_tokens=tokens)
    assert load_multimodal(out).get_input_embeddings().num_embeddings == 265


def test_fresh_weights_are_a_text_model(tmp_path):
    base = save_multimodal("gemma3", tmp_path / "base")
    ingot("export", model=base / "config.json", out=tmp_path / "out")
    assert type(load_model(tmp_path / "out")).__name__ == "Gemma3ForCausalLM"


def quantize_checkpoint(folder, settings, quantize):
    """Rewrites the layers' matrices but one, and gives every tensor as it expands."""
    expanded, stored = load_file(folder / "model.safetensors"), {}
    for key, weight in expanded.items():
        if key.endswith("_proj.weight") and ".1.mlp.down" not in key:
            parts, expanded[key] = quantize(weight)
            stored |= {key.removesuffix("weight") + part: value for part, value in parts.items()}
        else:
            stored[key] = weight
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return expanded


def check_expansion(base, expanded, out):
    ingot("export", model=base, out=out)
    torch.testing.assert_close(load_file(out / "model.safetensors"), expanded, rtol=0, atol=0)
    assert "quantization_config" not in (out / "config.json").read_text()


@pytest.mark.parametrize("block", [None, [16, 8]])
def test_fp8_expands(block, data, tmp_path):
    def quantize(weight):
        sizes = block or weight.shape
        grid = [-(-length // size) for length, size in zip(weight.shape, sizes, strict=True)]
        scales = (1 + torch.rand(grid)) * weight.abs().max() / 448
        scales = scales if block else scales.bfloat16()
        each = scales.float().repeat_interleave(sizes[0], 0).repeat_interleave(sizes[1], 1)
        each = each[: weight.shape[0], : weight.shape[1]]
        codes = (weight / each).clamp(-448, 448).to(torch.float8_e4m3fn)
        parts = {
            "weight": codes,
            "weight_scale_inv": scales if block else scales.view(()),
            "activation_scale": torch.tensor(1.0),
        }
        return parts, codes.float() * each

    base, out = save_multimodal("ministral3", tmp_path / "base"), tmp_path / "out"
    settings = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": block}
    check_expansion(base, quantize_checkpoint(base, settings, quantize), out)
    ours = ingot("eval", model=base, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(evaluate(load_multimodal(out), EXAMPLES), rel=1e-5)


def in_4_bits(weight, double):
    """In bitsandbytes' tensors. The mean is off, so quantizing again would change the scales."""
    levels, count = normal_levels(), weight.numel()
    codes, scales = nearest_codes(weight.flatten(), 64, levels)
    pairs, scales = codes.view(-1, 2)[: (count + 1) // 2], scales.flatten()
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float32", "shape": list(weight.shape)}
    parts = {"absmax": scales, "quant_map": levels}
    if double:
        mean = 0.5 * scales.mean()
        picks, groups = nearest_codes(scales - mean, 256, decade_levels())
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": mean.item()}
        parts["absmax"] = picks.flatten()[: len(scales)].byte()
        parts |= {"nested_absmax": groups.flatten(), "nested_quant_map": decade_levels()}
        scales = (decade_levels()[picks] * groups).flatten()[: len(scales)] + mean
    parts["quant_state.bitsandbytes__nf4"] = torch.tensor(list(json.dumps(state).encode())).byte()
    parts = {f"weight.{key}": value for key, value in parts.items()}
    parts["weight"] = (16 * pairs[:, :1] + pairs[:, 1:]).byte()
    return parts, (levels[codes] * scales[:, None]).flatten()[:count].view(weight.shape)


@pytest.mark.parametrize("double", [True, False])
def test_4_bits_keep_their_codes(double, device, data, tmp_path):
    base = save_model({**MODELS["llama"], "intermediate_size": 531}, tmp_path / "base")
    settings = {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": double,
    }
    expanded = quantize_checkpoint(base, settings, lambda weight: in_4_bits(weight, double))
    plain, out = tmp_path / "plain", tmp_path / "out"
    check_expansion(base, expanded, plain)

    flags = {"data": data, "device": device, "lora": 3, **FLAGS}
    ours = ingot("train", model=base, out=out, **flags)
    want = ingot("train", model=plain, out=tmp_path / "want", **flags)
    losses = read_metrics(tmp_path / "want", "loss")
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-5)
    assert (ours["planned_bytes"] < want["planned_bytes"]) == double

    final = evaluate(peft.PeftModel.from_pretrained(load_model(plain), out), EXAMPLES)
    for name, option in ("merged", {}), ("unquantized", {"quantize": "none"}):
        ingot("export", model=out, out=tmp_path / name, **option)
        assert evaluate(load_model(tmp_path / name), EXAMPLES) == pytest.approx(final, rel=1e-5)


def test_quantized_experts_expand(data, tmp_path):
    base, plain = save_model(MODELS["qwen3_moe"], tmp_path / "base"), tmp_path / "plain"
    settings = {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": False,
    }
    expanded = quantize_checkpoint(base, settings, lambda weight: in_4_bits(weight, False))
    check_expansion(base, expanded, plain)
    ours = ingot("eval", model=base, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(evaluate(load_model(plain), EXAMPLES), rel=1e-5)
