"""LoRA on a base in NF4, beside PEFT on one that PyTorch has quantized and expanded again."""

from dataclasses import asdict

import peft
import pytest
import torch
from command import ingot, read_metrics, write_records
from nf4 import nearest_codes, normal_levels
from reference import Recipe, evaluate, train
from tiny import MODELS, linear_layers, load_model, make_examples, save_model, shake

EXAMPLES = make_examples([2, 61, 17, 33, 4, 70, 29, 8])
RECIPE = Recipe(steps=6, batch_size=5, lr=3e-3, warmup=2, weight_decay=0.1, clip=1.0)


def decade_levels():
    edges = [torch.linspace(0.1, 1, 2**i + 1) * 10.0 ** (i - 6) for i in range(7)]
    middles = torch.cat([(edge[1:] + edge[:-1]) / 2 for edge in edges])
    return torch.cat([-middles.flip(0), torch.zeros(1), middles, torch.ones(1)])


def round_blocks(x, size, levels):
    """Gives each number's nearest level, and its block's scale."""
    nearest, scales = nearest_codes(x, size, levels)
    return levels[nearest], scales


def through_nf4(weight):
    levels, scales = round_blocks(weight.flatten(), 64, normal_levels())
    mean = scales.mean()
    scale_levels, group_scales = round_blocks(scales.flatten() - mean, 256, decade_levels())
    scales = (scale_levels * group_scales).flatten()[: len(scales), None] + mean
    return (levels * scales).flatten()[: weight.numel()].view(weight.shape)


@torch.no_grad()
def quantize_layers(model):
    def transposed(weight):
        return model.config.model_type == ("gpt_oss" if weight.dim() == 3 else "gpt2")

    for name, weight in model.named_parameters():
        if name.endswith("base_layer.weight") or (".experts." in name and weight.dim() == 3):
            weight.copy_(through_nf4(weight.mT).mT if transposed(weight) else through_nf4(weight))


@pytest.mark.parametrize(
    "name",
    [
        "llama",
        "gpt2",
        "qwen2",
        "gemma3",
        "gemma4",
        "gemma4_experts",
        "phi3",
        "olmo3",
        "ministral3",
        "qwen3_moe",
        "lfm2",
        "qwen3_5",
        "qwen3_5_moe",
        "gpt_oss",
    ],
)
def test_steps_of_qlora_match_peft(name, device, tmp_path):
    data = write_records(tmp_path / "ids.jsonl", EXAMPLES)
    base, start, out = save_model(MODELS[name], tmp_path / "base"), tmp_path / "a", tmp_path / "out"
    lora = peft.LoraConfig(r=3, target_modules=linear_layers(name), fan_in_fan_out=name == "gpt2")
    model = peft.get_peft_model(load_model(base), lora)
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(start)
    quantize_layers(model)
    losses, norms = train(model, EXAMPLES, RECIPE)

    flags = {"data": data, "device": device, "precision": "f32", "quantize": "nf4"}
    ingot("train", model=start, out=out, no_shuffle=True, **asdict(RECIPE), **flags)
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-4)
    assert read_metrics(out, "grad_norm") == pytest.approx(norms, rel=1e-3)
    final = evaluate(model, EXAMPLES)
    assert ingot("eval", model=out, **flags)["loss"] == pytest.approx(final, rel=1e-4)

    ids = torch.tensor([EXAMPLES[1]["input_ids"]])
    tuned = peft.PeftModel.from_pretrained(load_model(base), out).eval()
    for merged, quantize in ("plain", {"quantize": "none"}), ("as_trained", {}):
        ingot("export", model=out, format="hf", out=tmp_path / merged, **quantize)
        want = tuned(ids).logits
        got = load_model(tmp_path / merged).eval()(ids).logits
        torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * want.abs().max().item())
        quantize_layers(tuned)
