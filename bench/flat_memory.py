"""Watches a long run's resident memory and open files, and fails if they grow. Linux only.

    python bench/flat_memory.py --steps 10000 --device vulkan

The run evaluates and saves checkpoints as it goes. Other flags go to `ingot train`.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = {
    "model_type": "llama",
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
PARTS = 10
# Over 8,000 steps, a leak of 32 bytes a step reaches this.
MOST_GROWTH_KIB = 250


def write_inputs(work: Path) -> None:
    draws = random.Random(0)
    (work / "config.json").write_text(json.dumps(CONFIG))
    texts = ("".join(draws.choices("abcdefg ", k=draws.randrange(2, 40))) for _ in range(500))
    (work / "data.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def usage(process: int) -> tuple[int, int]:
    """Resident KiB that no file backs, and open files."""
    status = Path(f"/proc/{process}/status").read_text()
    files = len(list(Path(f"/proc/{process}/fd").iterdir()))
    return int(status.split("RssAnon:")[1].split()[0]), files


def watch(process: subprocess.Popen[bytes], log: Path, steps: int) -> dict[int, tuple[int, int]]:
    """The least that each part of the run held, which leaves out a checkpoint's brief needs."""
    while process.poll() is None and not log.exists():
        time.sleep(0.01)
    least: dict[int, tuple[int, int]] = {}
    step = 0
    # Reading its usage fails once it has ended.
    with contextlib.suppress(OSError, IndexError), log.open("rb") as lines:
        while process.poll() is None:
            memory, files = usage(process.pid)
            step += lines.read().count(b"\n")
            if 0 < step < steps:
                old = least.get(step * PARTS // steps, (memory, files))
                least[step * PARTS // steps] = (min(old[0], memory), min(old[1], files))
            time.sleep(0.01)
    return least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--ingot", type=Path, default=Path(__file__).parents[1] / "build/ingot")
    parser.add_argument("--steps", type=int, default=10_000)
    given, flags = parser.parse_known_args()
    line = (
        f"train --model config.json --data data.jsonl --out out --steps {given.steps} --json"
        " --batch-size 4 --eval-fraction 0.02 --eval-every 50 --save-every 100"
    )
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile() as messages:
        write_inputs(Path(work))
        words = [given.ingot.resolve(), *line.split(), *flags]
        with subprocess.Popen(words, cwd=work, stdout=subprocess.PIPE, stderr=messages) as process:
            least = watch(process, Path(work, "out/metrics.jsonl"), given.steps)
            output = process.communicate()[0]
        if process.returncode:
            messages.seek(0)
            sys.exit(messages.read().decode())

    result = json.loads(output)
    print(f"{'steps up to':>12}{'resident KiB':>14}{'open files':>12}")
    for part, (memory, files) in least.items():
        print(f"{(part + 1) * given.steps // PARTS:12}{memory:14}{files:12}")
    allocations = result["allocations_after_first_step"]
    print(f"{allocations} allocations on {result['device']} after the first step")
    early, late = least[1], least[PARTS - 1]  # the first part is still touching new pages
    # The metrics' file is closed during a checkpoint, which a part may or may not catch.
    if allocations or late[0] - early[0] > MOST_GROWTH_KIB or late[1] > early[1] + 1:
        sys.exit("FAILED: the run's needs grew")


if __name__ == "__main__":
    main()
