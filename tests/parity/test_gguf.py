"""Exported GGUF files against transformers, in llama.cpp. Skipped without it."""

import importlib
import json
import random
import subprocess
from pathlib import Path

import pytest
import tokenizers
import torch
from command import ingot
from engines import LLAMA_QUANTIZE, LLAMA_SERVER, llama_server
from tiny import FAMILIES, MODELS, VOCABULARY, byte_tokenizer, load_model, make_examples, save_model

pytestmark = pytest.mark.skipif(
    not (LLAMA_SERVER and LLAMA_QUANTIZE), reason="llama.cpp is not installed; set-up needs conda"
)

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
# Sizes at which every matrix has rows of whole blocks, and so is quantized.
BLOCKS = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "head_dim": 16}
BLOCKS |= {"moe_intermediate_size": 32, "hidden_size_per_layer_input": 32}
BLOCKS |= {"shared_expert_intermediate_size": 32}
GPT2_BLOCKS = {"n_embd": 64, "n_head": 4}
IDS = make_examples([48])[0]["input_ids"]
# The server gives an error in place of a text that is not UTF-8, so these are never generated.
# Nor is 11, which it takes for the end of the text if the file names none.
UNPRINTABLE = [11, *range(94, VOCABULARY)]
EXPORTED = {
    **MODELS,
    "lfm2_biased": {**MODELS["lfm2_biased"], "conv_bias": False},
    "gpt2_untied": {**MODELS["gpt2_untied"], "activation_function": "gelu_new"},
    "mistral": {**MODELS["mistral"], "sliding_window": 64},
    "qwen2": {**MODELS["qwen2"], "sliding_window": 64},
    "llama3_rope": {**MODELS["llama"], "head_dim": 16, "rope_scaling": LLAMA3},
    "yarn_rope": {**MODELS["llama"], "head_dim": 16, "rope_scaling": YARN},
    # These take no table of frequencies in llama.cpp, and so have YaRN as keys.
    "qwen2_yarn": {**MODELS["qwen2"], "use_sliding_window": False, "rope_scaling": YARN},
    "qwen3_yarn": {**MODELS["qwen3"], "rope_scaling": {**YARN, "attention_factor": 1.4}},
    "gemma3_yarn": {**MODELS["gemma3"], "rope_scaling": YARN},
    "mistral_without_window": {**MODELS["mistral"], "sliding_window": None},
}
del EXPORTED["qwen3_moe_mixed"]  # llama.cpp has experts in every layer


def export(folder, dtype):
    """Models without a tokenizer get one of bytes."""
    if not (folder / "tokenizer.json").exists():
        byte_tokenizer().save(str(folder / "tokenizer.json"))
    ingot("export", model=folder, out=folder / f"{dtype}.gguf", dtype=dtype)
    return folder / f"{dtype}.gguf"


def log_probability_errors(server, model):
    """Of the likeliest tokens, after prompts of several lengths."""
    with torch.no_grad():
        want = model(torch.tensor([IDS])).logits[0].log_softmax(-1)
    errors = []
    for length in (3, 12, 21, 30, 39, 48):
        # A token that ends in the middle of a character would come without probabilities.
        reply = server.post(
            "/completion", prompt=IDS[:length], n_predict=1, n_probs=20, logit_bias=[[65, 99]]
        )
        for token in reply["completion_probabilities"][0]["top_logprobs"]:
            errors.append(token["logprob"] - want[length - 1, token["id"]])
    assert len(errors) == 120
    return torch.tensor(errors)


@pytest.mark.parametrize("name", EXPORTED)
def test_each_family_computes_the_same(name, tmp_path):
    model = load_model(save_model(EXPORTED[name], tmp_path))
    with llama_server(export(tmp_path, "f32")) as server:
        errors = log_probability_errors(server, model)
        banned = [[token, False] for token in UNPRINTABLE]
        greedy = {"n_predict": 24, "temperature": 0, "logit_bias": banned, "return_tokens": True}
        got = server.post("/completion", prompt=IDS[:9], **greedy)["tokens"]
    # llama.cpp looks GELU up in a table of f16.
    assert errors.abs().max() < (5e-3 if name.startswith(("gpt2", "gemma")) else 1e-4)
    want = model.generate(torch.tensor([IDS[:9]]), max_new_tokens=24, suppress_tokens=UNPRINTABLE)
    assert got == want[0, 9:].tolist()


