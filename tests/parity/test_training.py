"""Ten steps of each family here and in transformers, in full and with LoRA."""

import functools
import json
from dataclasses import asdict
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from command import ingot, read_metrics, write_records
from reference import Recipe, evaluate, train
from safetensors.torch import load_file
from tiny import FAMILIES, MODELS, linear_layers, load_model, make_examples, save_model, shake

# Three steps an epoch, the last one short, and most of them in several passes.
EXAMPLES = make_examples([2, 61, 17, 33, 4, 70, 29, 8, 45, 16, 3, 50, 23])
RECIPE = Recipe(steps=10, batch_size=5, lr=3e-3, warmup=2, weight_decay=0.1, clip=1.0)
FLAGS = {**asdict(RECIPE), "no_shuffle": True, "precision": "f32", "micro_tokens": 75}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("data") / "ids.jsonl", EXAMPLES)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """Trains each model once in PyTorch, for all devices."""

    @functools.cache
    def run(name, adapted):
        folder = tmp_path_factory.mktemp(name)
        start = {"model": save_model(MODELS[name], folder / "base")}
        model = load_model(start["model"])
        if adapted:
            lora = peft.LoraConfig(
                r=3, lora_alpha=5, target_modules=linear_layers(name), fan_in_fan_out=name == "gpt2"
            )
            model = peft.get_peft_model(model, lora)
            shake([weight for weight in model.parameters() if weight.requires_grad])
            start["adapter"] = folder / "adapter"
            model.save_pretrained(start["adapter"])
        losses, norms = train(model, EXAMPLES, RECIPE)
        return SimpleNamespace(
            start=start, losses=losses, norms=norms, final=evaluate(model, EXAMPLES)
        )

    return run


def load_adapter(folder):
    base = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    return peft.PeftModel.from_pretrained(load_model(base), folder)


