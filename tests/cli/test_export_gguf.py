"""`export --format gguf`, read back here. tests/parity runs such files in llama.cpp."""

import io
import json
import math
from pathlib import Path

import pytest
from gguf_file import BF16, F16, F32, Q4_0, Q8_0, read_gguf, take
from harness import CONFIG, END, TEMPLATE, VOCABULARY, refusal, result, run, weights, write_json

EXPORT = "export --model model --out out.gguf"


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


@pytest.mark.parametrize(("name", "kinds"), [("q8_0", {Q8_0}), ("q4_0", {Q8_0, Q4_0})])
def test_the_cost_of_quantizing_is_told(name, kinds):
    assert "quantizing" not in run(EXPORT).stderr
    said = run(f"export --model model --out small.gguf --dtype {name}").stderr
    exact, small = read_gguf("out.gguf")[1], read_gguf("small.gguf")[1]
    names = [name for name in small if small[name][0] in kinds]
    want, got = ([v for name in names for v in file[name][1]] for file in (exact, small))
    assert f"changed the weights by {100 * math.dist(got, want) / math.hypot(*want):.2g}%" in said


def test_an_adapter_on_bf16_weights_is_kept_in_f16():
    run("export --model model --dtype bf16 --out base")
    run("train --model base --data pairs.jsonl --steps 1 --lora 2 --out adapter")
    for model, name, kind in (("base", "bf16", BF16), ("adapter", "f16", F16)):
        assert result(f"export --model {model} --out {model}.gguf")["dtype"] == name
        assert read_gguf(f"{model}.gguf")[1]["blk.0.ffn_up.weight"][0] == kind


def test_the_modelfile_has_the_template_the_system_prompt_and_the_stops():
    assert "ollama create out -f out.Modelfile" in run(f"{EXPORT} --system", "Be brief.").stdout
    text = Path("out.Modelfile").read_text()
    assert text.startswith("FROM ./out.gguf\n")
    assert r'{{ "<|turn|>system\n" }}{{ .System }}{{ "<|end|><|turn|>user\n" }}' in text
    assert r'{{ .Content }}{{ "<|end|><|turn|>assistant\n" }}' in text
    assert '\nSYSTEM """Be brief."""\nPARAMETER stop """<|end|>"""\n' in text


def test_the_system_prompt_of_training_stays_with_the_model():
    train = "train --data pairs.jsonl --steps 1 --out mine --overwrite --model model"
    run(f"{train} --lora 2 --chat --system Rhyme.")
    run("export --model mine --out merged")
    run("export --model merged --out out.gguf")
    assert 'SYSTEM """Rhyme."""' in Path("out.Modelfile").read_text()
    assert "system\nRhyme." in run("tokenize --model mine --data pairs.jsonl --chat").stdout
    run("export --model mine --out out.gguf --overwrite --system", "")
    assert "SYSTEM" not in Path("out.Modelfile").read_text()

    assert "--system went unused" in run(f"{train} --system Rhyme.").stderr
    assert not Path("mine/system_prompt.txt").exists()


def test_the_ollama_line_can_be_pasted_whatever_the_name():
    said = run("export --model model --out", "a b/-my $1.5.gguf").stdout
    assert 'ollama create _my__1.5 -f "a b/-my \\$1.5.Modelfile"' in said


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


def test_the_ending_picks_the_format_in_any_letter_case():
    assert result("export --model model --out OUT.GGUF")["modelfile"] == "OUT.Modelfile"
