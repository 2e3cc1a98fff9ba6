"""What Ingot has to agree with: a plain PyTorch training loop over padded batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

Example = dict[str, list[int]]
IGNORED = -100


@dataclass(frozen=True)
class Recipe:
    """Each field is a flag of `ingot train`. The schedule is a cosine, and the order the file's."""

    steps: int
    batch_size: int
    lr: float
    warmup: int
    weight_decay: float
    clip: float

    def rate(self, step: int) -> float:
        if step <= self.warmup:
            return self.lr * step / self.warmup
        done = (step - 1 - self.warmup) / (self.steps - self.warmup)
        return self.lr * (1 + math.cos(math.pi * done)) / 2


def mean_loss(model: Any, examples: Sequence[Example], autocast: Any = None) -> Any:
    """The mean over all target tokens. Padding follows each example, where nothing sees it."""
    length = max(len(example["input_ids"]) for example in examples)

    def padded(key: str, filler: int) -> Any:
        rows = [example[key] + [filler] * (length - len(example[key])) for example in examples]
        return torch.tensor(rows, device=model.device)

    ids, labels = padded("input_ids", 0), padded("labels", IGNORED)
    with torch.autocast(model.device.type, autocast, enabled=autocast is not None):
        logits = model(input_ids=ids, use_cache=False).logits[:, :-1]
    if autocast is not None:
        logits = logits.float()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


@torch.no_grad()  # type: ignore[untyped-decorator]
def evaluate(model: Any, examples: Sequence[Example]) -> float:
    return float(mean_loss(model.eval(), examples))


def train(
    model: Any,
    examples: Sequence[Any],
    recipe: Recipe,
    autocast: Any = None,
    loss_of: Any = mean_loss,
    dropout: bool = False,
) -> tuple[list[float], list[float]]:
    """Gives each step's loss, and its gradient norm before clipping."""
    model.train(dropout)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    spared = {id(w) for n, w in model.named_parameters() if w.dim() == 1 or n.endswith("bias")}
    optimizer = torch.optim.AdamW(
        [
            {
                "params": [w for w in trained if id(w) not in spared],
                "weight_decay": recipe.weight_decay,
            },
            {"params": [w for w in trained if id(w) in spared], "weight_decay": 0.0},
        ]
    )
    batches = [
        examples[i : i + recipe.batch_size] for i in range(0, len(examples), recipe.batch_size)
    ]
    losses, norms = [], []
    for step in range(1, recipe.steps + 1):
        loss = loss_of(model, batches[(step - 1) % len(batches)], autocast)
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(trained, recipe.clip)))
        losses.append(float(loss.detach()))
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate(step)
        optimizer.step()
        optimizer.zero_grad()
    return losses, norms
