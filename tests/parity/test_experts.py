"""Mixtures of experts: the router's loss, their own LoRA, and checkpoints in pieces or MXFP4."""

import json
from dataclasses import asdict

import peft
import pytest
import torch
from command import ingot, read_metrics, write_records
from engines import LLAMA_QUANTIZE
from reference import IGNORED, Recipe, evaluate, train
from safetensors.torch import load_file, save_file
from test_gguf import convert, export
from tiny import MODELS, load_model, make_examples, save_model, shake
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

EXAMPLES = make_examples([2, 61, 17, 33, 4])
# Two more that share rows with the longest, in its prompt and past it.
EXAMPLES += [{key: row[:length] for key, row in EXAMPLES[1].items()} for length in (30, 45)]
RECIPE = Recipe(steps=1, batch_size=len(EXAMPLES), lr=1e-3, warmup=1, weight_decay=0, clip=1.0)
BALANCED = {**MODELS["qwen3_moe"], "output_router_logits": True, "router_aux_loss_coef": 2.0}


@pytest.fixture
def data(tmp_path):
    return write_records(tmp_path / "ids.jsonl", EXAMPLES)


def outputs_of(model, examples):
    def padded(rows, filler):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows], True, filler)

    ids = [example["input_ids"] for example in examples]
    return model(
        input_ids=padded(ids, 0),
        attention_mask=padded([[1] * len(row) for row in ids], 0),
        labels=padded([example["labels"] for example in examples], IGNORED),
    )


@pytest.mark.parametrize(
    "flags", [{"share_prefixes": "off"}, {"share_prefixes": "on", "recompute": "on"}], ids=str
)
def test_the_routers_loss_matches_transformers(flags, device, data, tmp_path):
    base, out = save_model(BALANCED, tmp_path / "base"), tmp_path / "out"
    model = load_model(base)
    loss = outputs_of(model, EXAMPLES).loss
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    common = {"data": data, "device": device, "precision": "f32"}
    ingot("train", model=base, out=out, micro_tokens=256, **asdict(RECIPE), **common, **flags)
    assert read_metrics(out, "loss") == pytest.approx([loss.item()], rel=1e-5)
    assert read_metrics(out, "grad_norm") == pytest.approx([norm.item()], rel=1e-4)
    plain = evaluate(model, EXAMPLES)
    assert loss.item() > plain + 1
    assert ingot("eval", model=base, **common)["loss"] == pytest.approx(plain, rel=1e-5)


def test_each_pass_adds_its_share_of_the_routers_loss(tmp_path):
    examples = make_examples([60, 45])
    data = write_records(tmp_path / "ids.jsonl", examples)
    base, out = save_model(BALANCED, tmp_path / "base"), tmp_path / "out"
    model = load_model(base)
    first, second = (outputs_of(model, [example]).aux_loss.item() for example in examples)
    want = evaluate(model, examples) + 2.0 * (60 * first + 45 * second) / 105
    ingot("train", model=base, data=data, out=out, precision="f32", micro_tokens=64, steps=1)
    assert read_metrics(out, "loss") == pytest.approx([want], rel=1e-5)


@pytest.mark.parametrize("root", ["model.", ""])
@pytest.mark.parametrize("stacked", [False, True])
def test_either_layout_loads_and_the_published_one_is_saved(stacked, root, tmp_path):
    base = save_model(MODELS["qwen3_moe"], tmp_path / "base", dtype=torch.bfloat16)
    published = load_file(base / "model.safetensors")
    assert "model.layers.1.mlp.experts.4.up_proj.weight" in published
    state = load_model(base).bfloat16().state_dict() if stacked else published
    state = {name.replace("model.", root, 1): weight.clone() for name, weight in state.items()}
    save_file(state, base / "other", {"format": "pt"})
    (base / "other").replace(base / "model.safetensors")
    config = json.loads((base / "config.json").read_text())
    config["num_experts"] = config.pop("num_local_experts")
    (base / "config.json").write_text(json.dumps(config))

    ingot("export", model=base, format="hf", out=tmp_path / "out")
    saved = load_file(tmp_path / "out" / "model.safetensors")
    assert saved.keys() == published.keys()
    assert all(torch.equal(saved[name], published[name]) for name in saved)


