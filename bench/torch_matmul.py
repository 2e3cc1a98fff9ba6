"""Times PyTorch's bf16 matmuls on one CPU thread, in the shapes of bench_cpu_products.

On x86-64 these are oneDNN's. A weight's gradient is written in bf16, where Ingot adds to f32.
"""

import time

import torch

ROUNDS = 7
# Tokens, outputs, inputs, and copies of the weight.
LAYERS = [(512, 960, 576, 16), (512, 576, 576, 24), (512, 3072, 576, 6), (512, 576, 1536, 10)]
HEAD = (512, 49152, 576, 1)
DECODING = [(rows, 3072, 576, 24) for rows in (1, 4, 8, 16, 32, 64)]


def matrix(rows: int, columns: int) -> torch.Tensor:
    return torch.empty(rows, columns, dtype=torch.bfloat16).uniform_(-0.5, 0.5)


def report(label: str, calls: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]) -> None:
    """Each call is A, B and the result."""
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for a, b, c in calls:
            torch.mm(a, b, out=c)
        seconds.append(time.process_time() - start)
    (m, k), n = a.shape, b.shape[1]
    rate = 2 * m * n * k * len(calls) / min(seconds) / 1e9
    print(f"{f'{m}x{n}x{k} {label}':24} {rate:8.1f}", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}, GFLOP/s")
    for layer in [*LAYERS, *DECODING, HEAD]:
        tokens, outputs, inputs, copies = layer
        x, y = matrix(tokens, inputs), matrix(tokens, outputs)
        weights = [matrix(outputs, inputs) for _ in range(copies)]
        report("nt", [(x, w.t(), y) for w in weights])
        if layer not in DECODING:
            report("nn", [(y, w, x) for w in weights])
            report("tn", [(y.t(), x, w) for w in weights])


if __name__ == "__main__":
    main()
