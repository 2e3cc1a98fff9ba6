"""NF4 from its definition."""

from typing import Any

import torch


def normal_levels() -> Any:
    """QLoRA's: evenly spaced quantiles, 7 below zero and 8 above, scaled to 1."""
    above, below = (torch.special.ndtri(torch.linspace(0.5, 0.9677083, n)) for n in (9, 8))
    return torch.cat([-below[1:].flip(0), above]) / above[-1]


def nearest_codes(x: Any, size: int, levels: Any) -> tuple[Any, Any]:
    """Gives the index of each number's nearest level, a row for each block, and their scales."""
    blocks = torch.nn.functional.pad(x, (0, -len(x) % size)).view(-1, size)
    scales = blocks.abs().amax(1, keepdim=True)
    return ((blocks / scales)[..., None] - levels).abs().argmin(-1), scales
