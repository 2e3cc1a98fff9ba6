"""Training as on GPUs that are not here. `scripts/test.sh small_gpu` runs this file by name."""

import os

import pytest
from harness import metrics, run

TRAIN = "train --model model --data story.txt --steps 3 --lr 1e-2 --batch-size 2 --max-length 24"


@pytest.mark.parametrize("profile", ["intel", "amd", "moltenvk", "phone"])
def test_training_follows_the_cpu(monkeypatch: pytest.MonkeyPatch, profile: str) -> None:
    precision, tolerance = ("f16", 2e-3) if profile == "amd" else ("f32", 1e-4)
    run(f"{TRAIN} --precision {precision} --out host")
    monkeypatch.setenv("INGOT_VULKAN", f"{os.environ.get('INGOT_VULKAN', '')},profile={profile}")
    run(f"{TRAIN} --precision {precision} --out forced --device vulkan")
    want, got = metrics("host"), metrics("forced")
    assert want[-1]["loss"] < want[0]["loss"] - 0.1
    assert got[0]["grad_norm"] == pytest.approx(want[0]["grad_norm"], rel=tolerance)
    assert [s["loss"] for s in got] == pytest.approx([s["loss"] for s in want], rel=tolerance)
