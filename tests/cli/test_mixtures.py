"""Mixtures of experts: what is refused, and that their files make the round trip."""

import json
from pathlib import Path

import pytest
from harness import CONFIG, refusal, run, weights, write_json

EXPERTS = CONFIG | {
    "model_type": "qwen3_moe",
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "norm_topk_prob": True,
}
TRAIN = "train --data story.txt --steps 2"


@pytest.fixture(autouse=True)
def fresh_experts():
    write_json("fresh/config.json", EXPERTS)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"num_experts_per_tok": 4}, "num_experts_per_tok"),
        ({"mlp_only_layers": 1}, "mlp_only_layers"),
        ({"mlp_only_layers": [1]}, "mlp_only_layers"),
        ({"norm_topk_prob": False}, "norm_topk_prob"),
    ],
)
def test_what_gguf_or_any_model_cannot_have(change, word):
    write_json("fresh/config.json", EXPERTS | change)
    assert word in refusal("export --model fresh/config.json --out out.gguf")
    assert not Path("out.gguf").exists()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"num_experts": 4}, "mlp.gate.weight"),
        ({"moe_intermediate_size": 9}, "experts.0.gate_proj.weight"),
        ({"num_hidden_layers": 1}, "model.layers.1."),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(change, name):
    run("export --model fresh/config.json --out base")
    write_json("base/config.json", EXPERTS | change)
    assert name in refusal("eval --model base --data story.txt")


def test_what_lora_on_the_experts_refuses():
    line = f"{TRAIN} --model fresh/config.json --out out --lora 2 --lora-targets"
    assert "gate_up_proj" in refusal(f"{line} up_proj")
    assert '"gate"' in refusal(f"{line} gate")
    assert "dropout" in refusal(f"{line} down_proj --lora-dropout 0.1")
    run(f"{line} down_proj")
    config = json.loads(Path("out/adapter_config.json").read_text())
    write_json("out/adapter_config.json", config | {"peft_version": "0.18.1"})
    assert "0.18.1" in refusal("eval --model out --data story.txt")


def test_an_adapter_knows_the_base_that_it_saved_in_pieces():
    run(f"{TRAIN} --model fresh/config.json --out out --lora 2 --quantize nf4")
    run("eval --model out --data story.txt")  # fails if the base's digest differs
    run("export --model fresh/config.json --out base")
    assert weights("out/base") == weights("base")


def test_runs_repeat_bit_for_bit():
    write_json("fresh/config.json", EXPERTS | {"output_router_logits": True})
    for out in ("first", "second"):
        run(f"{TRAIN} --model fresh/config.json --out {out} --eval-data story.txt --keep best")
    assert weights("first") == weights("second")
