"""How much faster N ranks of one CPU thread train `tinylm` than one does, with N times the batch.

usage: scaling.py [--ingot build/ingot] [--ranks 2] [--steps 40] [--rounds 3] [-- train's flags]
It needs Open MPI's mpirun, and an idle core for each rank.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

# The workload of `ingot bench tinylm`, with one more id: bytes, and the end of a text.
CONFIG = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 257,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}
BATCH, LENGTH = 16, 128


def tokens_per_second(options: argparse.Namespace, folder: Path, ranks: int) -> float:
    """The median over a run's steps. One rank runs without MPI."""
    launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
    flags = (
        f"train --model config.json --data text.txt --out out --overwrite --device cpu --threads 1"
        f" --batch-size {BATCH * ranks} --max-length {LENGTH} --steps {options.steps} --samples 0"
    )
    done = subprocess.run(
        [*launcher, str(options.ingot.resolve()), *flags.split(), *options.flags],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    return float(statistics.median(json.loads(line)["tokens_per_second"] for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", type=Path, default=Path("build/ingot"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        count = BATCH * options.ranks * LENGTH * (options.steps + 1)
        (folder / "text.txt").write_text("".join(random.Random(0).choices("abcdefgh ", k=count)))
        gains = []
        for _ in range(options.rounds):
            one, many = (tokens_per_second(options, folder, n) for n in (1, options.ranks))
            gains.append(many / one)
            print(
                f"1 rank {one:,.0f} tokens/s, {options.ranks} ranks {many:,.0f}: {gains[-1]:.2f}x"
            )
    print(f"median {statistics.median(gains):.2f}x")


if __name__ == "__main__":
    main()
