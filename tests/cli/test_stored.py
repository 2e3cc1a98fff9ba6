"""What a release stored still opens: its run folders, and its adapters."""

import json
import shutil
from pathlib import Path

import pytest
from harness import metrics, refusal, result, run, weights, write_json, write_lines

FIXTURES = Path(__file__).parents[1] / "lm"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 3,
    "hidden_size": 2,
    "intermediate_size": 1,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
TRAIN = "train --model tiny.json --data ids.jsonl --batch-size 2 --lr 0.1 --samples 0"
WATCHED = f"{TRAIN} --eval-data held.jsonl --steps 8 --eval-every 1"


@pytest.fixture(autouse=True)
def _tiny(_samples):
    write_json("tiny.json", CONFIG)
    write_lines("ids.jsonl", [{"input_ids": [i % 3, i // 2, 1, 0][: 2 + i % 3]} for i in range(6)])
    write_lines("held.jsonl", [{"input_ids": [1, 1, 2, 1]}])


def test_a_run_of_version_2_resumes_with_its_best_step():
    """The fixture is this run, with a checkpoint after step 6."""
    shutil.copytree(FIXTURES / "run-v2", "out")
    want = metrics("out")
    done = run(f"{WATCHED} --out out --resume --json")
    assert "resuming after step 6" in done.stderr
    assert [m["loss"] for m in metrics("out")] == pytest.approx([m["loss"] for m in want], 1e-5)
    best = min(want, key=lambda line: line["eval_loss"])
    assert json.loads(done.stdout)["kept_step"] == best["step"] < 6
    assert json.loads(done.stdout)["eval_loss"] == pytest.approx(best["eval_loss"], 1e-5)


def test_a_reference_of_version_1_is_used():
    """The fixture is this run, with a checkpoint after step 2."""
    shutil.copytree(FIXTURES / "reference-v1", "out")
    want = metrics("out")
    pairs = [{"prompt_ids": [n], "chosen_ids": [1, n], "rejected_ids": [2]} for n in range(3)]
    write_lines("ids.jsonl", pairs)
    said = run(f"{TRAIN} --steps 3 --out out --resume").stderr
    assert "resuming after step 2" in said
    assert "computing the reference" not in said
    assert metrics("out")[2]["margin"] == pytest.approx(want[2]["margin"], 1e-5)


def test_an_adapter_of_version_1_knows_its_base():
    """The fixture was trained with --lora 1 --quantize nf4 on fresh weights."""
    shutil.copytree(FIXTURES / "adapter-v1", "adapter")
    done = run("eval --model adapter --data ids.jsonl --json")
    assert "NF4" in done.stderr
    assert json.loads(done.stdout)["loss"] == pytest.approx(1.093195, 1e-5)
    run("export --model tiny.json --seed 1 --out adapter/base --overwrite")
    assert "no longer holds" in refusal("eval --model adapter --data ids.jsonl")


def make_version_1(folder):
    """Leaves a run as the first release would have, had it been killed."""
    path = f"{folder}/checkpoints/run.json"
    record = json.loads(Path(path).read_text())
    for key in "keep", "eval_data", "lora_dropout", "trained_rows":
        record["settings"].pop(key, None)
    write_json(
        path, {key: record[key] for key in ("started", "settings", "rounding")} | {"version": 1}
    )


def test_a_run_of_version_1_keeps_its_last_step():
    run(f"{WATCHED} --keep last --save-every 5 --out out")
    whole = weights("out")
    make_version_1("out")
    assert result(f"{WATCHED} --out out --resume")["kept_step"] == 8
    assert weights("out") == whole


def test_a_run_of_version_1_continues_on_data_that_now_reads_differently():
    line = f"{TRAIN} --epochs 3 --save-every 5 --out out"
    run(line)
    before = metrics("out")
    write_lines("ids.jsonl", [{"input_ids": [1, 2, 0]}] * 3)
    assert "the data has changed" in refusal(f"{line} --resume")
    make_version_1("out")
    done = run(f"{line} --resume")
    assert "warning: the data reads differently" in done.stderr
    assert "resuming after step 5 of 9" in done.stderr
    assert metrics("out")[:5] == before[:5]
    assert result(f"{line} --resume")["steps"] == 9


def test_a_run_of_version_1_keeps_the_length_that_it_had():
    write_json("tiny.json", CONFIG | {"max_position_embeddings": 3000})
    write_lines(
        "ids.jsonl", [{"input_ids": [i] * 2100, "labels": [-100] + [i] * 2099} for i in range(3)]
    )
    line = f"{TRAIN} --steps 2 --batch-size 1 --save-every 1"
    assert "--max-length 2048" not in run(f"{line} --out new").stderr
    run(f"{line} --max-length 2048 --out out")
    make_version_1("out")
    for _ in range(2):
        said = run(f"{line} --out out --resume").stderr
        assert "--max-length 2048" in said
        assert "reads differently" not in said
