"""LoRA and `export`."""

import json
from pathlib import Path

import pytest
from harness import metrics, refusal, result, run, stored_types, weights

TRAIN = "train --model model --data pairs.jsonl --steps 8 --lr 1e-2"


def loss(flags):
    return result(f"eval --data pairs.jsonl --precision f32 {flags}")["loss"]


def test_an_adapter_is_trained_applied_and_merged():
    base = weights("model")
    planned = result("plan --model model --data pairs.jsonl --lora 2")
    trained = result(f"{TRAIN} --lora 2 --out adapter")
    assert trained["peak_bytes"] == pytest.approx(planned["total_bytes"], rel=0.02)
    assert weights("model") == base
    adapted = loss("--model adapter")
    assert adapted == loss("--model model --adapter adapter") < loss("--model model") - 0.05
    assert result("export --model adapter --out merged") == {"format": "hf", "dtype": "f32"}
    assert loss("--model merged") == pytest.approx(adapted, rel=1e-4)
    assert "would delete" in refusal("export --model adapter --out ./adapter/ --overwrite")
    assert loss("--model adapter") == adapted


def test_an_adapter_has_the_settings_given():
    run(f"{TRAIN} --lora 3 --lora-alpha 5 --lora-targets q_proj,v_proj --out adapter")
    config = json.loads(Path("adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (3, 5)
    assert sorted(config["target_modules"]) == ["q_proj", "v_proj"]
    assert "x_proj" in refusal(f"{TRAIN} --lora 3 --lora-targets x_proj --out other")
    assert "--lr 0.0002" in run("plan --model model --data pairs.jsonl --lora 2").stderr


def test_an_adapter_can_be_trained_further():
    run(f"{TRAIN} --lora 2 --out first")
    run(f"{TRAIN} --adapter first --out second")
    assert metrics("second")[0]["loss"] == pytest.approx(loss("--model first"), rel=1e-5)
    assert loss("--model second") < loss("--model first")


def test_a_base_in_nf4_trains_evaluates_and_generates():
    flags = "--model model --data pairs.jsonl --lora 2"
    planned = result(f"plan {flags} --quantize nf4")
    assert planned["weights_bytes"] < result(f"plan {flags}")["weights_bytes"]
    trained = result(f"{TRAIN} --lora 2 --quantize nf4 --out adapter")
    assert trained["peak_bytes"] == pytest.approx(planned["total_bytes"], rel=0.02)
    assert loss("--model adapter --quantize nf4") < loss("--model model --quantize nf4") - 0.05
    assert result("generate --model adapter --quantize nf4 --prompt a --max-tokens 3")["ids"]
    assert "--lora" in refusal(f"{TRAIN} --quantize nf4 --out other")


def test_export_converts_and_spares_other_work():
    run("export --model model --format hf --dtype bf16 --out small")
    assert stored_types("small") == {"BF16"}
    assert loss("--model small") == pytest.approx(loss("--model model"), rel=1e-3)
    assert "--overwrite" in refusal("export --model model --out small")
    run("export --model model --out small --overwrite")
    assert stored_types("small") == {"F32"}
