"""Exported GGUF files against transformers, in llama.cpp. Skipped without llama-server."""

import contextlib
import http.client
import importlib
import json
import random
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import tokenizers
import torch
from command import ingot
from tiny import MODELS, load_model, make_examples, save_model

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="llama.cpp's llama-server is not on the PATH"
)

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
BLOCKS = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
EXPORTED = {
    **MODELS,
    "gpt2_untied": {**MODELS["gpt2_untied"], "activation_function": "gelu_new"},
    "mistral": {**MODELS["mistral"], "sliding_window": 64},
    "qwen2": {**MODELS["qwen2"], "sliding_window": 64},
    "llama3_rope": {**MODELS["llama"], "head_dim": 16, "rope_scaling": LLAMA3},
    "yarn_rope": {**MODELS["llama"], "head_dim": 16, "rope_scaling": YARN},
}


@contextlib.contextmanager
def llama_server(path):
    """Gives a function that posts to the server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def post(route, **fields):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", route, json.dumps(fields))
            return json.load(connection.getresponse())

    flags = f"--host 127.0.0.1 --port {port} -c 64 -np 1 -t 1 -fa off -ctk f32 -ctv f32 --no-warmup"
    log = path.with_suffix(".log")
    with (
        log.open("w") as output,
        subprocess.Popen(["llama-server", "-m", path, *flags.split()], stderr=output) as server,
    ):
        try:
            while "listening on" not in log.read_text():
                assert server.poll() is None, log.read_text()[-2000:]
                time.sleep(0.05)
            yield post
        finally:
            server.kill()


def export(folder, **flags):
    """Models without a tokenizer get one of bytes."""
    if not (folder / "tokenizer.json").exists():
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        made = tokenizers.Tokenizer(
            tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
        )
        made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
        made.decoder = tokenizers.decoders.ByteLevel()
        made.save(str(folder / "tokenizer.json"))
    ingot("export", model=folder, out=folder / "out.gguf", **flags)
    return folder / "out.gguf"


def log_probability_error(folder, **flags):
    """The largest over the likeliest tokens, after prompts of a few lengths."""
    ids = make_examples([48])[0]["input_ids"]
    with torch.no_grad():
        want = load_model(folder)(torch.tensor([ids])).logits[0].log_softmax(-1)
    errors = []
    with llama_server(export(folder, **flags)) as post:
        for length in (3, 20, 48):
            # A token that ends in the middle of a character would come without probabilities.
            reply = post(
                "/completion", prompt=ids[:length], n_predict=1, n_probs=20, logit_bias=[[65, 99]]
            )
            for token in reply["completion_probabilities"][0]["top_logprobs"]:
                errors.append(token["logprob"] - want[length - 1, token["id"]])
    assert len(errors) == 60
    return torch.tensor(errors).abs().max().item()


@pytest.mark.parametrize("name", EXPORTED)
def test_each_family_computes_the_same(name, tmp_path):
    # llama.cpp looks GELU up in a table of f16.
    bound = 5e-3 if name.startswith(("gpt2", "gemma")) else 1e-4
    assert log_probability_error(save_model(EXPORTED[name], tmp_path)) < bound


# llama.cpp rounds the activations too, so this checks the layouts; tests/cli checks the rounding.
@pytest.mark.parametrize(
    ("kind", "bound"), [("f16", 5e-3), ("bf16", 0.04), ("q8_0", 0.2), ("q4_0", 1.25)]
)
def test_smaller_types_lose_only_their_rounding(kind, bound, tmp_path):
    folder = save_model({**MODELS["llama"], **BLOCKS}, tmp_path)
    assert log_probability_error(folder, dtype=kind) < bound


@pytest.mark.parametrize(
    "form", ["gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "gemma3"]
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
    with llama_server(tmp_path / "out.gguf") as post:
        for _ in range(30):
            # llama.cpp leaves out Unicode normalization.
            words = [w for w in texts.WORDS if w.isascii() or w in ("привет", "你好", "😀", "٣٤")]
            text = "".join(source.choice(words) + source.choice(texts.SPACES) for _ in range(30))
            got = post("/tokenize", content=text, add_special=True)["tokens"]
            assert got == library.encode(text).ids, text
