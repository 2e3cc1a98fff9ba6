"""`bench` on small networks and on single ops. No test here judges a speed."""

import re
from itertools import pairwise

import pytest
from harness import refusal, result, run

SEQUENCES = "--batch-size 2 --max-length 3"
OPS = "bench ops --device cpu --batch-size 64 --max-length 64"


def dense(*sizes):
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


def recurrent(gates):
    """No product reads the first hidden state, which is zeros."""
    return 6 * 3 * (dense(128, gates * 512) + dense(512, 256)) + 4 * 3 * dense(512, gates * 512)


@pytest.mark.parametrize(
    ("line", "items", "multiplications"),
    [
        ("mlp --batch-size 2", 2, 2 * (3 * dense(784, 256, 256, 10) - dense(784, 256))),
        (f"lstm {SEQUENCES}", 6, recurrent(4)),
        (f"gru {SEQUENCES}", 6, recurrent(3)),
        (f"rnn {SEQUENCES}", 6, recurrent(1)),
    ],
)
def test_a_network_does_the_work_of_its_layers(line, items, multiplications):
    found = result(f"bench {line} --device cpu --steps 7 --profile")
    assert (found["steps"], found["precision"]) == (7, "f32")
    assert found["items_per_second"] == pytest.approx(items * 1000 / found["ms_per_step"])
    flops = sum(k["tflop_per_second"] * k["ms"] * 1e9 for k in found["profile"]["kernels"])
    assert flops == pytest.approx(2 * multiplications)


def test_the_cnn_prints_its_step():
    shown = run("bench cnn --device cpu --batch-size 1 --steps 1").stdout
    assert re.match(r"cnn: [\d.]+ ms a step, [\d,]+ examples/s", shown)


def test_ops_are_credited_with_their_least_bytes():
    found = result(f"{OPS} --precision bf16")
    rows = {(row["op"], row["pass"]): row for row in found["ops"]}
    tensor = 64 * 64 * 2
    assert rows["add", "forward"]["bytes"] == 3 * tensor
    assert rows["mul", "backward"]["bytes"] == 5 * tensor
    assert rows["softmax", "forward"]["bytes"] == 3 * tensor  # its result is f32
    assert [launch["kernel"] for launch in rows["gelu", "backward"]["launches"]] == [
        "activation_backward"
    ]
    for row in rows.values():
        assert row["launches"]
        assert row["gb_per_second"] == pytest.approx(row["bytes"] / row["ms"] / 1e6)
        assert row["of_copy"] == pytest.approx(row["gb_per_second"] / found["copy_gb_per_second"])


def test_ops_print_a_table():
    assert re.search(r"\nadamw +update +[\d.]+ +[\d.]+ +\d+% +gradient_squares", run(OPS).stdout)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mlp --memory 1G", "--memory does nothing"),
        ("mlp --max-length 8", "--max-length does nothing"),
        ("ops --profile", "--profile does nothing"),
        ("ops --batch-size 100", "multiples of 64"),
        ("lsmt", "did you mean lstm"),
    ],
)
def test_a_flag_or_a_name_that_does_not_fit_is_refused(line, words):
    assert words in refusal(f"bench {line}", status=2)
