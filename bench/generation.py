"""Batched greedy generation with a real model: `ingot generate --data` beside transformers.

The prompts are stretches of Ingot's own guide. Both speeds include the prompts and leave out the
loading. Run it as: python bench/generation.py --precision bf16
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).parents[1]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def make_prompts(args: argparse.Namespace) -> list[list[int]]:
    text = "\n".join(page.read_text() for page in sorted(ROOT.glob("docs/guide/*.md")))
    ids = transformers.AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids
    return [ids[i * args.prompt : (i + 1) * args.prompt] for i in range(args.streams)]


def run_ingot(args: argparse.Namespace, prompts: list[list[int]]) -> tuple[list[list[int]], float]:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "prompts.jsonl")
        data.write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in prompts))
        flags = (
            f"--model {args.model} --device {args.device} --precision {args.precision} --json"
            f" --temperature 0 --max-tokens {args.tokens} --batch-size {args.streams}"
            f" --threads {args.threads}"
        )
        line = [args.ingot, "generate", "--data", str(data), *flags.split()]
        done = subprocess.run(line, capture_output=True, text=True, check=True)
    (speed,) = re.findall(r"([\d,]+) tokens/s", done.stderr)
    return [answer["ids"] for answer in json.loads(done.stdout)], float(speed.replace(",", ""))


def run_peer(args: argparse.Namespace, prompts: list[list[int]]) -> tuple[list[list[int]], float]:
    torch.set_num_threads(args.threads)
    load = transformers.AutoModelForCausalLM.from_pretrained
    model: Any = load(args.model, dtype=DTYPES[args.precision])
    model.to(args.device)
    ids = torch.tensor(prompts, device=args.device)
    model.generate(ids[:, :4], max_new_tokens=2, do_sample=False)
    start = time.perf_counter()
    whole = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=args.tokens, do_sample=False
    )
    new = whole[:, args.prompt :].tolist()  # with the padding after an early stop, in its favour
    return new, sum(map(len, new)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--ingot", default=str(ROOT / "build/ingot"))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="f32", choices=DTYPES)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=256)
    args = parser.parse_args()
    prompts = make_prompts(args)
    ours, our_speed = run_ingot(args, prompts)
    theirs, their_speed = run_peer(args, prompts)
    same = sum(a == b[: len(a)] for a, b in zip(ours, theirs, strict=True))
    print(
        f"{args.precision}: Ingot {our_speed:.0f} tokens/s, transformers {their_speed:.0f}, "
        f"{our_speed / their_speed:.2f} times; {same} of {len(ours)} answers are the same"
    )


if __name__ == "__main__":
    main()
