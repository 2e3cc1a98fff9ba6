"""A run that is stopped and resumed ends as one that was not."""

import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import command, metrics, refusal, run, weights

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
    status, said = stop_midway("", how)
    assert status == 1
    assert "--resume continues it" in said
    assert_resumes_exactly()


def test_a_kill_loses_only_the_steps_since_a_checkpoint():
    status, _ = stop_midway("--save-every 2", signal.SIGKILL)
    assert status == -signal.SIGKILL
    assert_resumes_exactly()


def test_changed_settings_are_refused_by_name():
    stop_midway("", signal.SIGINT)
    assert "batch" in refusal(f"{TRAIN} --out out --resume --batch-size 2")
    assert "data" in refusal(f"{TRAIN} --out out --resume --data pairs.jsonl")


def test_resuming_nothing_starts_afresh():
    run(f"{TRAIN} --out out --resume")
    assert len(metrics("out")) == 60
