"""Teaches a real chat model, by GRPO, to give the right number from a sentence within 8 tokens.

    python tests/parity/real_grpo.py

The model sees no answer, and gets only the rewards of `--reward number`. This fails unless its
greedy answers to held-out prompts go from under 20% right to over 80%, and PEFT gives the same.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from command import ingot, write_records
from tiny import load_model

MAX_TOKENS = 8
THINGS = ["lamps", "chairs", "books", "plates", "shirts", "clocks"]


def make_records(count: int) -> list[dict[str, Any]]:
    """Every record has another answer."""
    source = random.Random(0)
    records = []
    for order in source.sample(range(100, 1000), count):
        text = (
            f"Order {order} has {source.randint(2, 9)} {source.choice(THINGS)} and ships in "
            f"{source.randint(2, 9)} days. Which order is it?"
        )
        records.append({"prompt": [{"role": "user", "content": text}], "answer": order})
    return records


def greedy_ids(model: Any, tokenizer: Any, record: dict[str, Any]) -> list[int]:
    prompt = tokenizer.apply_chat_template(
        record["prompt"], add_generation_prompt=True, return_dict=False
    )
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=MAX_TOKENS, do_sample=False)
    return list(ids[0, len(prompt) :].tolist())


def check(given: argparse.Namespace, work: Path) -> bool:
    records = make_records(given.held_out + 8 * given.steps)
    held_out = write_records(work / "held-out.jsonl", records[: given.held_out])
    common = {"max_tokens": MAX_TOKENS, "threads": given.threads}
    result = ingot(
        "train",
        model=given.model,
        data=write_records(work / "train.jsonl", records[given.held_out :]),
        eval_data=held_out,
        reward="number",
        steps=given.steps,
        samples=0,
        out=work / "out",
        **common,
        **({"lora": given.lora} if given.lora else {"dtype": "f32"}),
    )
    ingot(
        "eval", model=work / "out", data=held_out, metric="number", out=work / "answers", **common
    )
    answers = [json.loads(line) for line in (work / "answers").read_text().splitlines()]
    right = sum(answer["right"] for answer in answers) / len(answers)

    # The plain class follows tokenizer.json; AutoTokenizer's would not split SmolLM2's digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(given.model)
    model = load_model(given.model if given.lora else work / "out")
    if given.lora:
        model = peft.PeftModel.from_pretrained(model, work / "out")
    same = sum(greedy_ids(model, tokenizer, records[i]) == answers[i]["ids"] for i in range(8))

    print(f"{result['steps']} steps in {result['seconds']:.0f} s")
    print(f"held out: {result['eval_reward_before']:.1%} right before, and {right:.1%} after")
    print(f"PyTorch gives the same tokens for {same} of 8 prompts, such as {answers[0]['text']!r}")
    return bool(result["eval_reward_before"] < 0.2 and right > 0.8 and same == 8)


def main() -> None:
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--held-out", type=int, default=40)
    parser.add_argument("--lora", type=int, default=16, help="0 trains the whole model")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    with tempfile.TemporaryDirectory() as work:
        if not check(parser.parse_args(), Path(work)):
            sys.exit("FAILED: the held-out answers did not improve enough, or PyTorch disagrees")


if __name__ == "__main__":
    main()
