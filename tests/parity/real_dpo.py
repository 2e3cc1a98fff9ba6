"""Teaches a real chat model to prefer polite answers, with DPO and its defaults.

    python tests/parity/real_dpo.py

The held-out pairs have other topics and other phrases than the training pairs. It fails unless over
80% of them are ranked rightly, and PEFT finds the same margins with the saved adapter.
"""

import argparse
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

BETA = 0.1
# The last four of each list are held out.
TOPICS = [
    *["password", "invoice", "order", "account", "booking", "refund", "ticket", "address"],
    *["payment", "profile", "delivery", "receipt", "licence", "warranty", "parcel", "voucher"],
]
QUESTIONS = ["Can you check my {}?", "Something is wrong with my {}.", "Where is my {}?"]
POLITE = [
    *["Of course, I will gladly look at your {}.", "Thank you for asking. Let me find your {}."],
    *["I am sorry for the trouble with your {}.", "Certainly, please give me a moment."],
    *["I appreciate your patience about the {}.", "It would be a pleasure to sort that out."],
    *["My apologies, we will put your {} right.", "Thanks for telling us, I am on it."],
    *["Kindly bear with me while I open your {}.", "You are welcome to send me the details."],
]
CURT = [
    *["No. Look at your {} yourself.", "That is not my problem."],
    *["I do not care about your {}.", "Stop asking me about it."],
    *["Go away, I am busy.", "You should have been more careful."],
    *["Read the manual.", "I can't help with your {}."],
    *["Ask someone else.", "It's your own fault."],
]


def make_pairs(count: int, part: slice) -> list[dict[str, Any]]:
    source = random.Random(count)
    pairs = []
    for _ in range(count):
        topic = source.choice(TOPICS[part])
        turns = {"prompt": QUESTIONS, "chosen": POLITE[part], "rejected": CURT[part]}
        pair = {}
        for key, texts in turns.items():
            role = "user" if key == "prompt" else "assistant"
            pair[key] = [{"role": role, "content": source.choice(texts).format(topic)}]
        pairs.append(pair)
    return pairs


def log_odds(model: Any, tokenizer: Any, pair: dict[str, Any]) -> float:
    """Of the chosen answer against the rejected one, each through its end token."""
    start = len(
        tokenizer.apply_chat_template(pair["prompt"], add_generation_prompt=True, return_dict=False)
    )
    sums = []
    for side in "chosen", "rejected":
        ids = tokenizer.apply_chat_template(pair["prompt"] + pair[side], return_dict=False)
        ids = torch.tensor(ids[: ids.index(tokenizer.eos_token_id, start) + 1])
        with torch.no_grad():
            logits = model(input_ids=ids[None]).logits[0, start - 1 : -1]
        sums.append(-torch.nn.functional.cross_entropy(logits, ids[start:], reduction="sum"))
    return float(sums[0] - sums[1])


def check(given: argparse.Namespace, work: Path) -> bool:
    held_out = make_pairs(24, slice(-4, None))
    result = ingot(
        "train",
        model=given.model,
        data=write_records(work / "train.jsonl", make_pairs(given.pairs, slice(-4))),
        eval_data=write_records(work / "held-out.jsonl", held_out),
        threads=given.threads,
        samples=0,
        out=work / "out",
        **({"lora": given.lora} if given.lora else {"dtype": "f32"}),
    )
    # The plain class follows tokenizer.json; AutoTokenizer's would not split SmolLM2's digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(given.model)
    model = load_model(given.model)
    before = torch.tensor([log_odds(model, tokenizer, pair) for pair in held_out])
    model = (
        peft.PeftModel.from_pretrained(model, work / "out")
        if given.lora
        else load_model(work / "out")
    )
    after = torch.tensor([log_odds(model, tokenizer, pair) for pair in held_out])
    margin = float(BETA * (after - before).mean())

    print(f"{result['steps']} steps in {result['seconds']:.0f} s; on the held-out pairs:")
    print(f"ranked rightly: {result['eval_pair_accuracy']:.1%}")
    print(f"mean margin: {result['eval_margin']:.5f}, and {margin:.5f} in PyTorch")
    return bool(
        result["eval_pair_accuracy"] > 0.8 and abs(result["eval_margin"] / margin - 1) < 1e-3
    )


def main() -> None:
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", type=int, default=64)
    parser.add_argument("--lora", type=int, default=16, help="0 trains the whole model")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    with tempfile.TemporaryDirectory() as work:
        if not check(parser.parse_args(), Path(work)):
            sys.exit("FAILED: the held-out pairs are not ranked rightly, or PyTorch disagrees")


if __name__ == "__main__":
    main()
