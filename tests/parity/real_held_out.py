"""Trains one LoRA adapter on a real chat model in Ingot and in PEFT, and compares their losses.

    python tests/parity/real_held_out.py gsm8k-train.jsonl

The data is JSON Lines with `question` and `answer`, as GSM8K has. Both start from the same adapter
and take the same batches, and each renders, tokenizes and masks the chats by itself. It fails
unless the held-out loss falls, and every loss is within 0.1% of PEFT's.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from command import ingot, read_metrics, write_records
from reference import IGNORED, Example, Recipe, evaluate, train
from tiny import load_model

TOLERANCE = 1e-3


def as_example(tokenizer: Any, record: dict[str, str]) -> Example:
    """The answer and the token that ends it are trained on."""
    chat = [
        {"role": "user", "content": record["question"]},
        {"role": "assistant", "content": record["answer"]},
    ]
    prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_dict=False)
    ids = tokenizer.apply_chat_template(chat, return_dict=False)
    start, end = len(prompt), ids.index(tokenizer.eos_token_id, len(prompt)) + 1
    labels = [IGNORED] * start + ids[start:end] + [IGNORED] * (len(ids) - end)
    return {"input_ids": ids, "labels": labels}


def held_out_loss(model: Any, examples: list[Example]) -> float:
    """An example at a time, since a batch's logits are large."""
    targets = [sum(label != IGNORED for label in example["labels"]) for example in examples]
    total = sum(n * evaluate(model, [e]) for n, e in zip(targets, examples, strict=True))
    return float(total / sum(targets))


def compare(given: argparse.Namespace, work: Path) -> bool:
    recipe = Recipe(given.steps, given.batch_size, lr=2e-4, warmup=1, weight_decay=0, clip=1)
    records = [json.loads(line) for line in given.data.read_text().splitlines()]
    held_out = records[-given.held_out :]
    records = records[: -given.held_out][: recipe.steps * recipe.batch_size]

    torch.manual_seed(0)
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(load_model(given.model), lora)
    model.save_pretrained(work / "start")
    result = ingot(
        "train",
        model=given.model,
        adapter=work / "start",
        data=write_records(work / "train.jsonl", records),
        eval_data=write_records(work / "held-out.jsonl", held_out),
        prompt_field="question",
        completion_field="answer",
        chat=True,
        no_shuffle=True,
        samples=0,
        precision="f32",
        out=work / "out",
        **asdict(recipe),
    )
    first = json.loads((work / "out/metrics.jsonl").read_text().splitlines()[0])
    ours = [first["eval_loss_before"], *read_metrics(work / "out", "loss"), result["eval_loss"]]

    # The plain class follows tokenizer.json; AutoTokenizer's would not split SmolLM2's digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(given.model)
    tests = [as_example(tokenizer, record) for record in held_out]
    theirs = [held_out_loss(model, tests)]
    theirs += train(model, [as_example(tokenizer, record) for record in records], recipe)[0]
    theirs.append(held_out_loss(model, tests))

    names = ["held out, before", *(f"step {n + 1}" for n in range(recipe.steps)), "held out, after"]
    errors = [abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)]
    print(f"{'loss':18}{'Ingot':>10}{'PEFT':>10}{'apart':>10}")
    for name, a, b, error in zip(names, ours, theirs, errors, strict=True):
        print(f"{name:18}{a:10.5f}{b:10.5f}{error:10.1e}")
    return ours[-1] < ours[0] and all(error <= TOLERANCE for error in errors)


def main() -> None:
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=3)
    parser.add_argument("--held-out", type=int, default=16, help="records, from the file's end")
    with tempfile.TemporaryDirectory() as work:
        if not compare(parser.parse_args(), Path(work)):
            sys.exit("FAILED: the held-out loss did not fall as PEFT's does")


if __name__ == "__main__":
    main()
