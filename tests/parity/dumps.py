"""Reading what parity_dump writes, and comparing it with PyTorch's results."""

import functools
import io
import json
import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from command import INGOT

PROGRAM = Path(os.environ.get("INGOT_BUILD", INGOT.parent)) / "tests" / "parity_dump"
TOLERANCE = 1e-4


def read_record(line: bytes, stream: io.BytesIO) -> SimpleNamespace:
    """`tensors` has a list for each name, and `tensor` the last of each. All are in doubles."""
    record = SimpleNamespace(**json.loads(line))
    listed, record.tensors = record.tensors, {}
    sizes = [math.prod(shape) for _, shape in listed]
    data = bytearray(stream.read(4 * sum(sizes)))
    elements = torch.frombuffer(data, dtype=torch.float32) if data else torch.empty(0)
    for (name, shape), part in zip(listed, elements.double().split(sizes), strict=True):
        record.tensors.setdefault(name, []).append(part.reshape(shape))
    record.tensor = {name: tensors[-1] for name, tensors in record.tensors.items()}
    record.op = record.name.split()[0]
    return record


def dump(device: str, topic: str, shard: str) -> bytes:
    environment = os.environ | {"INGOT_TEST_SHARD": shard}
    done = subprocess.run([PROGRAM, device, topic], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


@functools.cache
def records(device: str, topic: str) -> list[SimpleNamespace]:
    """A driver takes minutes over the ops' shaders, so spare cores share them out."""
    parts = min(max((os.cpu_count() or 1) // 2, 1), 8) if topic == "ops" else 1
    with ThreadPoolExecutor(parts) as pool:
        shards = [f"{part + 1}/{parts}" for part in range(parts)]
        stream = io.BytesIO(b"".join(pool.map(functools.partial(dump, device, topic), shards)))
    return [read_record(line, stream) for line in iter(stream.readline, b"")]


def assert_close(what: str, got: Any, want: Any, each: bool = False) -> None:
    """Within TOLERANCE of the largest element, or with `each` of the element's own size or 1."""
    assert got.shape == want.shape, what
    if want.numel() == 0:
        return
    want = want.detach().double()
    largest = float(want.abs().max())
    # What is zero only by cancellation has no size of its own.
    size = want.abs().clamp(min=1) if each else largest if largest > 1e-7 else 1
    error = float(((got - want).abs() / size).max())
    assert error <= TOLERANCE, f"{what} is off by {error:.3g}"


def assert_same_distribution(what: str, got: Any, want: Any) -> None:
    """The Kolmogorov-Smirnov test, and that of the variances. Chance fails either once in 10^6."""
    got, want = got.flatten().sort().values, want.detach().double().flatten().sort().values
    error = math.sqrt(1 / len(got) + 1 / len(want))
    points = torch.cat([got, want])
    shares = [torch.searchsorted(x, points, right=True) / len(x) for x in (got, want)]
    assert float((shares[0] - shares[1]).abs().max()) <= 2.7 * error, what
    ours, theirs = ((x - want.mean()) ** 2 for x in (got, want))
    assert abs(float(ours.mean() - theirs.mean())) <= 5 * error * float(theirs.std()), what