def test_the_models_sampling_settings_are_the_defaults(tmp_path):
    save_model(MODELS["llama"], tmp_path)
    settings = {"do_sample": True, "temperature": 0.5, "top_k": 7, "repetition_penalty": 1.25}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    with llama_server(export(tmp_path, "f32")) as server:
        reply = server.post("/completion", prompt=IDS[:3], n_predict=1, logit_bias=[[65, 99]])
    names = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty")
    assert [reply["generation_settings"][name] for name in names] == [0.5, 7, 1, 0, 1.25]


def test_a_template_may_test_tools_for_none(tmp_path):
    save_model(MODELS["llama"], tmp_path)
    source = "{{ '-' if tools is none else tools | tojson }}{% for m in messages %}{{ m.content }}"
    (tmp_path / "chat_template.jinja").write_text(source + "{% endfor %}")
    with llama_server(export(tmp_path, "f32")) as server:
        reply = server.post("/apply-template", messages=[{"role": "user", "content": "Hi"}])
    assert reply["prompt"] == "-Hi"


def convert(source, name, kind, *flags):
    """By llama.cpp's own quantizer, which also reads each type back to f32."""
    out = source.with_name(name)
    line = [LLAMA_QUANTIZE, "--pure", "--allow-requantize", *flags, source, out, kind, "1"]
    done = subprocess.run(line, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return out


def rounding_bound(kind, exact):
    """For each weight. A block's scale is an f16, whose own rounding adds 2^-11 of its largest."""
    if kind in ("f16", "bf16"):
        return exact.abs() * (2**-11 if kind == "f16" else 2**-8) + 2**-25
    largest = exact.abs().view(-1, 32).amax(1).repeat_interleave(32)
    # Half a step of 1/127; or a whole one of 1/8, since 4 bits reach -8 and only +7.
    return largest * ((1 / 254 if kind == "q8_0" else 1 / 8) + 2**-11)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    sizes = GPT2_BLOCKS if request.param == "gpt2" else BLOCKS
    if request.param == "phi3":  # LongRoPE's lists fit one size of head
        sizes = {**BLOCKS, "num_attention_heads": 8, "head_dim": 8}
    folder = save_model({**EXPORTED[request.param], **sizes}, tmp_path_factory.mktemp("blocks"))
    return load_model(folder), export(folder, "f32")


@pytest.mark.parametrize("kind", ["f16", "bf16", "q8_0", "q4_0"])
def test_smaller_types_lose_only_their_rounding(family, kind, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "cli")
    read_gguf = importlib.import_module("gguf_file").read_gguf
    model, exact = family
    ours = export(exact.parent, kind)
    tables = "q8_0" if kind == "q4_0" else kind
    flags = ["--token-embedding-type", tables, "--output-tensor-type", tables]
    theirs = convert(exact, f"their-{kind}.gguf", kind, *flags)

    types = [{name: t[0] for name, t in read_gguf(f)[1].items()} for f in (ours, theirs)]
    assert types[0] == types[1]
    decoded = read_gguf(convert(ours, f"decoded-{kind}.gguf", "f32"))[1]
    for name, (_, values) in read_gguf(exact)[1].items():
        want, got = torch.tensor(values).double(), torch.tensor(decoded[name][1])
        bound = rounding_bound(kind, want) if types[0][name] else 0
        assert ((got - want).abs() <= bound).all(), name

    # llama.cpp rounds the activations too, so the yardstick is its own file of the same types.
    errors = []
    for file in (ours, theirs):
        with llama_server(file) as server:
            errors.append(log_probability_errors(server, model).norm())
    assert errors[0] <= 2 * errors[1]


@pytest.mark.parametrize(
    "form",
    [
        "gpt2",
        "smollm2",
        "llama3",
        "qwen",
        "qwen3_5",
        "granite",
        "tekken",
        "phi4",
        "gpt_oss",
        "llama2",
        "mistral",
        "gemma3",
    ],
)
def test_each_tokenizer_gives_the_same_ids(form, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "text")
    texts = importlib.import_module("test_against_transformers")
    folder = texts.folder_of(form, tmp_path)
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = {**MODELS["llama"], "vocab_size": library.get_vocab_size() + 5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    ingot("export", model=tmp_path / "config.json", tokenizer=folder, out=tmp_path / "out.gguf")
    source = random.Random(3)
    with llama_server(tmp_path / "out.gguf") as server:
        for _ in range(30):
            # llama.cpp leaves out Unicode normalization.
            words = [w for w in texts.WORDS if w.isascii() or w in ("привет", "你好", "😀", "٣٤")]
            text = "".join(source.choice(words) + source.choice(texts.SPACES) for _ in range(30))
            got = server.post("/tokenize", content=text, add_special=True)["tokens"]
            assert got == library.encode(text).ids, text
