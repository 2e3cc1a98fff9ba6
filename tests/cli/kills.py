"""Kills a run again and again, resumes it each time, and compares its end with an unbroken run's.

    python tests/cli/kills.py WORK --kills 200 -- --model M --data D --steps 300 --deterministic

The flags after `--` go to `ingot train`. test_resume.py does the same on a small scale.
"""

import argparse
import json
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import INGOT, metrics

# Whether the time to kill has come, given the seconds since the program started.
Moment = Callable[[float], bool]


def half_written(folder: Path) -> list[Path]:
    return list(folder.glob(".*.safetensors*.unfinished"))


def steps_logged(out: Path) -> int:
    log = out / "metrics.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def is_whole(path: Path) -> bool:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = json.loads(data[8:start]).values()
    return bool(len(data) == start + max(t.get("data_offsets", [0])[-1] for t in tensors))


def moments(out: Path, steps: int, count: int, draws: random.Random) -> Iterator[Moment]:
    """In start-up, in steps and in checkpoints; then in the model's saving, and just after it."""
    checkpoints = out / "checkpoints"
    start_up = 0.05  # the seconds before a first step, as last seen

    def later_than(limit: float) -> Moment:
        return lambda seconds: seconds > limit

    def after(step: int, saving: bool) -> Moment:
        def has_come(seconds: float) -> bool:
            nonlocal start_up
            if steps_logged(out) <= logged:
                start_up = seconds
            return steps_logged(out) >= step and (not saving or bool(half_written(checkpoints)))

        logged = steps_logged(out)
        return has_come

    for index, step in enumerate(sorted(draws.choices(range(1, steps), k=count - 2))):
        if index % 4 == 0:
            yield later_than(draws.uniform(0, start_up))
        else:
            yield after(max(step, min(steps_logged(out) + 1, steps)), saving=index % 2 == 1)
    yield lambda _: bool(half_written(out))
    yield lambda _: any(out.glob("[!.]*.safetensors"))


def run_until(line: list[str], moment: Moment, delay: float) -> int:
    started = time.monotonic()
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not moment(time.monotonic() - started):
            time.sleep(0.0002)
        time.sleep(delay)
        process.kill()
        said = process.communicate()[1].decode()
    assert process.returncode in (0, -signal.SIGKILL), said
    assert "damaged" not in said, said
    assert "bits" not in said, said
    return process.returncode


def assert_same_run(got: Path, want: Path) -> None:
    assert sorted(p.name for p in got.iterdir()) == sorted(p.name for p in want.iterdir())
    assert not list(got.glob("checkpoints/.*"))
    for path in want.glob("*.safetensors"):
        assert (got / path.name).read_bytes() == path.read_bytes(), f"{path.name} differs"
    for ours, theirs in zip(metrics(str(got)), metrics(str(want)), strict=True):
        assert ours | {"tokens_per_second": 0} == theirs | {"tokens_per_second": 0}


def kill_and_resume(work: Path, flags: list[str], kills: int, seed: int) -> Counter[str]:
    """Gives how many kills landed where."""
    unbroken, out = work / "unbroken", work / "killed"
    train = [INGOT, "train", *flags]
    done = subprocess.run([*train, "--out", unbroken], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    lines = metrics(str(unbroken))
    step_seconds = min(line["tokens"] / line["tokens_per_second"] for line in lines)

    resume = [*train, "--out", str(out), "--resume", "--save-every", "2"]
    draws = random.Random(seed)
    landed: Counter[str] = Counter()
    for index, moment in enumerate(moments(out, len(lines), kills, draws)):
        earlier = half_written(out / "checkpoints") + half_written(out)
        in_a_step = index % 4 == 2 and index < kills - 2
        if run_until(resume, moment, draws.uniform(0, 2 * step_seconds) * in_a_step) == 0:
            break
        assert all(is_whole(path) for path in out.rglob("[!.]*.safetensors"))
        if set(half_written(out / "checkpoints")) - set(earlier):
            landed["in a checkpoint"] += 1
        elif set(half_written(out)) - set(earlier):
            landed["in the model's saving"] += 1
        else:
            landed["elsewhere"] += 1
    run_until(resume, lambda _: False, 0)
    assert_same_run(out, unbroken)
    return landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a new folder for the two runs")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("flags", nargs="+", help="for ingot train")
    given = parser.parse_args()
    landed = kill_and_resume(given.work, given.flags, given.kills, given.seed)
    print(f"the bits of an unbroken run, after {landed.total()} kills: {dict(landed)}")


if __name__ == "__main__":
    main()
