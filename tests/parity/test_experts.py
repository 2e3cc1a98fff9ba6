"""What only a mixture of experts has: the router's loss, and checkpoints in pieces."""

import json
from dataclasses import asdict

import pytest
import torch
from command import ingot, read_metrics, write_records
from reference import IGNORED, Recipe, evaluate
from safetensors.torch import load_file, save_file
from tiny import MODELS, load_model, make_examples, save_model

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


@pytest.mark.parametrize("stacked", [False, True])
def test_either_layout_loads_and_the_published_one_is_saved(stacked, tmp_path):
    base = save_model(MODELS["qwen3_moe"], tmp_path / "base", dtype=torch.bfloat16)
    published = load_file(base / "model.safetensors")
    assert "model.layers.1.mlp.experts.4.up_proj.weight" in published
    if stacked:
        state = load_model(base).bfloat16().state_dict()
        save_file(state, base / "model.safetensors", {"format": "pt"})
    config = json.loads((base / "config.json").read_text())
    config["num_experts"] = config.pop("num_local_experts")
    (base / "config.json").write_text(json.dumps(config))

    ingot("export", model=base, format="hf", out=tmp_path / "out")
    saved = load_file(tmp_path / "out" / "model.safetensors")
    assert saved.keys() == published.keys()
    assert all(torch.equal(saved[name], published[name]) for name in saved)
