"""Times TRL on `dpo1b` or `grpo1b` of `ingot bench`, and prints the same JSON fields.

The base is in bf16, with LoRA of rank 16, and TRL has its fastest settings that need no other
engine: no gradient checkpointing, and for DPO a reference that is computed beforehand. GRPO
generates all 256 answers at once with transformers.
"""

import argparse
import json
import statistics
import tempfile
import time
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from tokenizers import Tokenizer, models, pre_tokenizers
from torch_peer import llama, llama_1b, wait_for_turn

PAIRS, PAIR_PROMPT, ANSWER = 8, 768, 256
PROMPTS, PROMPT, GROUP = 32, 128, 8
ANSWERS_A_PASS = 32


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    """Notes when training begins and when each step ends."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_given: Any, **_named: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_train_begin = on_step_end


def number_tokenizer(vocabulary: int) -> Any:
    """Each id is a word that spells it."""
    words = Tokenizer(models.WordLevel({str(n): n for n in range(vocabulary)}, unk_token="2"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "eos_token": "<end>"})
    return tokenizer


def texts(count: int, length: int, vocabulary: int) -> list[str]:
    rows = torch.randint(vocabulary, (count, length)).tolist()
    return ["".join(f" {n}" for n in row) for row in rows]


def first_token(completion_ids: list[list[int]], **_columns: Any) -> list[float]:
    """A reward that differs in every group."""
    return [float(ids[0]) for ids in completion_ids]


def make_trainer(name: str, model: Any, steps: int, folder: str) -> tuple[Any, int]:
    """With the number of tokens in a step."""
    words = model.config.vocab_size - 2
    common = {
        "max_steps": steps,
        "learning_rate": 1e-4,
        "bf16": model.dtype == torch.bfloat16,
        "use_cpu": model.device.type == "cpu",
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    parts = {
        "processing_class": number_tokenizer(words),
        "peft_config": peft.LoraConfig(r=16, target_modules="all-linear"),
    }
    if name == "dpo1b":
        lengths = {"prompt": PAIR_PROMPT, "chosen": ANSWER - 1, "rejected": ANSWER - 1}
        data = {key: texts(PAIRS * steps, length, words) for key, length in lengths.items()}
        config = trl.DPOConfig(
            folder, per_device_train_batch_size=PAIRS, precompute_ref_log_probs=True, **common
        )
        parts["train_dataset"] = datasets.Dataset.from_dict(data)
        return trl.DPOTrainer(model, args=config, **parts), 2 * PAIRS * (PAIR_PROMPT + ANSWER)
    config = trl.GRPOConfig(
        folder,
        per_device_train_batch_size=ANSWERS_A_PASS,
        gradient_accumulation_steps=PROMPTS * GROUP // ANSWERS_A_PASS,
        num_generations=GROUP,
        max_completion_length=ANSWER,
        **common,
    )
    parts["train_dataset"] = datasets.Dataset.from_dict(
        {"prompt": texts(PROMPTS * steps, PROMPT, words)}
    )
    trainer = trl.GRPOTrainer(model, reward_funcs=first_token, args=config, **parts)
    return trainer, PROMPTS * GROUP * (PROMPT + ANSWER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["dpo1b", "grpo1b"])
    parser.add_argument("--steps", type=int, default=4, help="to time, after one that is not")
    parser.add_argument(
        "--tiny", action="store_true", help="a tiny model on the CPU, to try the script"
    )
    parser.add_argument(
        "--wait", action="store_true", help='print "ready", then read a line, before timing'
    )
    given = parser.parse_args()
    with torch.device("cpu" if given.tiny else "cuda"):
        model = llama(16, 16, 1, 1, 1, 64) if given.tiny else llama_1b().to(torch.bfloat16)
    model.config.use_cache = model.generation_config.use_cache = True
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        trainer, tokens = make_trainer(given.workload, model, 1 + given.steps, folder)
        trainer.add_callback(clock)
        if given.wait:
            wait_for_turn(model.device.type)
        trainer.train()
    first, *rest = (end - start for start, end in zip(clock.times, clock.times[1:], strict=False))
    result = {
        "ms_per_step": statistics.median(rest) * 1e3,
        "items_per_second": tokens / statistics.median(rest),
        "peak_bytes": 0 if given.tiny else torch.cuda.max_memory_allocated(),
        "first_step_seconds": first,
        "device": "cpu" if given.tiny else torch.cuda.get_device_name(),
        "version": trl.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