def check_run(want, out, load, data, device):
    result = ingot("train", **want.start, data=data, out=out, device=device, **FLAGS)
    assert read_metrics(out, "loss") == pytest.approx(want.losses, rel=1e-4)
    assert read_metrics(out, "grad_norm") == pytest.approx(want.norms, rel=1e-3)
    assert read_metrics(out, "lr") == pytest.approx([RECIPE.rate(n + 1) for n in range(10)])
    assert result["planned_bytes"] == pytest.approx(result["peak_bytes"], rel=0.02)

    reloaded = evaluate(load(out), EXAMPLES)
    assert reloaded == pytest.approx(want.final, rel=1e-4)
    ours = ingot("eval", model=out, data=data, device=device, precision="f32")
    assert ours["loss"] == pytest.approx(reloaded, rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_ten_steps_match_transformers(name, device, data, reference_run, tmp_path):
    check_run(reference_run(name, False), tmp_path / "out", load_model, data, device)


@pytest.mark.parametrize("name", FAMILIES)
def test_ten_steps_of_lora_match_peft(name, device, data, reference_run, tmp_path):
    want = reference_run(name, True)
    check_run(want, tmp_path / "out", load_adapter, data, device)
    ingot("export", model=tmp_path / "out", format="hf", out=tmp_path / "merged")
    assert evaluate(load_model(tmp_path / "merged"), EXAMPLES) == pytest.approx(want.final, 1e-4)


@pytest.mark.parametrize(
    ("name", "targets", "tensors"),
    [("llama", "q_proj,down_proj", 8), ("gpt2", "c_proj", 8), ("gpt2", "attn.c_proj", 4)],
)
def test_a_new_adapter_loads_in_peft(name, targets, tensors, data, tmp_path):
    base, out = save_model(MODELS[name], tmp_path / "base"), tmp_path / "out"
    before = evaluate(load_model(base), EXAMPLES)
    flags = {**FLAGS, "batch_size": len(EXAMPLES), "lr": 2e-2}
    ingot("train", model=base, data=data, out=out, lora=4, lora_targets=targets, **flags)
    assert read_metrics(out, "loss")[0] == pytest.approx(before, rel=1e-5)
    assert len(load_file(out / "adapter_model.safetensors")) == tensors

    after = evaluate(load_adapter(out), EXAMPLES)
    assert after < before - 0.05
    ours = ingot("eval", model=base, adapter=out, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(after, rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": r".*\.1\..*(k|up)_proj", "use_rslora": True},
        {"target_modules": ["v_proj", "o_proj"], "layers_to_transform": [0]},
    ],
)
def test_peft_options_are_honoured(options, data, tmp_path):
    base = save_model(MODELS["llama"], tmp_path / "base")
    model = peft.get_peft_model(load_model(base), peft.LoraConfig(r=5, lora_alpha=7, **options))
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(tmp_path / "adapter")
    ours = ingot("eval", model=tmp_path / "adapter", data=data, precision="f32")
    assert ours["loss"] == pytest.approx(evaluate(model, EXAMPLES), rel=1e-5)


ROWS = [3, 200, 77]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"trainable_token_indices": ROWS}),
        ("gpt2", {"trainable_token_indices": {"wte": ROWS}}),
        ("gemma3", {"trainable_token_indices": ROWS}),
        ("mistral", {"trainable_token_indices": {"embed_tokens": ROWS, "lm_head": ROWS[1:]}}),
        ("mistral", {"modules_to_save": ["lm_head", "norm"]}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", {"modules_to_save": ["lm_head"]}),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
def test_rows_and_modules_train_as_in_peft(name, options, device, data, tmp_path):
    base = save_model(MODELS[name], tmp_path / "base")
    targets = ["c_fc" if name == "gpt2" else "q_proj"]
    lora = peft.LoraConfig(r=3, target_modules=targets, fan_in_fan_out=name == "gpt2", **options)
    model = peft.get_peft_model(load_model(base), lora)
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(tmp_path / "adapter")
    losses, norms = train(model, EXAMPLES, RECIPE)
    final = evaluate(model, EXAMPLES)
    start = {"model": tmp_path / "adapter"}
    want = SimpleNamespace(start=start, losses=losses, norms=norms, final=final)
    check_run(want, tmp_path / "out", load_adapter, data, device)
    ingot("export", model=tmp_path / "out", out=tmp_path / "merged")
    assert evaluate(load_model(tmp_path / "merged"), EXAMPLES) == pytest.approx(final, 1e-4)


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("rows", [None, [263, 264]])
def test_a_peft_adapter_on_a_resized_base_loads(name, rows, tmp_path):
    model = load_model(save_model(MODELS[name], tmp_path / "base"))
    model.resize_token_embeddings(265)
    lora = peft.LoraConfig(r=3, target_modules=["q_proj"], trainable_token_indices=rows)
    model = peft.get_peft_model(model, lora)
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(tmp_path / "adapter")
    examples = [{"input_ids": [5, 263, 7, 264, 9], "labels": [5, 263, 7, 264, 9]}]
    data = write_records(tmp_path / "ids.jsonl", examples)
    ours = ingot("eval", model=tmp_path / "adapter", data=data, precision="f32")
    assert ours["loss"] == pytest.approx(evaluate(model, examples), rel=1e-5)


@pytest.mark.parametrize("name", ["llama", "mistral", "gpt2"])
def test_an_adapter_with_added_tokens_loads_in_peft(name, tmp_path):
    base, out = save_model(MODELS[name], tmp_path / "base"), tmp_path / "out"
    data = write_records(tmp_path / "text.jsonl", [{"text": "a<|8|>b<|1|><|7|>"}])
    ingot("export", model=base / "config.json", out=tmp_path / "bytes")
    tokens = ",".join(f"<|{n}|>" for n in range(9))  # some within the base's rows, some past them
    flags = {"tokenizer": tmp_path / "bytes", "add_tokens": tokens, "lora": 2, "lr": 1e-2}
    ingot("train", model=base, data=data, out=out, steps=5, **flags)
    ids = transformers.AutoTokenizer.from_pretrained(out)(
        "a<|8|>b<|1|><|7|><|endoftext|>"
    ).input_ids
    assert ids == [97, 265, 98, 258, 264, 256]
    model = peft.AutoPeftModelForCausalLM.from_pretrained(out)
    want = evaluate(model, [{"input_ids": ids, "labels": ids}])
    assert ingot("eval", model=out, data=data, precision="f32")["loss"] == pytest.approx(want, 1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_16_bits_load_and_keep_their_type(dtype, device, data, tmp_path):
    base = save_model(MODELS["llama_biased"], tmp_path / "base", dtype=dtype, max_shard_size="20KB")
    assert (base / "model.safetensors.index.json").exists()
    want = evaluate(load_model(base), EXAMPLES)
    ours = ingot("eval", model=base, data=data, device=device, precision="f32")
    assert ours["loss"] == pytest.approx(want, rel=1e-5)

    out = tmp_path / "out"
    ingot("train", model=base, data=data, out=out, device=device, **{**FLAGS, "lr": 0})
    assert {tensor.dtype for tensor in load_file(out / "model.safetensors").values()} == {dtype}
    assert evaluate(load_model(out), EXAMPLES) == want
