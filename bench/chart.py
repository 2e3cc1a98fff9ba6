"""Draws the README's chart from the first table of performance.md, as compare.py prints it.

chart.py < docs/guide/performance.md > docs/guide/speed.svg
"""

import sys
from collections.abc import Iterable

# The label and the colour of each of Ingot's bars, by its device and its precision.
OURS = {
    "cuda fp8": ("Ingot, CUDA, FP8", "#b35f12"),
    "cuda bf16": ("Ingot, CUDA, bf16", "#d9822b"),
    "vulkan bf16": ("Ingot, Vulkan, bf16", "#eab676"),
}
# The peers' labels, by mode. Only the fastest is drawn, and eager PyTorch is never that.
PEERS = {
    "compiled": "Compiled PyTorch, bf16",
    "float8": "PyTorch and torchao, FP8",
    "unsloth": "unsloth, bf16",
}
WIDTH, LEFT, LONGEST, ROW, GAP = 720, 260, 380, 20, 14


def read_times(lines: Iterable[str]) -> dict[str, dict[str, float]]:
    """Milliseconds by workload, and then by the keys of OURS and PEERS."""
    times: dict[str, dict[str, float]] = {}
    for line in lines:
        cells = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        if times and not cells:
            break
        if len(cells) > 4 and cells[2] in PEERS:
            workload, device, mode, ours, theirs = cells[:5]
            key = f"{device} {'fp8' if mode == 'float8' else 'bf16'}"
            times.setdefault(workload, {}).update({key: float(ours), mode: float(theirs)})
    return times


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def draw(times: dict[str, dict[str, float]]) -> str:
    bold = 'font-weight="bold"'
    parts = [
        text(
            16, 26, "One training step on an H100, beside the fastest peer; shorter is better", bold
        )
    ]
    y = 44
    for workload, measured in times.items():
        parts.append(text(16, y + 13, workload, bold))
        best = min(PEERS.keys() & measured.keys(), key=measured.__getitem__)
        bars = {key: bar for key, bar in OURS.items() if key in measured}
        bars[best] = PEERS[best], "#5c6b7a"
        for key, (label, colour) in bars.items():
            length = LONGEST * measured[key] / max(measured[other] for other in bars)
            parts += [
                text(LEFT - 8, y + 13, label, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="16" fill="{colour}"/>',
                text(LEFT + length + 6, y + 13, f"{measured[key]:.1f} ms"),
            ]
            y += ROW
        y += GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13" fill="#1f2933">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    found = read_times(sys.stdin)
    if not found:
        sys.exit("standard input holds no table from compare.py")
    print(draw(found))
