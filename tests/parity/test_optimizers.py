"""The steps of tests/parity/dump/optimizers.c again, by torch.optim in doubles."""

import torch
from dumps import assert_close, records

ADAMW, ADAM, SGD, MUON = 0, 1, 2, 4
NAMES = ["a.weight", "a.bias", "b.weight", "tall", "table", "twin", "kernel"]
MATRICES = {"a.weight", "b.weight", "tall", "twin"}
MOMENTS = {"exp_avg": "moment1", "momentum_buffer": "moment1", "exp_avg_sq": "moment2"}


def make_optimizers(run, weights):
    groups, matrices = [], []
    for name, weight in weights.items():
        decay = run.decay if weight.dim() > 1 or run.decay_vectors else 0
        factor, decay = (0.5, 0.3) if run.grouped and name == "b.weight" else (1, decay)
        kind = matrices if run.method == MUON and name in MATRICES else groups
        kind.append({"params": [weight], "weight_decay": decay, "factor": factor})
    if run.method == SGD:
        return [torch.optim.SGD(groups, momentum=run.betas[0])]
    kind = torch.optim.Adam if run.method == ADAM else torch.optim.AdamW
    adam = kind(groups, betas=tuple(run.betas), eps=run.eps)
    if not matrices:
        return [adam]
    scaling = ["match_rms_adamw", "original"][run.scaling]
    return [adam, torch.optim.Muon(matrices, momentum=run.momentum, adjust_lr_fn=scaling)]


def train(run):
    names = NAMES if run.method == MUON else NAMES[:3]
    weights = {name: run.tensor[f"first {name}"].clone().requires_grad_() for name in names}
    optimizers = make_optimizers(run, weights)
    for number, step in enumerate(run.steps):
        for weight in weights.values():
            weight.grad = None
        for name in names[:2] if step["partial"] else names:
            (weights[name].sin() * run.tensors[name][number]).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), run.clip or 1e30)
        for optimizer in optimizers if norm.isfinite() else []:
            for group in optimizer.param_groups:
                group["lr"] = step["rate"] * group["factor"]
            optimizer.step()
    return weights, {weight: own for each in optimizers for weight, own in each.state.items()}


def train_unrounded(run, monkeypatch):
    """Muon's iterations, too, are then in doubles."""
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
        return train(run)


def test_steps_and_moments_match(device, monkeypatch):
    runs = [run for run in records(device, "optimizers") if not run.bf16]
    assert {run.method for run in runs} == {ADAMW, ADAM, SGD, MUON}
    for run in runs:
        weights, state = train_unrounded(run, monkeypatch)
        for name, weight in weights.items():
            first, last = run.tensor[f"first {name}"], run.tensor[f"last {name}"]
            assert_close(f"{run.name}: the change of {name}", last - first, weight - first)
            for theirs in MOMENTS.keys() & state.get(weight, {}).keys():
                what = f"{MOMENTS[theirs]} {name}"
                assert_close(f"{run.name}: {what}", run.tensor[what], state[weight][theirs])


def test_muon_in_bf16_rounds_no_worse_than_pytorchs(device, monkeypatch):
    (run,) = [run for run in records(device, "optimizers") if run.bf16]
    exact, theirs = train_unrounded(run, monkeypatch)[0], train(run)[0]
    for name in MATRICES:
        error = (run.tensor[f"last {name}"] - exact[name]).norm()
        assert 0 < error < 1.5 * (theirs[name] - exact[name]).norm(), name
