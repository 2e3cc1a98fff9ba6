"""Each op of tests/ops in PyTorch. A line takes the row's options `o`, and then its operands."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as f

# In the order of the C enums.
ACTIVATIONS = [
    torch.nn.Identity(),
    torch.nn.ReLU(),
    torch.nn.GELU(),
    torch.nn.GELU("tanh"),
    torch.nn.SiLU(),
    torch.nn.Sigmoid(),
    torch.nn.Tanh(),
    torch.nn.Softplus(),
    torch.nn.LeakyReLU(),
    torch.nn.ELU(),
]
CELLS = [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN]
COMPARISONS = [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int32]
PACKED, CACHED, KEY_LENGTHS, TREES = 1, 2, 3, 4


def over_axes(function: Any) -> Callable[..., Any]:
    return lambda o, x: function(x, o.axes or tuple(range(x.dim())), o.keep)


def argmax(o: Any, x: Any) -> Any:
    """torch.argmax takes one axis, so several are flattened into one."""
    axes = sorted(axis % x.dim() for axis in o.axes or range(x.dim()))
    indices = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)).argmax(-1)
    return indices.reshape(over_axes(torch.sum)(o, x).shape)


def matmul(o: Any, a: Any, b: Any, bias: Any = 0) -> Any:
    return (a.mT if o.transpose_a else a) @ (b.mT if o.transpose_b else b) + bias


def pad(o: Any, x: Any) -> Any:
    return f.pad(x.movedim(o.axis, -1), (o.start, o.size), value=o.factor).movedim(-1, o.axis)


def assign_rows(o: Any, state: Any, rows: Any, values: Any) -> Any:
    inside = (rows >= 0) & (rows < len(state))
    return state.index_copy_(0, rows[inside], values[inside])


def sliding(o: Any, axes: int, stride: Any = (1, 1)) -> dict[str, Any]:
    return {
        "stride": [given or usual for given, usual in zip(o.stride, stride, strict=False)][:axes],
        "padding": o.padding[:axes],
        "dilation": [given or 1 for given in o.dilation[:axes]],
    }


def convolution_options(o: Any, axes: int, transposed: bool) -> dict[str, Any]:
    more = {"output_padding": o.output_padding[:axes]} if transposed else {}
    return {**sliding(o, axes), "groups": o.window_groups or 1, **more}


def convolve(o: Any, x: Any, weight: Any, bias: Any = None, *, transposed: bool = False) -> Any:
    if x.dim() == 2:
        return convolve(o, x[None, None], weight[None, None])[0, 0]
    axes = x.dim() - 2
    if not weight.numel():  # PyTorch needs channels, so each side gets one of zeros
        x = f.pad(x, (0, 0) * axes + (0, 1))
        weight = f.pad(weight, (0, 0) * axes + (0, 1, 0, 1))
        bias = None if bias is None else f.pad(bias, (0, 1))
        return convolve(o, x, weight, bias, transposed=transposed)[:, :-1]
    function = getattr(f, f"conv{'_transpose' * transposed}{axes}d")
    return function(x, weight, bias, **convolution_options(o, axes, transposed))


def pool(kind: str, o: Any, x: Any) -> Any:
    options = sliding(o, len(o.shape), o.shape)
    if kind == "avg":
        assert set(options.pop("dilation")) == {1}, "PyTorch has no dilated average"
    return getattr(f, f"{kind}_pool{len(o.shape)}d")(x, o.shape, **options)


def norm(o: Any, x: Any, gain: Any = None, bias: Any = None) -> Any:
    if o.rms:
        return f.rms_norm(x, x.shape[-1:], gain, o.eps or 1e-5)
    return f.layer_norm(x, x.shape[-1:], gain, bias, o.eps or 1e-5)


def group_norm(o: Any, x: Any, gain: Any = None, bias: Any = None) -> Any:
    """PyTorch's backward pass needs both a gain and a bias, and gives NaN for an empty x."""
    gain = x.new_ones(x.shape[1]) if gain is None else gain
    bias = x.new_zeros(x.shape[1]) if bias is None else bias
    return f.group_norm(x, o.groups, gain, bias, o.eps) if x.numel() else x


def batch_norm(o: Any, x: Any, gain: Any = None, bias: Any = None, *running: Any) -> Any:
    mean, variance = running or (None, None)
    training = o.training or not running
    return f.batch_norm(x, mean, variance, gain, bias, training, o.factor or 0.1, o.eps)


