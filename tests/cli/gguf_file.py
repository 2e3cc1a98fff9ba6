"""Reads the GGUF files that the tests export."""

import io
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

F32, F16, Q4_0, Q8_0, BF16 = 0, 1, 2, 8, 30


def take(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack("<" + layout, stream.read(struct.calcsize("<" + layout)))


def take_value(stream: BinaryIO, kind: int) -> Any:
    if kind == 8:
        return stream.read(*take(stream, "Q")).decode()
    if kind == 9:
        item, count = take(stream, "IQ")
        return [take_value(stream, item) for _ in range(count)]
    return take(stream, {4: "I", 5: "i", 6: "f", 7: "?"}[kind])[0]


def take_block(stream: BinaryIO, kind: int) -> Sequence[float]:
    if kind == Q8_0:
        scale, *levels = take(stream, "e32b")
        return [scale * level for level in levels]
    if kind == Q4_0:
        scale, *pairs = take(stream, "e16B")
        return [scale * ((pair >> shift & 15) - 8) for shift in (0, 4) for pair in pairs]
    if kind == BF16:
        return struct.unpack("<f", b"\0\0" + stream.read(2))
    return take(stream, "e")


def read_gguf(path: Path | str) -> tuple[dict[str, Any], dict[str, tuple[int, list[float]]]]:
    """Gives its keys, and each tensor's type and values."""
    stream = io.BytesIO(Path(path).read_bytes())
    magic, version, tensor_count, key_count = take(stream, "4sIQQ")
    assert (magic, version) == (b"GGUF", 3)
    keys = {take_value(stream, 8): take_value(stream, *take(stream, "I")) for _ in range(key_count)}
    table = {
        take_value(stream, 8): take(stream, f"{take(stream, 'I')[0]}QIQ")
        for _ in range(tensor_count)
    }
    start = math.ceil(stream.tell() / 32) * 32
    tensors = {}
    for name, (*sizes, kind, offset) in table.items():
        assert offset % 32 == 0
        stream.seek(start + offset)
        values: list[float] = list(take(stream, f"{math.prod(sizes)}f")) if kind == F32 else []
        while len(values) < math.prod(sizes):
            values += take_block(stream, kind)
        tensors[name] = (kind, values)
    return keys, tensors