TUNING = Recipe(steps=6, batch_size=4, lr=3e-3, warmup=2, weight_decay=0.1, clip=1.0)
TARGETS = [["gate_up_proj", "down_proj"], ["gate_up_proj"], ["1.mlp.experts.down_proj"]]
NEEDS_NEW_PEFT = pytest.mark.skipif(
    tuple(int(part) for part in peft.__version__.split(".")[:2]) < (0, 19),
    reason="PEFT before 0.19 has another layout for the experts' adapters",
)


class Adapted(torch.nn.Module):
    """Adds each expert's B A to its matrix."""

    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = torch.nn.Parameter(a), torch.nn.Parameter(b)

    def forward(self, matrices):
        count = len(matrices)
        changes = [self.b[:, e::count] @ a for e, a in enumerate(self.a.chunk(count))]
        return matrices + 2 * torch.stack(changes)


def test_lora_on_experts_trains_and_merges(device, data, tmp_path):
    base = save_model(MODELS["qwen3_moe"], tmp_path / "base")
    start, out = tmp_path / "start", tmp_path / "out"
    flags = {"data": data, "device": device, "precision": "f32", "no_shuffle": True}
    targets = "gate_up_proj,down_proj"
    ingot("train", model=base, out=start, lora=3, lora_targets=targets, steps=3, lr=0.03, **flags)

    model = load_model(base).requires_grad_(False)
    factors = load_file(start / "adapter_model.safetensors")
    for index, layer in enumerate(model.model.layers):
        for name, inner in ("gate_up_proj", ".base_layer"), ("down_proj", ""):
            stem = f"base_model.model.model.layers.{index}.mlp.experts{inner}"
            change = Adapted(*(factors.pop(f"{stem}.lora_{part}.weight") for part in "AB"))
            torch.nn.utils.parametrize.register_parametrization(layer.mlp.experts, name, change)
    assert not factors
    losses, norms = train(model, EXAMPLES, TUNING)

    ingot("train", model=start, out=out, **asdict(TUNING), **flags)
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-4)
    assert read_metrics(out, "grad_norm") == pytest.approx(norms, rel=1e-3)
    ingot("export", model=out, out=tmp_path / "merged")
    merged = evaluate(load_model(tmp_path / "merged"), EXAMPLES)
    assert merged == pytest.approx(evaluate(model, EXAMPLES), rel=1e-4)


@pytest.mark.parametrize("name", [pytest.param("qwen3_moe", marks=NEEDS_NEW_PEFT), "gpt_oss"])
@pytest.mark.parametrize("targets", TARGETS, ids=",".join)
def test_adapters_on_experts_go_to_and_from_peft(name, targets, data, tmp_path):
    base, out = save_model(MODELS[name], tmp_path / "base"), tmp_path / "out"
    lora = peft.LoraConfig(r=3, lora_alpha=5, target_modules=["q_proj"], target_parameters=targets)
    model = peft.get_peft_model(load_model(base), lora)
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(tmp_path / "adapter")
    flags = {"data": data, "precision": "f32"}
    ours = ingot("eval", model=tmp_path / "adapter", **flags)["loss"]
    assert ours == pytest.approx(evaluate(model, EXAMPLES), rel=1e-5)

    names = ",".join(targets)
    ingot("train", model=base, out=out, lora=3, lora_targets=names, steps=5, lr=0.03, **flags)
    theirs = evaluate(peft.PeftModel.from_pretrained(load_model(base), out), EXAMPLES)
    assert theirs < evaluate(load_model(base), EXAMPLES) - 0.01
    assert ingot("eval", model=out, **flags)["loss"] == pytest.approx(theirs, rel=1e-5)


# What all-linear comes to for Qwen3's experts in PEFT 0.22, on layers that any version can adapt.
BY_LAYER = {
    "target_modules": ["q_proj", "v_proj"],
    "target_parameters": ["router.weight", "gate_up_proj", "down_proj"],
    "rank_pattern": {r".*\.gate_up_proj": 6, "^model.layers.1.self_attn.q_proj": 2, "v_proj": 1},
    "alpha_pattern": {r".*\.gate_up_proj": 7, "0.self_attn.q_proj": 0.5},
    "use_rslora": True,
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gpt_oss", BY_LAYER),
        pytest.param("qwen3_moe", {"target_modules": "all-linear"}, marks=NEEDS_NEW_PEFT),
    ],
)
def test_routers_take_adapters_and_layers_their_own_ranks(name, settings, data, tmp_path):
    base, start, out = save_model(MODELS[name], tmp_path / "base"), tmp_path / "a", tmp_path / "out"
    model = peft.get_peft_model(load_model(base), peft.LoraConfig(r=3, lora_alpha=5, **settings))
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(start)
    losses, _ = train(model, EXAMPLES, TUNING)
    flags = {"data": data, "precision": "f32", "no_shuffle": True}
    ingot("train", model=start, out=out, **asdict(TUNING), **flags)
    assert read_metrics(out, "loss") == pytest.approx(losses, rel=1e-4)
    want = pytest.approx(evaluate(model, EXAMPLES), rel=1e-4)
    assert evaluate(peft.PeftModel.from_pretrained(load_model(base), out), EXAMPLES) == want
    ingot("export", model=out, out=tmp_path / "merged")
    assert evaluate(load_model(tmp_path / "merged"), EXAMPLES) == want


