"""Batched greedy generation with a real model: `ingot generate --data` beside transformers.

The prompts are stretches of Ingot's own guide. Both speeds include the prompts and leave out the
loading. On a busy machine, compare the CPU times of one thread; Ingot's includes its loading.
Answers that differ should do so only at near-ties, so it also measures how far below the best
logit, in f32, each side's tokens are. Run it as: python bench/generation.py --precision bf16
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

ROOT = Path(__file__).parents[1]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


class Run(NamedTuple):
    answers: list[list[int]]
    speed: float  # in tokens a second
    cpu_speed: float  # in tokens a second of CPU time


def make_prompts(args: argparse.Namespace) -> list[list[int]]:
    text = "\n".join(page.read_text() for page in sorted(ROOT.glob("docs/guide/*.md")))
    ids = transformers.AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids
    return [ids[i * args.prompt : (i + 1) * args.prompt] for i in range(args.streams)]


def run_ingot(args: argparse.Namespace, prompts: list[list[int]]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "prompts.jsonl")
        data.write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in prompts))
        flags = (
            f"--model {args.model} --device {args.device} --precision {args.precision} --json"
            f" --temperature 0 --max-tokens {args.tokens} --batch-size {args.streams}"
            f" --threads {args.threads}"
        )
        line = [args.ingot, "generate", "--data", str(data), *flags.split()]
        before = os.times()
        done = subprocess.run(line, capture_output=True, text=True, check=True)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    (speed,) = re.findall(r"([\d,]+) tokens/s", done.stderr)
    answers = [answer["ids"] for answer in json.loads(done.stdout)]
    return Run(answers, float(speed.replace(",", "")), sum(map(len, answers)) / seconds)


def load_peer(args: argparse.Namespace, precision: str) -> Any:
    load = transformers.AutoModelForCausalLM.from_pretrained
    model: Any = load(args.model, dtype=DTYPES[precision])
    return model.to(args.device)


def run_peer(args: argparse.Namespace, prompts: list[list[int]]) -> Run:
    torch.set_num_threads(args.threads)
    model = load_peer(args, args.precision)
    ids = torch.tensor(prompts, device=args.device)
    model.generate(ids[:, :4], max_new_tokens=2, do_sample=False)
    start, cpu_start = time.perf_counter(), time.process_time()
    whole = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=args.tokens, do_sample=False
    )
    new = whole[:, args.prompt :].tolist()  # with the padding after an early stop, in its favour
    tokens = sum(map(len, new))
    speeds = tokens / (time.perf_counter() - start), tokens / (time.process_time() - cpu_start)
    stop = model.generation_config.eos_token_id
    return Run([ids[: ids.index(stop) + 1] if stop in ids else ids for ids in new], *speeds)


@torch.no_grad()  # type: ignore[untyped-decorator]
def describe_gaps(exact: Any, prompts: list[list[int]], answers: list[list[int]]) -> str:
    parts = []
    for prompt, answer in zip(prompts, answers, strict=True):
        ids = torch.tensor([prompt + answer], device=exact.device)
        logits = exact(ids[:, :-1], logits_to_keep=len(answer)).logits[0]
        parts.append(logits.amax(1) - logits.gather(1, ids[0, len(prompt) :, None])[:, 0])
    gaps = torch.cat(parts)
    missed = f"{int((gaps > 0).sum())} of {len(gaps)} tokens"
    return f"{missed} are not the best in f32, by at most {float(gaps.max()):.3f}"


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
    ours, theirs = run_ingot(args, prompts), run_peer(args, prompts)
    same = sum(a == b for a, b in zip(ours.answers, theirs.answers, strict=True))
    print(
        f"{args.precision}: Ingot {ours.speed:.0f} tokens/s, transformers {theirs.speed:.0f}, "
        f"{ours.speed / theirs.speed:.2f} times; by CPU time {ours.cpu_speed:.0f} and "
        f"{theirs.cpu_speed:.0f}, {ours.cpu_speed / theirs.cpu_speed:.2f} times"
    )
    print(f"{same} of {len(prompts)} answers are the same")
    if same < len(prompts):
        exact = load_peer(args, "f32")
        print("Ingot:", describe_gaps(exact, prompts, ours.answers))
        print("transformers:", describe_gaps(exact, prompts, theirs.answers))


if __name__ == "__main__":
    main()
