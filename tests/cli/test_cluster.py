"""Under mpirun, any number of ranks trains the model that one process does."""

import json
import os
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    DEVICES,
    INGOT,
    command,
    forget_the_end,
    metrics,
    result,
    run,
    skip_under_wine,
    weights,
    write_lines,
)

# Seven examples of very different lengths, so each epoch ends in a step of one or two.
TRAIN = "train --model model --data uneven.jsonl --lr 1e-2 --threads 1 --samples 0"
SHORT = f"{TRAIN} --batch-size 5 --steps 6 --eval-data pairs.jsonl"
# Over shared memory and the loopback alone. Open MPI leaks, and its ranks spin unless told not to.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "ASAN_OPTIONS": "detect_leaks=0",
}


@pytest.fixture(autouse=True)
def _uneven(_samples):
    lengths = [90, 4, 31, 60, 9, 17, 45]
    text = "the quick brown fox jumps over the lazy dog. " * 4
    write_lines("uneven.jsonl", [{"text": text[i : i + n]} for i, n in enumerate(lengths)])


def launch(*ranks):
    """Starts one rank for each command."""
    skip_under_wine("there is no MPI")
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun; install Open MPI")
    if Path(INGOT).read_bytes()[:2] == b"#!":
        pytest.skip("an emulated command cannot load this machine's MPI")
    words = [word for rank in ranks for word in [":", "-n", "1", *rank]][1:]
    return subprocess.Popen(
        ["mpirun", "--oversubscribe", "--bind-to", "none", *words],
        env=os.environ | OPEN_MPI,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process, fails=False):
    try:
        out, said = process.communicate(timeout=120)
    finally:
        process.terminate()
    assert (process.returncode != 0) == fails, out + said
    return out, said


def on_ranks(count, line):
    return finish(launch(*[command(line)] * count))


def errors(said):
    return [line for line in said.splitlines() if line.startswith("error: ")]


def assert_same_run(folder, alone="alone", tolerance=1e-4):
    for ours, theirs in zip(metrics(folder), metrics(alone), strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"tokens_per_second"}:
            scale = theirs[key] if key == "grad_norm" else 1
            assert ours[key] == pytest.approx(theirs[key], abs=tolerance * scale), (key, ours)


def values(folder):
    data = weights(folder)
    data = data[8 + int.from_bytes(data[:8], "little") :]
    return struct.unpack(f"<{len(data) // 4}f", data)


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ("", [1, 2, 3]),
        ("--micro-tokens 96 --shard-optimizer", [2, 3]),
        ("--lora 2", [2]),
        ("--lora 2 --shard-optimizer", [3]),
    ],
)
def test_ranks_give_the_losses_of_one_process(flags, counts):
    run(f"{SHORT} {flags} --out alone")
    for count in counts:
        out, said = on_ranks(count, f"{SHORT} {flags} --out {count} --json")
        assert json.loads(out)["steps"] == 6
        assert said.count("step 6/6") == 1
        assert_same_run(str(count))
        if "lora" not in flags:
            assert values(str(count)) == pytest.approx(values("alone"), abs=1e-3)


@pytest.mark.parametrize(("count", "flags"), [(2, ""), (3, "--shard-optimizer")])
def test_ranks_that_offload_everything_give_the_losses_of_one_process(count, flags):
    run(f"{SHORT} --out alone")
    flags += " --offload on --recompute on"
    plan = f"plan {SHORT.removeprefix('train ')} {flags} --ranks {count} --json --memory 1K"
    least = json.loads(run(plan, status=1).stdout)["total_bytes"]
    _, said = on_ranks(count, f"{SHORT} {flags} --memory {least} --out ranks")
    assert "offloading up to the weights" in said
    assert_same_run("ranks")


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--objective dpo --share-prefixes off", 3),  # so that ranks hold halves of pairs
        ("--reward regex:[a-z] --max-tokens 4 --beta 0.1 --shard-optimizer", 2),
        ("--reward regex:[0-9] --max-tokens 2 --group-size 3 --lora 2", 3),
    ],
)
def test_ranks_learn_from_pairs_and_rewards_as_one_process_does(flags, count):
    sides = [("a" * n, "b" * (9 - n)) for n in range(1, 6)]
    write_lines("prefs.jsonl", [{"prompt": c + r, "chosen": c, "rejected": r} for c, r in sides])
    line = "train --model model --data prefs.jsonl --eval-data prefs.jsonl --lr 1e-3 --threads 1"
    line += f" --samples 0 --batch-size 4 --steps 3 --save-every 2 {flags}"
    run(f"{line} --out alone")
    on_ranks(count, f"{line} --out many")
    assert_same_run("many")
    unbroken = metrics("many")[-1]
    forget_the_end("many")
    on_ranks(count, f"{line} --out many --resume")
    assert metrics("many")[-1] | {"tokens_per_second": 0} == unbroken | {"tokens_per_second": 0}


