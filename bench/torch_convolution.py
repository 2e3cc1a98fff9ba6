"""Times the layers of bench/convolution.c in PyTorch: torch_convolution.py cuda|cpu [MODE...]

A mode is f32, tf32 or bf16. Images and weights are channels-last, which suits cuDNN and oneDNN
best, and on a GPU each pass is replayed from a graph.
"""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

REPEATS = 10


def best_seconds(work: Callable[[], object], device: str) -> float:
    work()
    run, repeats = work, 1
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(REPEATS):
                work()
        run, repeats = graph.replay, REPEATS
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times) / repeats


def time_layer(name: str, sizes: list[int], device: str, dtype: torch.dtype) -> None:
    batch, channels, side, filters, size, stride, groups = sizes
    batch //= 8 if device == "cpu" else 1
    x, weight = (
        torch.randn(shape, device=device, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((batch, channels, side, side), (filters, channels // groups, size, size))
    )
    window = ([stride] * 2, [(size - 1) // 2] * 2, [1, 1], False, [0, 0], groups)
    y = torch.convolution(x, weight, None, *window)
    backward = torch.ops.aten.convolution_backward
    passes: list[Callable[[], object]] = [
        lambda: torch.convolution(x, weight, None, *window),
        lambda: backward(y, x, weight, None, *window, [True, False, False]),
        lambda: backward(y, x, weight, None, *window, [False, True, False]),
    ]
    flops = 2 * y.numel() * weight[0].numel()
    line = f"{name:9} {batch:3}x{channels:3}x{side:3} to {filters:3}, "
    line += f"{size}x{size}/{stride}, {groups:3} groups"
    for seconds in (best_seconds(work, device) for work in passes):
        line += f" {seconds * 1e6:9.1f} {flops / seconds / 1e12:7.3f}"
    print(line, flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    source = Path(__file__).with_name("convolution.c").read_text()
    for mode in sys.argv[2:] or ["f32"]:
        torch.backends.cudnn.allow_tf32 = mode == "tf32"
        print(f"{mode}: us and TFLOP/s forward, for the input's gradient, and for the weight's")
        for name, sizes in re.findall(r'\{"(\w+)", ([\d, ]+)\}', source):
            dtype = torch.bfloat16 if mode == "bf16" else torch.float32
            time_layer(name, [int(size) for size in sizes.split(",")], sys.argv[1], dtype)


if __name__ == "__main__":
    main()
