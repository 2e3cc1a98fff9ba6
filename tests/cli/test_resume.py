"""A run that is stopped and resumed ends as one that was not."""

import fcntl
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import command, metrics, refusal, run, skip_under_wine, weights
from kills import kill_and_resume

TRAIN = "train --model model --data story.txt --max-length 24 --batch-size 4 --steps 60 --lr 1e-2"


def stop_midway(flags, how):
    """Its messages go to a pipe that is nearly full, so it cannot finish before the signal."""
    ours, theirs = os.pipe()
    room = fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    os.write(theirs, b" " * (room - 900))
    log = Path("out/metrics.jsonl")
    with subprocess.Popen(command(f"{TRAIN} --out out {flags}"), stderr=theirs) as process:
        os.close(theirs)
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= 3):
            time.sleep(0.005)
        process.send_signal(how)
        with os.fdopen(ours) as messages:
            said = messages.read()
    return process.returncode, said


def assert_resumes_exactly():
    assert not Path("out/model.safetensors").exists()
    done = run(f"{TRAIN} --out out --overwrite --resume")
    assert "step  1/60" not in done.stderr
    run(f"{TRAIN} --out unbroken")
    assert weights("out") == weights("unbroken")
    assert [m["loss"] for m in metrics("out")] == [m["loss"] for m in metrics("unbroken")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_and_stops(how):
    if how == signal.SIGTERM:
        skip_under_wine("only SIGINT reaches the program")
    status, said = stop_midway("", how)
    assert status == 1
    assert "--resume continues it" in said
    assert_resumes_exactly()


def test_a_kill_loses_only_the_steps_since_a_checkpoint():
    status, _ = stop_midway("--save-every 2", signal.SIGKILL)
    assert status == -signal.SIGKILL
    assert_resumes_exactly()


@pytest.mark.parametrize(
    "flags", ["", "--lora 2 --precision bf16 --eval-fraction 0.2 --eval-every 3"]
)
def test_kills_at_any_moment_change_no_bit(flags):
    landed = kill_and_resume(Path(), f"{TRAIN} --threads 1 {flags}".split()[1:], kills=14, seed=0)
    assert landed.total() > 0


@pytest.mark.parametrize(("kernels", "words"), [("0123", "other kernels"), ("tuned", "by timing")])
def test_kernels_that_may_round_otherwise_get_a_warning(kernels, words):
    stop_midway("", signal.SIGINT)
    record = json.loads(Path("out/checkpoints/run.json").read_text())
    record["rounding"]["kernels"] = kernels
    Path("out/checkpoints/run.json").write_text(json.dumps(record))
    assert words in run(f"{TRAIN} --out out --resume").stderr


def test_changed_settings_are_refused_by_name():
    stop_midway("", signal.SIGINT)
    assert "batch" in refusal(f"{TRAIN} --out out --resume --batch-size 2")
    assert "data" in refusal(f"{TRAIN} --out out --resume --data pairs.jsonl")


def test_a_changed_adapter_is_refused_by_name():
    line = f"{TRAIN} --steps 1 --lora 2 --out out --resume"
    run(line)
    assert "lora_alpha was 4 and is now 9" in refusal(f"{line} --lora-alpha 9")
    assert "lora_targets" in refusal(f"{line} --lora-targets q_proj")


def test_resuming_nothing_starts_afresh():
    run(f"{TRAIN} --out out --resume")
    assert len(metrics("out")) == 60


def test_resuming_a_finished_run_says_that_it_trained_nothing():
    line = f"{TRAIN} --steps 2 --out out --resume"
    assert "Trained 2 steps" in run(line).stdout
    assert "had taken its 2 steps already" in run(line).stdout
