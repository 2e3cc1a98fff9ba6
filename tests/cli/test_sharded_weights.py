"""--shard-weights: each rank holds a share of the model, and trains what one process does."""

import json
import shutil
from pathlib import Path

import pytest
from harness import (
    CONFIG,
    DEVICES,
    PAIRS,
    command,
    forget_the_end,
    metrics,
    result,
    run,
    weights,
    write_json,
    write_lines,
)
from test_cluster import (
    SHORT,
    _uneven,  # noqa: F401
    assert_same_run,
    errors,
    finish,
    launch,
    on_ranks,
    values,
)
from test_mixtures import EXPERTS

SHARDED = f"{SHORT} --shard-weights"
GIB = 2**30


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ("--micro-tokens 96", [1, 2, 3]),
        ("--optimizer muon --lr 3e-3 --recompute on", [2]),
        ("--lora 2 --add-tokens <new> --offload on", [2]),
        ("--lora 2 --quantize nf4", [3]),
        ("--model fresh/config.json --tokenizer model", [3]),
        ("--data prefs.jsonl --eval-data prefs.jsonl --micro-tokens 24", [3]),
    ],
)
def test_ranks_give_the_losses_of_one_process(flags, counts):
    write_json("fresh/config.json", EXPERTS)
    prefs = [{"prompt": p, "chosen": c, "rejected": c.upper()} for p, c in PAIRS]
    write_lines("prefs.jsonl", prefs)
    line = SHORT
    if "prefs" in flags:
        line = line.replace("--data uneven.jsonl", "").replace("--eval-data pairs.jsonl", "")
    run(f"{line} {flags} --out alone")
    for count in counts:
        out, _ = on_ranks(count, f"{line} {flags} --shard-weights --out {count} --json")
        assert json.loads(out)["peak_bytes"] == json.loads(out)["planned_bytes"]
        assert_same_run(str(count))
        if "lora" not in flags:
            assert values(str(count)) == pytest.approx(values("alone"), abs=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_one_rank_rounds_its_16_bit_copies_as_whole_weights_do(precision):
    # Weights that were stored in 16 bits are rounded stochastically. Without clipping, the norm's
    # last bits play no part.
    run(f"export --model model --dtype {precision} --out narrow")
    line = f"{SHORT} --model narrow --precision {precision} --clip 0 --lr 1e-4 --keep last"
    run(f"{line} --out whole")
    _, said = on_ranks(1, f"{line} --out split --shard-weights --samples 1")
    assert "no samples: the weights are sharded" in said
    assert weights("split") == weights("whole") != weights("narrow")


def test_a_run_resumes_with_its_best_step_on_any_number_of_ranks():
    line = f"{SHORT} --lr 0.1 --eval-every 1 --save-every 5"
    kept = result(f"{line} --out alone")["best_step"]
    assert 0 < kept < 5
    on_ranks(2, f"{line} --out out --shard-weights")
    unbroken = weights("out")
    assert values("out") == pytest.approx(values("alone"), abs=2e-3)
    forget_the_end("out")
    shutil.copytree("out", "one")
    shutil.copytree("out", "three")
    on_ranks(2, f"{line} --out out --shard-weights --resume")
    _, said = on_ranks(3, f"{line} --out three --shard-weights --resume")
    assert "resuming after step 5" in said
    assert "shard_weights was on and is now off" in run(f"{line} --out one --resume").stderr
    for folder in ("out", "one", "three"):
        assert weights(folder) == unbroken
        assert metrics(folder)[-1]["eval_loss"] == pytest.approx(
            metrics("out")[-1]["eval_loss"], abs=1e-4
        )


def test_the_rank_with_the_least_memory_decides_for_all():
    line = f"{SHARDED} --out out --json"
    least = result(
        f"{SHARDED.replace('train', 'plan', 1)} --ranks 2 --micro-tokens 91 --recompute off"
    )
    budget = least["total_bytes"] - 4096
    out, _ = finish(launch(command(line), command(f"{line} --memory {budget}")))
    assert json.loads(out)["peak_bytes"] <= budget
    run(f"{SHORT} --out alone")
    assert_same_run("out")


def test_what_needs_whole_weights_is_refused():
    line = command(f"{SHARDED} --out out --metric exact")
    assert "without --shard-weights" in errors(finish(launch(line, line), fails=True)[1])[0]
    _, said = finish(launch(command(f"{SHORT} --out out"), command(f"{SHARDED} --out out")), True)
    assert "rank 1: its shard_weights is on" in errors(said)[0]
    assert not Path("out").exists()


@pytest.mark.parametrize("gpu", [name for name in DEVICES if name in ("cuda", "vulkan")])
def test_ranks_on_one_gpu(gpu):
    line = f"{SHORT} --precision f32 --device {gpu}:0 --steps 2"
    run(f"{line} --out alone")
    for count, means in [(1, "NCCL"), (2, "MPI")] if gpu == "cuda" else [(2, "MPI")]:
        _, said = on_ranks(count, f"{line} --out {count} --shard-weights --verbose")
        assert f"gradients are summed by {means}" in said
        assert_same_run(str(count))


@pytest.mark.parametrize(
    ("sizes", "flags", "gibibytes"),
    [((4096, 14336, 32, 32), "", 24), ((8192, 28672, 80, 64), "--lora 16", 40)],
)
def test_eight_ranks_fit_large_models(sizes, flags, gibibytes):
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    rest = {"vocab_size": 128256, "num_key_value_heads": 8, "head_dim": 128}
    rest |= {"max_position_embeddings": 8192, "tie_word_embeddings": False, "dtype": "bfloat16"}
    write_json("large/config.json", CONFIG | rest | dict(zip(keys, sizes, strict=True)))
    line = f"plan --model large/config.json {flags} --precision bf16 --ranks 8 --shard-weights"
    plan = result(f"{line} --memory {gibibytes}G --recompute on --micro-tokens 2048 --offload off")
    assert plan["fits"]
    assert gibibytes * GIB / 2 < plan["total_bytes"] <= gibibytes * GIB