def test_ranks_keep_the_sequences_of_a_tree_together():
    prompts = ["the quick brown fox jumps over ", "a lazy dog sleeps under the old "]
    write_lines("trees.jsonl", [{"text": p + end} for end in ("it", "me", "us") for p in prompts])
    line = "train --model model --data trees.jsonl --lr 1e-2 --threads 1 --samples 0 --steps 4"
    line += " --eval-data trees.jsonl --save-every 3"
    apart = result(f"{line} --out alone --share-prefixes off")
    together = result(f"{line} --out one")["computed_tokens"]
    assert together < apart["computed_tokens"] / 2
    assert json.loads(on_ranks(2, f"{line} --out two --json")[0])["computed_tokens"] == together
    assert_same_run("two")
    unbroken = weights("two")
    forget_the_end("two")
    out, _ = on_ranks(2, f"{line} --out two --json --resume")
    assert (json.loads(out)["computed_tokens"], weights("two")) == (together, unbroken)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_split_masters_train_as_whole_ones(precision):
    # A sum of two has one order, and without clipping the norm's last bits play no part.
    line = f"{SHORT} --precision {precision} --clip 0 --save-every 4 --samples 1"
    on_ranks(2, f"{line} --out whole")
    out, said = on_ranks(2, f"{line} --out split --shard-optimizer --json")
    assert "warning" not in said
    assert_same_run("split", "whole")
    assert values("split") == pytest.approx(values("whole"), abs=1e-5)
    assert json.loads(out)["peak_bytes"] == json.loads(out)["planned_bytes"]
    unbroken = weights("split")
    forget_the_end("split")
    _, said = on_ranks(2, f"{line} --out split --shard-optimizer --resume")
    assert "resuming after step 4" in said
    assert weights("split") == unbroken


@pytest.mark.parametrize("gpu", [name for name in DEVICES if name != "cpu"][:1])
def test_a_gpu_and_a_cpu_work_together(gpu):
    line = f"{TRAIN} --batch-size 7 --steps 3 --precision f32 --shard-optimizer"
    run(f"{line} --out alone")
    finish(launch(*[command(f"{line} --out out --device {name}") for name in (gpu, "cpu")]))
    assert_same_run("out")


@pytest.mark.parametrize("flags", ["", "--shard-optimizer"])
@pytest.mark.parametrize(("count", "means"), [(1, "NCCL"), (2, "MPI")])
def test_ranks_on_one_cuda_device(count, means, flags):
    if "cuda" not in DEVICES:
        pytest.skip("needs cuda, and NCCL")
    line = f"{SHORT} {flags} --precision f32 --device cuda:0"
    run(f"{line} --out alone")
    _, said = on_ranks(count, f"{line} --out out --verbose")
    assert f"gradients are summed by {means}" in said
    assert_same_run("out")


def rank_process(launcher, rank):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    mark = f"OMPI_COMM_WORLD_RANK={rank}".encode()
    return next(
        int(pid)
        for pid in children
        if mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    )


def stop_a_rank(count, line, how):
    process = launch(*[command(line)] * count)
    log = Path("out/metrics.jsonl")
    before = log.read_text().count("\n") if log.exists() else 0
    while process.poll() is None and not (
        log.exists() and len(log.read_bytes().split(b"\n")) > before + 5
    ):
        time.sleep(0.002)
    os.kill(rank_process(process, count - 1), how)
    return finish(process, fails=True)[1]


def test_a_run_outlives_its_ranks_and_their_number():
    line = f"{TRAIN} --batch-size 3 --steps 90 --lr 1e-3 --save-every 2"
    run(f"{line} --out alone --save-every 0")
    said = stop_a_rank(3, f"{line} --out out --shard-optimizer", signal.SIGKILL)
    assert "rank 2" in said
    said = stop_a_rank(2, f"{line} --out out --resume", signal.SIGTERM)
    assert "resuming after step" in said
    assert "damaged" not in said
    assert len(errors(said)) == 1
    assert "--resume continues it" in errors(said)[0]
    _, said = on_ranks(3, f"{line} --out out --resume --shard-optimizer --save-every 0")
    assert "ranks was 2 and is now 3" in said
    assert_same_run("out")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--lr 0.02", "rank 1: its lr is 0.02, and rank 0's is 0.01"),
        ("--data pairs.jsonl", "rank 1: its data is not rank 0's"),
        ("--model fresh/config.json --tokenizer model", "rank 1: its model is not rank 0's"),
        ("--data missing.txt", "rank 1: cannot"),
    ],
)
def test_a_rank_that_differs_or_fails_stops_all(change, words):
    line = f"{SHORT} --out out"
    _, said = finish(launch(command(line), command(f"{line} {change}")), fails=True)
    assert len(errors(said)) == 1
    assert words in errors(said)[0]
    assert not Path("out").exists()