def run_cell(call: Callable[..., Any], cell: int, zeros: Any, *state: Any) -> tuple[Any, Any, Any]:
    """Gives every step's output, the last hidden state, and an LSTM's last cell or else None."""
    first = [(zeros if x is None else x)[None] for x in (*state, None, None)[:2]]
    steps, last = call(tuple(first) if cell == 0 else first[0])
    return (steps, last[0][0], last[1][0]) if cell == 0 else (steps, last[0], None)


def recur(o: Any, projected: Any, weight: Any, bias: Any = None, *state: Any) -> Any:
    """torch.nn's layer, with the identity for the weight of its inputs."""
    rows, hidden = weight.shape
    given = {
        "weight_ih_l0": torch.eye(rows).double(),
        "bias_ih_l0": weight.new_zeros(rows),
        "weight_hh_l0": weight,
        "bias_hh_l0": weight.new_zeros(rows) if bias is None else bias,
    }
    layer = CELLS[o.cell](rows, hidden)

    def call(first: Any) -> Any:
        if not len(projected):  # which PyTorch refuses
            return projected[..., :hidden], first
        return torch.func.functional_call(layer, given, (projected, first))

    return run_cell(call, o.cell, weight.new_zeros(projected.shape[1], hidden), *state)


def per_sequence(compute: Callable[..., Any], positions: Any, *operands: Any) -> Any:
    """Computes each of the packed sequences apart."""
    starts = [] if positions is None else (positions == 0).nonzero().flatten().tolist()[1:]
    return torch.cat(list(map(compute, *(x.tensor_split(starts) for x in operands))))


def causal_conv(_: Any, x: Any, weight: Any, bias: Any = None, positions: Any = None) -> Any:
    def compute(part: Any) -> Any:
        padded = f.pad(part.T, (weight.shape[1], 0))
        return f.conv1d(padded, weight[:, None], bias, groups=len(weight)).T[1:]

    return per_sequence(compute, positions, x)


