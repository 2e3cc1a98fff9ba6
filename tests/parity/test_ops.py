"""Every op and layer of the op table in f32, against PyTorch in doubles, at every element."""

from types import SimpleNamespace

import pytest
import torch
from dumps import assert_close, assert_same_distribution, records
from torch_layers import LAYERS, within
from torch_ops import OPS


def rows_of(op, device, topic="ops"):
    rows = [row for row in records(device, topic) if row.op == op]
    assert rows, f"the op table has no row of {op} in f32"
    return rows


def options_of(row):
    return SimpleNamespace(**{k: float(v) if type(v) is str else v for k, v in row.options.items()})


def operands_of(row):
    """By their place in the row."""
    operands = {}
    for operand in row.operands:
        index = operand["index"]
        x = row.tensor[f"operand {index}"].clone()
        trained = f"gradient {index}" in row.tensor and f"state {index}" not in row.tensor
        operands[index] = x.requires_grad_(trained) if operand["real"] else x.long()
    return operands


def arguments_of(row, operands):
    """Without their margins, and None for those that are absent."""
    arguments = [None] * (max(operands) + 1)
    for operand in row.operands:
        x, margin = operands[operand["index"]], operand["margin"]
        arguments[operand["index"]] = x[..., margin : x.shape[-1] - margin] if margin else x
    return arguments


def check(row, operands, compute):
    states = [index for index in operands if f"state {index}" in row.tensor]
    for _ in range(row.passes if states else 1):
        result = compute()
    assert_close(f"{row.name}: the result", row.tensor["result"], result, row.extreme)
    for index in states:
        assert_close(f"{row.name}: state {index}", row.tensor[f"state {index}"], operands[index])

    trained = {index: x for index, x in operands.items() if x.requires_grad}
    if trained and result.requires_grad:
        result.backward(row.tensor["upstream"].to(result.dtype))
    for index, x in trained.items():
        want = torch.zeros_like(x) if x.grad is None else x.grad
        got = row.tensor[f"gradient {index}"]
        assert_close(f"{row.name}: gradient {index}", got, want, row.extreme)


def test_every_op_has_its_line_of_pytorch():
    ops = {row.op for row in records("cpu", "ops") if not row.pattern}
    assert not ops - OPS.keys() - LAYERS.keys(), "add these to tests/parity/torch_ops.py"


@pytest.mark.parametrize("op", OPS)
def test_op_matches(op, device):
    for row in rows_of(op, device):
        operands = operands_of(row)
        line = (options_of(row), *arguments_of(row, operands))
        check(row, operands, lambda line=line: OPS[op](*line))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_matches(layer, device):
    make, run = LAYERS[layer]
    for row in rows_of(layer, device):
        operands, options = operands_of(row), options_of(row)
        names = {o["index"]: o["name"].removeprefix("layer.") for o in row.operands if o["name"]}
        module = make(options, {names[i]: operands[i].shape for i in names}).double()
        module.load_state_dict({names[i]: operands[i] for i in names})
        own = module.state_dict(keep_vars=True)
        operands.update({i: own[names[i]] for i in names})

        # The first operand that is no parameter is x. The others follow all that may be one.
        arguments = arguments_of(row, operands)
        first = min(operands.keys() - names.keys())
        line = (options, module, arguments[first], *arguments[max(first + 1, row.parameters) :])
        check(row, operands, lambda line=line: run(*line))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_starts_as_pytorchs_does(layer):
    torch.manual_seed(0)
    for row in rows_of(layer, "cpu", "fresh"):
        ours = within(row.tensors, "layer")
        shapes = {name: draws[0].shape for name, draws in ours.items()}
        seeds = len(next(iter(ours.values())))
        theirs = [LAYERS[layer][0](options_of(row), shapes).state_dict() for _ in range(seeds)]
        assert ours.keys() == theirs[0].keys() - {"num_batches_tracked"}
        for name, draws in ours.items():
            want = torch.stack([state[name] for state in theirs])
            assert_same_distribution(f"{row.name}: {name}", torch.stack(draws), want)


def test_random_ops_draw_as_pytorchs_do(device):
    torch.manual_seed(0)
    (record,) = records(device, "draws")
    ours = {name: torch.cat(runs) for name, runs in record.tensors.items()}
    count = len(ours["uniform"])
    theirs = {
        "uniform": torch.rand(count),
        "normal": torch.randn(count),
        "categorical": torch.multinomial(ours["logits"].softmax(0), count, replacement=True),
        "dropout": torch.nn.functional.dropout(torch.ones(count), record.rate),
    }
    # Two values a last bit apart would be two classes to the test.
    assert_close("what dropout keeps", ours["dropout"].max(), theirs["dropout"].max())
    assert torch.equal(ours["dropout_gradient"], ours["dropout"])
    ours["dropout"], theirs["dropout"] = ours["dropout"].sign(), theirs["dropout"].sign()
    for name, want in theirs.items():
        assert_same_distribution(name, ours[name], want)

    (on_cpu,) = records("cpu", "draws")
    for name in ("uniform", "normal", "dropout"):
        assert_close(name, record.tensor[name], on_cpu.tensor[name])
    # Rounding may decide a near tie.
    assert (record.tensor["categorical"] != on_cpu.tensor["categorical"]).sum() <= 2
