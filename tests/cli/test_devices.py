"""Checking devices, and planning for a GPU that is not here."""

import json
import os

import pytest
from harness import DEVICES, refusal, result, run, write_json

GIB = 2**30
on_vulkan = pytest.mark.skipif("vulkan" not in DEVICES, reason="needs vulkan")

SMOLLM2 = {
    "model_type": "llama",
    "num_hidden_layers": 24,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "vocab_size": 49152,
}
QWEN3 = {
    "model_type": "qwen3",
    "num_hidden_layers": 28,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
}


def switch(monkeypatch, words):
    monkeypatch.setenv("INGOT_VULKAN", f"{os.environ.get('INGOT_VULKAN', '')},{words}")


def test_the_check_reports_every_case():
    report = result("devices --check --device cpu")
    assert report["passed"] is True
    assert report["version"] in run("--version").stdout
    assert report["environment"]["INGOT_DEVICE"] == "cpu"
    (device,) = report["devices"]
    assert device["driver"]
    assert all(check["passed"] and check["error"] <= check["bound"] for check in device["checks"])
    narrow = [check for check in device["checks"] if check["precision"] != "f32"]
    assert {check["precision"] for check in narrow} == {"bf16", "f16"}
    assert all(check["error"] > 0 for check in narrow)
    assert "without --check" in refusal("devices --device cpu", status=2)


def test_a_device_that_does_not_open_fails_the_check():
    done = run("devices --check --device no-such-card", status=1)
    assert 'no device matches "no-such-card"' in done.stdout
    assert "1 check failed" in done.stderr


@on_vulkan
def test_a_case_that_cannot_run_fails_the_check_and_the_rest_go_on(monkeypatch):
    switch(monkeypatch, "no-matrix,memory=65536")
    report = json.loads(run("devices --check --device vulkan --json", status=1).stdout)
    (device,) = report["devices"]
    assert "subgroup=" in device["messages"][0]
    checks = {check["name"]: check for check in device["checks"]}
    assert report["passed"] is checks["products"]["passed"] is False
    assert "KiB" in checks["products"]["failure"]
    assert checks["random draws"]["passed"] is True


@on_vulkan
@pytest.mark.parametrize("shape", [SMOLLM2, QWEN3], ids=["smollm2", "qwen3"])
def test_lora_on_1_7b_fits_7_gib_without_matrix_units(monkeypatch, shape):
    common = {"hidden_size": 2048, "max_position_embeddings": 8192, "tie_word_embeddings": True}
    write_json("large/config.json", shape | common | {"torch_dtype": "bfloat16"})
    switch(monkeypatch, "profile=intel")
    plan = result(
        "plan --model large/config.json --lora 16 --max-length 1024 --device vulkan --memory 7GiB"
    )
    assert plan["fits"] is True
    assert plan["micro_tokens"] >= 1024
    assert 3 * GIB < plan["weights_bytes"] < plan["total_bytes"] <= 7 * GIB