def gated_delta_rule(o: Any, *operands: Any) -> Any:
    heads = operands[4].shape[1]
    key_heads = o.heads or heads

    def compute(q: Any, k: Any, v: Any, log_decay: Any, beta: Any) -> Any:
        q, k = (
            x.unflatten(1, (key_heads, 1, -1)).repeat_interleave(heads // key_heads, 1)
            for x in (q, k)
        )
        if o.eps:
            q, k = (x * (x.square().sum(-1, keepdim=True) + o.eps).rsqrt() for x in (q, k))
        state = q.new_zeros(heads, q.shape[-1], v.shape[1] // heads)
        results = [v[:0]]
        for t in range(len(q)):
            state = state * log_decay[t, :, None, None].exp()
            error = v[t].reshape(heads, 1, -1) - k[t] @ state
            state = state + k[t].mT @ (beta[t, :, None, None] * error)
            results.append((q[t] @ state).reshape(1, -1))
        return torch.cat(results) * (o.scale or q.shape[-1] ** -0.5)

    return per_sequence(compute, (*operands, None)[5], *operands[:5])


def recur_and_state(o: Any, *operands: Any) -> Any:
    steps, hidden, cell = recur(o, *operands)
    return steps + (hidden if cell is None else cell - hidden)


def rope(o: Any, x: Any, positions: Any, head_size: int = 0) -> Any:
    """As complex numbers, which is how Llama defines it."""
    size = head_size or o.head_size
    whole = x.unflatten(-1, (x.shape[-1] // size, size))
    pairs = (o.rotated_size or size) // 2
    pair = torch.arange(pairs).double()
    frequencies = 1 / (2 + 3 * pair) if o.own_frequencies else (o.base or 1e4) ** (-pair / pairs)
    heads = whole[..., : 2 * pairs].unflatten(-1, (pairs, 2) if o.neighbours else (2, pairs))
    side = -1 if o.neighbours else -2
    turned = (
        torch.complex(*heads.unbind(side)) * (1j * positions[..., None, None] * frequencies).exp()
    )
    turned = (o.factor or 1) * torch.stack([turned.real, turned.imag], side).flatten(-2)
    return torch.cat([turned, whole[..., 2 * pairs :]], -1).flatten(-2)


def attention(o: Any, q: Any, k: Any, v: Any, *more: Any) -> Any:
    given: Any = more[0] if o.mask else None
    size = q.shape[-1] // o.heads
    query, key = torch.arange(q.shape[-2])[:, None], torch.arange(k.shape[-2])
    newest = given[:, None] if o.mask == CACHED else query
    seen = (key <= newest) | (not o.causal)
    if o.mask == TREES:
        ended = (query > key) & (given[:, None] <= given)
        seen = seen & (ended.cumsum(0) == 0)
        key, newest = given, given[:, None]
    if o.window:
        seen = seen & ((newest - key).abs() < o.window)
    if o.mask == PACKED:
        seen = seen & (key - given == query - given[:, None])
    if o.mask == KEY_LENGTHS:
        seen = seen & (key < given[:, None, None, None])
    if o.sinks:  # a last key and value of zeros, whose score the mask gives
        k, v = (f.pad(x, (0, 0, 0, 1)) for x in (k, v))
        last = f.one_hot(torch.tensor(len(key)), len(key) + 1) * more[-1][:, None, None]
        seen = f.pad(seen.to(q.dtype).log(), (0, 1)) + last
    heads = (x.unflatten(-1, (x.shape[-1] // size, size)).transpose(-2, -3) for x in (q, k, v))
    mixed = f.scaled_dot_product_attention(*heads, seen, scale=o.scale or None, enable_gqa=True)
    return mixed.transpose(-2, -3).flatten(-2)


def shifted_attention(o: Any, *qkv: Any) -> Any:
    padded = (f.pad(x, (0, 1), value=last) for x, last in zip(qkv, (o.factor, 16, 0), strict=True))
    return attention(o, *padded)[..., :-1]


def loss(function: Any, o: Any, x: Any, target: Any, **options: Any) -> Any:
    """The mean of nothing is 0 here, and NaN in PyTorch."""
    nothing = bool((target == -100).all())
    return function(x, target, reduction="sum" if o.reduction or nothing else "mean", **options)


def cross_entropy(o: Any, logits: Any, labels: Any) -> Any:
    rows = logits.reshape(math.prod(labels.shape), logits.shape[-1])
    return loss(f.cross_entropy, o, rows, labels.flatten())


def log_probabilities(o: Any, logits: Any, labels: Any) -> Any:
    rows = logits.reshape(math.prod(labels.shape), logits.shape[-1])
    return -f.cross_entropy(rows, labels.flatten(), reduction="none").reshape(labels.shape)


def experts(
    o: Any, x: Any, choices: Any, matrices: Any = None, weights: Any = None, bias: Any = None
) -> Any:
    rows = x[:, None].expand(-1, choices.shape[1], -1)
    if matrices is not None:
        rows = (rows[:, :, None] @ (matrices.mT if o.transpose_b else matrices)[choices])[:, :, 0]
    if bias is not None:
        rows = rows + bias[choices]
    return (rows if weights is None else rows * weights[..., None]).sum(1)


def clamped_swiglu(o: Any, x: Any) -> Any:
    gate, up = x[..., ::2].clamp(max=o.high), x[..., 1::2].clamp(-o.high, o.high)
    return gate * torch.sigmoid(o.factor * gate) * (up + 1)


OPS: dict[str, Callable[..., Any]] = {
    "add": lambda o, a, b: a + b,
    "sub": lambda o, a, b: a - b,
    "mul": lambda o, a, b: a * b,
    "div": lambda o, a, b: a / b,
    "square": lambda o, a: a * a,
    "plus_number": lambda o, a: a + o.factor,
    "minimum": lambda o, a, b: torch.minimum(a, b),
    "maximum": lambda o, a, b: torch.maximum(a, b),
    "compare": lambda o, a, b: COMPARISONS[o.comparison](a, b),
    "where": lambda o, a, b, condition: torch.where(condition != 0, a, b),
    "scale": lambda o, a: a * o.factor,
    "cast": lambda o, a: a.to(DTYPES[o.dtype]),
    "round": lambda o, a: a.float().to(DTYPES[o.dtype]),
    "neg": lambda o, a: -a,
    "abs": lambda o, a: a.abs(),
    "exp": lambda o, a: a.exp(),
    "log": lambda o, a: a.log(),
    "sqrt": lambda o, a: a.sqrt(),
    "pow": lambda o, a: a**o.factor,
    "sin": lambda o, a: a.sin(),
    "cos": lambda o, a: a.cos(),
    "clip": lambda o, a: a.clamp(o.low, o.high),
    "activate": lambda o, a: ACTIVATIONS[o.activation](a),
    "leaky_relu": lambda o, a: f.leaky_relu(a, o.factor),
    "elu": lambda o, a: f.elu(a, o.factor),
    "clamped_swiglu": clamped_swiglu,
    "swiglu": lambda o, gate, up: f.silu(gate) * up,
    "assign": lambda o, state, x: state.copy_(x),
    "assign_add": lambda o, state, x: state.add_(x),
    "assign_rows": assign_rows,
    # Reductions.
    "sum": over_axes(torch.sum),
    "mean": over_axes(torch.mean),
    "max": over_axes(torch.amax),
    "min": over_axes(torch.amin),
    "argmax": argmax,
    "dot": lambda o, a, b: torch.dot(a.flatten(), b.flatten()),
    "softmax": lambda o, x: (x / o.factor).softmax(o.axis),
    "long_softmax": lambda o, x: 1e6 * (x / o.factor).softmax(o.axis),
    "log_softmax": lambda o, x: (x / o.factor).log_softmax(o.axis),
    # Shapes.
    "reshape": lambda o, x: x.reshape(o.shape),
    "slice": lambda o, x: x.narrow(o.axis, o.start, o.size),
    "overlap": lambda o, x: x.narrow(o.axis, 0, o.size) * x.narrow(o.axis, o.start, o.size),
    "split": lambda o, x: torch.cat(
        x.tensor_split([o.start, o.start + o.size], o.axis)[::-1], o.axis
    ),
    "concat": lambda o, *parts: torch.cat(parts, o.axis),
    "repeat": lambda o, x: torch.cat([x / 2, x / 2, x, x / 2], o.axis),
    "pad": pad,
    "transpose": lambda o, x: x.transpose(*o.axes),
    "permute": lambda o, x: x.permute(o.axes),
    "gather": lambda o, x, indices: x.gather(o.axis, indices),
    "gather_rows": lambda o, table, ids: f.embedding(ids, table),
    # Products and windows.
    "matmul": matmul,
    "gram": lambda o, x: matmul(o, x, x),
    "linear": lambda o, *operands: f.linear(*operands),
    "convolve": convolve,
    "convolve_transposed": lambda o, *operands: convolve(o, *operands, transposed=True),
    "max_pool": lambda o, x: pool("max", o, x),
    "average_pool": lambda o, x: pool("avg", o, x),
    "upsample": lambda o, x: f.interpolate(x, scale_factor=o.shape, mode="nearest"),
    # Experts. torch.topk leaves the order of equal elements open.
    "top_k": lambda o, x: x.topk(o.size).values,
    "top_indices": lambda o, x: x.argsort(descending=True, stable=True)[..., : o.size],
    "route": lambda o, choices: choices.flatten().bincount(minlength=o.groups)[:, None],
    "experts": experts,
    # Norms, cells and attention.
    "norm": norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "recur": lambda o, *operands: recur(o, *operands)[0],
    "causal_conv": causal_conv,
    "gated_delta_rule": gated_delta_rule,
    "recur_and_state": recur_and_state,
    "last_state": lambda o, *operands: recur(o, *operands)[2 if o.cell == 0 else 1],
    "rope": rope,
    "attention": attention,
    "self_attention": lambda o, x: attention(o, x, x, x),
    "shifted_attention": shifted_attention,
    # Losses.
    "cross_entropy": cross_entropy,
    "log_probabilities": log_probabilities,
    "one_cross_entropy": lambda o, logits, label: cross_entropy(o, logits[None], label),
    "mse": lambda o, x, target: loss(f.mse_loss, o, x, target),
    "huber": lambda o, x, target: loss(f.huber_loss, o, x, target, delta=o.factor),
    "binary_cross_entropy": lambda o, x, y: loss(f.binary_cross_entropy_with_logits, o, x, y),
    # A pattern is made of the ops above and needs no line, but may have one.
    "head_loss": lambda o, x, weight, bias, ids: cross_entropy(o, f.linear(x, weight, bias), ids),
    "add_norm": lambda o, a, b, *affine: norm(o, a + b, *affine),
    "dense": lambda o, *operands: ACTIVATIONS[o.activation](f.linear(*operands)),
    "gate": lambda o, gate, up: ACTIVATIONS[o.activation](gate) * up,
}