def save_mxfp4(folder, plain, name="gpt_oss"):
    """Saves one model twice: as gpt-oss is published, and as transformers expands that."""
    settings = {**MODELS[name], "hidden_size": 64, "intermediate_size": 96}
    del settings["rope_parameters"]  # which leaves the published one
    save_model({**settings, "max_position_embeddings": 131072}, plain)
    tensors, packed = load_file(plain / "model.safetensors"), {}
    for key, weight in tensors.items():
        if weight.dim() == 3:
            shape = (len(weight), weight.shape[2], weight.shape[1] // 32)
            blocks = packed[f"{key}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = packed[f"{key}_scales"] = torch.randint(121, 127, shape, dtype=torch.uint8)
            tensors[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        else:
            packed[key] = weight
    save_file(tensors, plain / "model.safetensors", {"format": "pt"})
    folder.mkdir()
    save_file(packed, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((plain / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder, plain


@pytest.mark.parametrize("lora", [{}, {"lora": 3}, {"lora": 3, "quantize": "none"}], ids=str)
@pytest.mark.parametrize("name", ["gpt_oss"])
def test_mxfp4_trains_as_its_expansion_does(name, lora, device, data, tmp_path):
    flags = {"data": data, "device": device, "precision": "f32"}
    packed, plain = save_mxfp4(tmp_path / "packed", tmp_path / "plain", name)
    want = evaluate(load_model(plain), EXAMPLES)
    assert ingot("eval", model=packed, **flags)["loss"] == pytest.approx(want, rel=1e-5)
    for base in packed, plain:
        ingot("train", model=base, out=base / "out", **asdict(TUNING), **flags, **lora)
    losses = read_metrics(plain / "out", "loss")
    assert read_metrics(packed / "out", "loss") == pytest.approx(losses, rel=1e-5)
    ingot("export", model=packed / "out", format="hf", out=tmp_path / "merged")
    want = ingot("eval", model=plain / "out", **flags)["loss"]
    assert evaluate(load_model(tmp_path / "merged"), EXAMPLES) == pytest.approx(want, rel=1e-4)


@pytest.mark.skipif(not LLAMA_QUANTIZE, reason="llama.cpp is not installed; set-up needs conda")
def test_mxfp4_goes_into_gguf_without_loss(tmp_path):
    packed, plain = (export(base, "f32") for base in save_mxfp4(tmp_path / "a", tmp_path / "b"))
    experts = 2 * 5 * 3 * 64 * 96
    assert plain.stat().st_size - packed.stat().st_size == experts * 4 - experts * 17 // 32
    expanded, same = (convert(file, "again.gguf", "F32").read_bytes() for file in (packed, plain))
    tail = len(same) - 4096  # past the names of the models
    assert torch.equal(
        *(
            torch.frombuffer(bytearray(x[-tail:]), dtype=torch.float32).nan_to_num()
            for x in (expanded, same)
        )
    )


def test_damaged_mxfp4_is_named(data, tmp_path):
    packed, _ = save_mxfp4(tmp_path / "packed", tmp_path / "plain")
    tensors, name = load_file(packed / "model.safetensors"), "model.layers.1.mlp.experts.down_proj"
    for part, message in ("scales", "_scales must hold"), ("blocks", "_blocks is"):
        cut = {f"{name}_{part}": tensors[f"{name}_{part}"][..., 1:].contiguous()}
        save_file(tensors | cut, packed / "model.safetensors", {"format": "pt"})
        with pytest.raises(AssertionError, match=name + message):
            ingot("eval", model=packed, data=data)
