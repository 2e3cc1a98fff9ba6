"""`export --format gguf`, read back here. tests/parity runs such files in llama.cpp."""

import io
import json
import math
import struct
from pathlib import Path

import pytest
from harness import CONFIG, END, TEMPLATE, VOCABULARY, refusal, result, run, weights, write_json

EXPORT = "export --model model --out out.gguf"
F32, F16, Q4_0, Q8_0, BF16 = 0, 1, 2, 8, 30


def take(stream, layout):
    return struct.unpack("<" + layout, stream.read(struct.calcsize("<" + layout)))


def take_value(stream, kind):
    if kind == 8:
        return stream.read(*take(stream, "Q")).decode()
    if kind == 9:
        item, count = take(stream, "IQ")
        return [take_value(stream, item) for _ in range(count)]
    return take(stream, {4: "I", 5: "i", 6: "f", 7: "?"}[kind])[0]


def take_block(stream, kind):
    if kind == Q8_0:
        scale, *levels = take(stream, "e32b")
        return [scale * level for level in levels]
    if kind == Q4_0:
        scale, *pairs = take(stream, "e16B")
        return [scale * ((pair >> shift & 15) - 8) for shift in (0, 4) for pair in pairs]
    if kind == BF16:
        return struct.unpack("<f", b"\0\0" + stream.read(2))
    return take(stream, "f" if kind == F32 else "e")


def read_gguf(path):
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
        values = []
        while len(values) < math.prod(sizes):
            values += take_block(stream, kind)
        tensors[name] = (kind, values)
    return keys, tensors


def stored(folder, name):
    stream = io.BytesIO(weights(folder))
    start, end = json.loads(stream.read(*take(stream, "Q")))[name]["data_offsets"]
    stream.seek(start, io.SEEK_CUR)
    return list(take(stream, f"{(end - start) // 4}f"))


def test_the_keys_describe_the_model_and_its_tokenizer():
    assert result(EXPORT) == {"format": "gguf", "dtype": "f32", "modelfile": "out.Modelfile"}
    keys, tensors = read_gguf("out.gguf")
    assert keys["general.architecture"] == "llama"
    assert (keys["llama.block_count"], keys["llama.attention.head_count_kv"]) == (2, 1)
    assert keys["tokenizer.chat_template"] == TEMPLATE
    assert keys["tokenizer.ggml.eos_token_id"] == END
    assert keys["tokenizer.ggml.add_bos_token"] is False
    assert len(keys["tokenizer.ggml.tokens"]) == VOCABULARY
    assert keys["tokenizer.ggml.tokens"][END] == "<|end|>"
    assert keys["tokenizer.ggml.token_type"] == [1] * 256 + [3, 3]
    assert len(tensors) == 20


def test_an_adapter_is_merged_and_rotated_pairs_are_neighbours():
    run("train --model model --data pairs.jsonl --steps 2 --lr 1e-2 --lora 2 --out adapter")
    run("export --model adapter --out merged")
    run("export --model adapter --out deep/er/out.gguf")
    name = "model.layers.1.self_attn.q_proj.weight"
    want = stored("merged", name)
    assert want != stored("model", name)
    rows = [head + half + i for head in (0, 16) for i in range(8) for half in (0, 8)]
    _, tensors = read_gguf("deep/er/out.gguf")
    assert tensors["blk.1.attn_q.weight"][1] == [want[32 * r + c] for r in rows for c in range(32)]


@pytest.mark.parametrize(
    ("name", "kind", "step"),
    [("f16", F16, 2**-11), ("bf16", BF16, 2**-8), ("q8_0", Q8_0, 1 / 250), ("q4_0", Q4_0, 1 / 7.9)],
)
def test_smaller_types_round_within_their_step(name, kind, step):
    run(f"{EXPORT} --dtype {name}")
    _, tensors = read_gguf("out.gguf")
    assert tensors["blk.0.ffn_up.weight"][0] == kind
    got = tensors["blk.0.ffn_up.weight"][1]
    want = stored("model", "model.layers.0.mlp.up_proj.weight")
    for at in range(0, len(want), 32):
        block = want[at : at + 32]
        assert got[at : at + 32] == pytest.approx(block, abs=step * max(map(abs, block)))
    assert tensors["output_norm.weight"][0] == F32
    assert tensors["token_embd.weight"][0] == (Q8_0 if kind == Q4_0 else kind)
    assert tensors["blk.0.ffn_down.weight"][0] == (BF16 if kind == BF16 else F16)  # rows of 48


def test_the_modelfile_has_the_template_the_system_prompt_and_the_stops():
    assert "ollama create out -f out.Modelfile" in run(f"{EXPORT} --system", "Be brief.").stdout
    text = Path("out.Modelfile").read_text()
    assert text.startswith("FROM ./out.gguf\n")
    assert r'{{ "<|turn|>system\n" }}{{ .System }}{{ "<|end|><|turn|>user\n" }}' in text
    assert r'{{ .Content }}{{ "<|end|><|turn|>assistant\n" }}' in text
    assert '\nSYSTEM """Be brief."""\nPARAMETER stop """<|end|>"""\n' in text


def test_what_gguf_cannot_hold_is_refused():
    assert "needs --format gguf" in refusal("export --model model --out a --dtype q8_0", status=2)
    assert "three quotes" in refusal(f"{EXPORT} --system", 'a """ b')
    write_json("model/config.json", CONFIG | {"hidden_act": "relu"})
    assert "hidden_act" in refusal(EXPORT)
    assert not list(Path().glob("*out.*"))


def test_an_earlier_file_is_not_overwritten_unasked():
    Path("out.gguf").write_text("mine")
    assert "--overwrite" in refusal(EXPORT)
    assert Path("out.gguf").read_text() == "mine"
    run(f"{EXPORT} --overwrite")
    assert read_gguf("out.gguf")
