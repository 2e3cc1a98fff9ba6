"""Each layer of tests/ops/layers.c as a module of torch.nn, whose parameters have the same names.

A layer's first function makes the module from the row's options and its parameters' shapes. The
second runs it on the row's other operands.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch_ops import ACTIVATIONS, CELLS, attention, convolution_options, rope, run_cell

Shapes = dict[str, Any]
LAYER_NORM, RMS_NORM, GROUP_NORM = 0, 1, 2


def within(shapes: Shapes, part: str) -> Shapes:
    prefix = part + "."
    return {name.removeprefix(prefix): s for name, s in shapes.items() if name.startswith(prefix)}


def linear(o: Any, shapes: Shapes) -> Any:
    return nn.Linear(*reversed(shapes["weight"]), bias="bias" in shapes)


def parts(o: Any, shapes: Shapes) -> Any:
    """A module of modules. Each is a norm if its name says so, and else linear or made of more."""
    modules = {}
    for name in dict.fromkeys(name.split(".")[0] for name in shapes):
        own = within(shapes, name)
        modules[name] = (norm if "norm" in name else linear if "weight" in own else parts)(o, own)
    return nn.ModuleDict(modules)


def conv(o: Any, shapes: Shapes) -> Any:
    outer, inner, *window = shapes["weight"]
    options = convolution_options(o, len(window), o.transposed)
    channels = (outer, inner * options["groups"])
    kind = getattr(nn, f"Conv{'Transpose' * o.transposed}{len(window)}d")
    return kind(*channels[:: 1 if o.transposed else -1], window, bias="bias" in shapes, **options)


def norm(o: Any, shapes: Shapes) -> Any:
    (size,), eps = shapes["weight"], o.eps or 1e-5
    if o.norm == LAYER_NORM:
        return nn.LayerNorm(size, eps)
    if o.norm == RMS_NORM:
        return nn.RMSNorm(size, eps)
    if o.norm == GROUP_NORM:
        return nn.GroupNorm(o.groups, size, eps)
    return (nn.BatchNorm2d if o.training else nn.BatchNorm1d)(size, eps).train(o.training)


def recurrent(o: Any, shapes: Shapes) -> Any:
    inputs, hidden = shapes["weight_ih_l0"][1], shapes["weight_hh_l0"][1]
    return CELLS[o.cell](inputs, hidden, bias="bias_ih_l0" in shapes, batch_first=True)


def run_recurrent(o: Any, layer: Any, x: Any, *state: Any) -> Any:
    zeros = x.new_zeros(len(x), layer.hidden_size)
    steps, hidden, cell = run_cell(lambda first: layer(x, first), o.cell, zeros, *state)
    return steps + (hidden if cell is None else cell)[:, None]


def run_activated(o: Any, layer: Any, x: Any) -> Any:
    return ACTIVATIONS[o.activation](layer(x))


def run_stack(o: Any, layers: Any, x: Any) -> Any:
    *hidden, last = layers.values()
    for layer in hidden:
        x = run_activated(o, layer, x)
    return last(x)


def run_mlp(o: Any, mlp: Any, x: Any) -> Any:
    if "gate_proj" in mlp:
        return mlp.down_proj(run_activated(o, mlp.gate_proj, x) * mlp.up_proj(x))
    return mlp.down_proj(run_activated(o, mlp.up_proj, x))


def run_heads(
    o: Any, heads: Any, x: Any, positions: Any = None, context: Any = None, lengths: Any = None
) -> Any:
    context = x if context is None else context
    q, k = heads.q_proj(x), heads.k_proj(context)
    if positions is not None:
        q, k = (rope(o, y, positions, q.shape[-1] // o.heads) for y in (q, k))
    return heads.o_proj(attention(o, q, k, heads.v_proj(context), lengths))


def run_transformer(o: Any, block: Any, x: Any, positions: Any = None) -> Any:
    x = x + run_heads(o, block.self_attn, block.input_layernorm(x), positions)
    return x + run_mlp(o, block.mlp, block.post_attention_layernorm(x))


def run_branches(o: Any, net: Any, x: Any) -> Any:
    both = [net.left(x).tanh(), x + net.right(x).tanh()]
    joined = [torch.cat(both, -1), torch.stack(both).sum(0), torch.stack(both).mean(0)][o.join]
    return x + net.out(joined)


LAYERS: dict[str, tuple[Callable[[Any, Shapes], Any], Callable[..., Any]]] = {
    "dense_layer": (linear, run_activated),
    "dense_stack": (parts, run_stack),
    "embedding_layer": (lambda o, s: nn.Embedding(*s["weight"]), lambda o, table, ids: table(ids)),
    "conv_layer": (conv, run_activated),
    "norm_layer": (norm, lambda o, layer, x: layer(x)),
    "recurrent_layer": (recurrent, run_recurrent),
    "mlp_layer": (parts, run_mlp),
    "multi_head_layer": (parts, run_heads),
    "transformer_layer": (parts, run_transformer),
    "branches": (parts, run_branches),
}
