"""`bench` and `demo`. No test here judges a speed."""

import re

import pytest
from harness import refusal, result, run

SMALL = "bench tinylm --batch-size 2 --max-length 32 --steps 3"


def test_bench_reports_a_step_and_its_kernels(device):
    found = result(f"{SMALL} --profile --deterministic")
    assert found["items_per_second"] == pytest.approx(2 * 32 * 1000 / found["ms_per_step"])
    assert (found["backend"], found["precision"]) == (device.split(":")[0], "f32")
    assert (found["workload"], found["steps"], found["passes"]) == ("tinylm", 3, 1)
    assert found["device"] in [listed["name"] for listed in result("devices")]
    assert found["first_step_seconds"] > 0
    assert found["peak_bytes"] > 16 * 820_352  # a weight, its gradient and two moments

    profile = found["profile"]
    kernels = profile["kernels"]
    times = [kernel["ms"] for kernel in kernels]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(profile["ms"])
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    assert any(kernel["shape"].startswith("64x128x384 ") for kernel in kernels)
    # Two products over half of two 32 x 32 squares forward and five backward, in 4 layers.
    attention = [k["tflop_per_second"] * k["ms"] for k in kernels if "heads" in k["shape"]]
    assert sum(attention) * 1e9 == pytest.approx(7 * 2 * 32 * 32 * 128 * 4)
    for kernel in kernels:
        assert kernel["of_ceiling"] == pytest.approx(
            max(kernel[r] / profile[f"ceiling_{r}"] for r in ("gb_per_second", "tflop_per_second"))
        )


def test_bench_takes_the_shape_of_any_config(tmp_path):
    config = tmp_path / "mine.json"
    line = f"bench {config} --lora 2 --batch-size 1 --max-length 8 --steps 1 --device cpu"
    assert "mine.json" in refusal(line)
    config.write_text('{"model_type": "gpt2", "n_embd": 8, "n_layer": 3, "n_head": 1}')
    shown = run(line).stderr
    assert "gpt2, 3 layers" in shown
    assert "LoRA of rank 2" in shown


def test_bench_packs_mixed_lengths_and_prints_a_table():
    shown = run(f"{SMALL} --batch-size 8 --min-length 4 --micro-tokens 32 --profile").stdout
    assert re.match(r"tinylm: [\d.]+ ms a step, [\d,]+ tokens/s", shown)
    assert "; 6 passes a step" in shown  # the batches need from 3 to 8
    assert re.search(r"TFLOP/s +\d+%", shown)
    assert re.search(r"GB/s +\d+%", shown)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gpt2", 124_475_904),
        ("smol135", 134_515_008),
        ("smol135s", 134_515_008),
        ("llama1b", 1_235_814_400),
        ("lora1b", 11_272_192),
        ("qlora8b", 41_943_040),
        ("experts", 3_342_336),
        ("tinylm", 820_352),
    ],
)
def test_workloads_have_the_peers_sizes(name, parameters):
    assert f" {parameters:,} parameters" in run(f"bench {name} --memory 1M", status=1).stderr


def test_decoding_and_training_refuse_each_others_flags():
    assert "does nothing" in refusal("bench decode1b --min-length 2", status=2)
    assert "does nothing" in refusal("bench tinylm --temperature 0", status=2)


def test_a_workload_cannot_outgrow_its_model():
    assert "1024" in refusal("bench gpt2 --max-length 2000").replace(",", "")


def test_the_demo_learns():
    found = result("demo")
    assert found["accuracy_before"] == 0
    assert found["accuracy"] >= 0.9
    assert found["seconds"] > 0
    assert found["device"] in [listed["name"] for listed in result("devices")]


def test_the_demo_shows_answers_and_the_next_command():
    shown = run("demo --steps 2").stdout
    before, after = (re.findall(r"  (\S.*?) +-> .* wrong", part) for part in shown.split("After"))
    assert len(before) == 5
    assert before == after
    assert shown.count("0.0% right") == 2
    assert "ingot train --model" in shown


def test_bench_times_the_eigenproblem():
    found = result("bench eigen --steps 1")
    assert (found["workload"], found["steps"], found["precision"]) == ("eigen", 1, "f32")
    assert found["items_per_second"] == pytest.approx(1000 / found["ms_per_step"])
