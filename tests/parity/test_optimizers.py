"""The steps of tests/parity/dump/optimizers.c again, by torch.optim in doubles."""

import torch
from dumps import assert_close, records

ADAMW, ADAM, SGD = range(3)
NAMES = ["a.weight", "a.bias", "b.weight"]


def make_optimizer(run, weights):
    groups = []
    for name, weight in weights.items():
        decay = run.decay if weight.dim() > 1 or run.decay_vectors else 0
        factor, decay = (0.5, 0.3) if run.grouped and name == "b.weight" else (1, decay)
        groups.append({"params": [weight], "weight_decay": decay, "factor": factor})
    if run.method == SGD:
        return torch.optim.SGD(groups, momentum=run.betas[0])
    kind = torch.optim.AdamW if run.method == ADAMW else torch.optim.Adam
    return kind(groups, betas=tuple(run.betas), eps=run.eps)


def train(run):
    weights = {name: run.tensor[f"first {name}"].clone().requires_grad_() for name in NAMES}
    optimizer = make_optimizer(run, weights)
    for number, step in enumerate(run.steps):
        optimizer.zero_grad()
        for name in NAMES[:2] if step["partial"] else NAMES:
            (weights[name].sin() * run.tensors[name][number]).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), run.clip or 1e30)
        for group in optimizer.param_groups:
            group["lr"] = step["rate"] * group["factor"]
        if norm.isfinite():
            optimizer.step()
    return weights, optimizer.state


def test_steps_and_moments_match(device):
    runs = records(device, "optimizers")
    assert {run.method for run in runs} == {ADAMW, ADAM, SGD}
    for run in runs:
        weights, state = train(run)
        for name, weight in weights.items():
            first, last = run.tensor[f"first {name}"], run.tensor[f"last {name}"]
            assert_close(f"{run.name}: the change of {name}", last - first, weight - first)
            moments = {"exp_avg": "moment1", "momentum_buffer": "moment1", "exp_avg_sq": "moment2"}
            for theirs in moments.keys() & state[weight].keys():
                what = f"{moments[theirs]} {name}"
                assert_close(f"{run.name}: {what}", run.tensor[what], state[weight][theirs])