@pytest.mark.parametrize(("name", "ranks"), [("test_cluster", 3), ("cuda/test_cuda_cluster", 4)])
def test_the_c_tests_that_need_several_ranks(monkeypatch, name, ranks):
    monkeypatch.setenv("INGOT_TEST_DEVICES", "cpu")
    for variable in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "INGOT_WEBGPU_LIBRARY"]:
        monkeypatch.setenv(variable, "none")  # keeps real drivers away from the mock one
    program = Path(INGOT).parent / "tests" / name
    if not program.exists():
        pytest.skip(f"{name} is not built")
    _, said = finish(launch(*[[str(program)]] * ranks))
    assert "SKIPPED ]" not in said


def test_without_mpi_only_a_launch_fails(monkeypatch):
    monkeypatch.setenv("INGOT_MPI", "./no-such-library")
    run(f"{SHORT} --out alone")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "MPI is missing" in run(f"{SHORT} --out out", status=1).stderr


def test_only_train_joins_a_cluster():
    _, said = finish(launch(*[command("export --model model --out out")] * 2), fails=True)
    assert "without mpirun" in errors(said)[0]
    assert not Path("out").exists()
    _, said = on_ranks(2, "plan --model model")
    assert said.count("each runs plan by itself") == 2


def test_plan_shows_the_memory_of_each_rank():
    line = "plan --model model --precision bf16"
    alone, eight = result(line), result(f"{line} --ranks 8")
    sharded = result(f"{line} --ranks 8 --shard-optimizer")
    assert eight["ranks"] == 8
    assert eight["activations_bytes"] < alone["activations_bytes"] / 4
    assert eight["optimizer_bytes"] == alone["optimizer_bytes"]
    assert sharded["optimizer_bytes"] < alone["optimizer_bytes"] / 5
    assert sharded["weights_bytes"] < 0.7 * alone["weights_bytes"]


def test_scoring_leaves_a_sharded_run_as_it_was():
    line = f"{SHORT} --shard-optimizer --precision bf16"
    plain = json.loads(on_ranks(2, f"{line} --out plain --json")[0])
    scored = json.loads(
        on_ranks(2, f"{line} --out scored --metric regex:^ --max-tokens 3 --json")[0]
    )
    assert (scored["base_accuracy"], scored["accuracy"]) == (1, 1)
    assert scored["peak_bytes"] == plain["peak_bytes"]
    assert weights("scored") == weights("plain")


@pytest.mark.parametrize(("optimizer", "share"), [("adamw8", 0.35), ("muon", 0.8)])
def test_the_lighter_optimizers_plan_resume_and_shard(optimizer, share):
    line = f"{SHORT} --optimizer {optimizer} --lr 3e-3 --save-every 4 --keep last"
    alone = result(f"{line} --out alone")
    assert alone["peak_bytes"] == alone["planned_bytes"]
    assert alone["eval_loss"] < result("eval --model model --data pairs.jsonl")["loss"]
    unbroken = weights("alone")
    forget_the_end("alone")
    said = run(f"{line} --out alone --resume --optimizer adamw", status=1).stderr
    assert f"optimizer was {optimizer} and is now adamw" in said
    assert "resuming after step 4" in run(f"{line} --out alone --resume").stderr
    assert weights("alone") == unbroken

    shutil.copytree("alone", "two")
    forget_the_end("two")
    assert "after step 4" in on_ranks(2, f"{line} --out two --resume --shard-optimizer")[1]
    assert_same_run("two", tolerance=1e-3)

    config = json.loads(Path("model/config.json").read_text()) | {"num_hidden_layers": 4}
    Path("config.json").write_text(
        json.dumps(config | {"hidden_size": 4096, "intermediate_size": 8192})
    )
    plans = [
        result(f"plan --model config.json --optimizer {name}") for name in (optimizer, "adamw")
    ]
    assert plans[0]["optimizer_bytes"] < share * plans[1]["optimizer_bytes"]
