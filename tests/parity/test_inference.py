"""Loss and greedy text against transformers: tiny models, every RoPE form, and real GPT-2."""

import json
import statistics

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
from command import ingot, run, write_records
from reference import IGNORED, evaluate
from safetensors.torch import load_file
from tiny import MODELS, VOCABULARY, byte_tokenizer, load_model, make_examples, save_model

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 300}
ROPES = {
    "theta_at_the_top": {"rope_theta": 500.0},
    "theta_in_parameters": {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
    "linear_as_type": {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3_as_scaling": {"rope_theta": 500.0, "rope_scaling": LLAMA3},
    "llama3_in_parameters": {"rope_parameters": {**LLAMA3, "rope_theta": 500.0}},
    "yarn": {
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 300}
    },
    "yarn_with_mscale": {"rope_scaling": {**YARN, "mscale": 3.0, "mscale_all_dim": 0.5}},
    "yarn_with_half_an_mscale": {"rope_scaling": {**YARN, "mscale": 3.0}},
    "yarn_without_a_factor": {"rope_scaling": {**YARN, "factor": None}},
    "yarn_with_its_own_ramp": {
        "rope_scaling": {**YARN, "beta_fast": 8, "beta_slow": 2, "truncate": False}
    },
    "original_length_at_the_top": {"rope_scaling": YARN, "original_max_position_embeddings": 64},
}
SLIDING, FULL = "sliding_attention", "full_attention"
# A family, and keys to put into its config.json.
CHANGES = {
    "mistral_with_layer_types": ("mistral", {"layer_types": [FULL, SLIDING]}),
    "mistral_without_a_window": ("mistral", {"sliding_window": None}),
    "qwen2_with_layer_types": ("qwen2", {"layer_types": [SLIDING, FULL]}),
    "gemma3_with_scaling_beside_parameters": ("gemma3", {"rope_scaling": {"factor": 2.0}}),
    "gemma3_with_a_length_that_it_ignores": (
        "gemma3",
        {"rope_scaling": YARN, "original_max_position_embeddings": 8},
    ),
}


def rewrite_config(folder, without, **changes):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps({**kept, **changes}))


def greedy(model, ids, count):
    whole = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return whole[0, len(ids) :].tolist()


@pytest.mark.parametrize("form", ROPES)
def test_rope_forms_hold_past_position_1000(form, device, tmp_path):
    folder = save_model({**MODELS["llama"], "head_dim": 16}, tmp_path / "model")
    ids = make_examples([1100])[0]["input_ids"]
    examples = [{"input_ids": ids, "labels": [IGNORED] * 1080 + ids[1080:]}]
    plain = evaluate(load_model(folder), examples)
    rewrite_config(folder, {"rope_parameters"}, **ROPES[form])
    want = evaluate(load_model(folder), examples)
    assert want != pytest.approx(plain, rel=1e-4)

    data = write_records(tmp_path / "ids.jsonl", examples)
    ours = ingot("eval", model=folder, data=data, device=device, precision="f32")
    assert ours["loss"] == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("name", ["gemma3", "qwen2"])
def test_configs_of_transformers_4_are_read_alike(name, tmp_path):
    folder = save_model(MODELS[name], tmp_path / "model")
    older = {**MODELS[name], "rope_theta": 300.0, "rope_local_base_freq": 20.0}
    rewrite_config(folder, {"rope_parameters", "layer_types", "_sliding_window_pattern"}, **older)
    examples = make_examples([40, 21])
    data = write_records(tmp_path / "ids.jsonl", examples)
    ours = ingot("eval", model=folder, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(evaluate(load_model(folder), examples), rel=1e-5)


@pytest.mark.parametrize("case", CHANGES)
def test_keys_that_change_a_family_are_read_alike(case, tmp_path):
    name, changes = CHANGES[case]
    folder = save_model(MODELS[name], tmp_path / "model")
    examples = make_examples([40, 21])
    before = evaluate(load_model(folder), examples)
    rewrite_config(folder, set(), **changes)
    want = evaluate(load_model(folder), examples)
    assert want != pytest.approx(before, rel=1e-4)
    data = write_records(tmp_path / "ids.jsonl", examples)
    ours = ingot("eval", model=folder, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(want, rel=1e-5)


def test_longrope_takes_each_texts_own_frequencies(device, tmp_path):
    folder = save_model({**MODELS["phi3"], "original_max_position_embeddings": 36}, tmp_path / "m")
    model, flags = load_model(folder), {"model": folder, "device": device, "precision": "f32"}
    ids = make_examples([60])[0]["input_ids"]
    texts = [ids[:length] for length in (36, 38, 9, 60, 33, 2, 37)]
    examples = [{"input_ids": text, "labels": text} for text in texts]
    losses = [evaluate(model, [example]) for example in examples]
    want = statistics.fmean(losses, [len(text) - 1 for text in texts])
    assert want != pytest.approx(evaluate(model, examples), rel=1e-4)
    data = write_records(tmp_path / "ids.jsonl", examples)
    assert ingot("eval", data=data, **flags)["loss"] == pytest.approx(want, rel=1e-5)

    # Some prompts are long, and some grow long. The reference keeps no cache.
    prompts = write_records(tmp_path / "prompts.jsonl", [{"input_ids": text} for text in texts])
    answers = ingot("generate", data=prompts, max_tokens=8, temperature=0, batch_size=4, **flags)
    for text, answer in zip(texts, answers, strict=True):
        whole = model.generate(torch.tensor([text]), max_new_tokens=8, use_cache=False)
        assert answer["ids"] == whole[0, len(text) :].tolist()


def test_olmo_with_one_rope_for_all_layers_is_scaled_in_the_full_ones(tmp_path):
    folder, examples = save_model(MODELS["olmo3"], tmp_path / "model"), make_examples([70, 21])
    want = evaluate(load_model(folder), examples)
    by_type = json.loads((folder / "config.json").read_text())["rope_parameters"]
    rewrite_config(folder, set(), rope_parameters=by_type[FULL])
    data = write_records(tmp_path / "ids.jsonl", examples)
    ours = ingot("eval", model=folder, data=data, precision="f32")
    assert ours["loss"] == pytest.approx(want, rel=1e-5)
    ingot("export", model=folder, out=tmp_path / "out")
    assert evaluate(load_model(tmp_path / "out"), examples) == want


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_models_own_settings_give_the_ids_of_transformers(file, device, tmp_path):
    folder = save_model(MODELS["llama"], tmp_path / "model")
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    ids = byte_tokenizer().encode("abracadabra").ids
    before = greedy(load_model(folder), ids, 40)
    (folder / "generation_config.json").unlink()
    settings = json.loads((folder / file).read_text()) if file == "config.json" else {}
    # Without do_sample, the temperature does nothing.
    (folder / file).write_text(json.dumps(settings | {"temperature": 2, "repetition_penalty": 1.5}))
    want = load_model(folder).generate(torch.tensor([ids]), max_new_tokens=40)[0, len(ids) :]
    flags = {"max_tokens": 40, "device": device, "precision": "f32"}
    ours = ingot("generate", model=folder, prompt="abracadabra", **flags)
    assert ours["ids"] == want.tolist() != before


@pytest.mark.parametrize("name", MODELS)
def test_greedy_ids_match(name, device, tmp_path):
    folder = save_model(MODELS[name], tmp_path / "model")
    prompt = "A prompt of more than thirty-two bytes."
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([prompt], vocab_size=VOCABULARY, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    flags = {"max_tokens": 20, "temperature": 0, "precision": "f32"}
    ours = ingot("generate", model=folder, prompt=prompt, device=device, **flags)
    assert ours["ids"] == greedy(load_model(folder), tokenizer.encode(prompt).ids, 20)


@pytest.mark.parametrize("name", MODELS)
def test_batched_greedy_ids_match_in_a_cache_that_runs_full(name, device, tmp_path):
    """The models are deep, so that their cache outweighs their activations as a real one's does."""
    layers = 16
    settings = {
        **MODELS[name],
        "n_layer" if "n_layer" in MODELS[name] else "num_hidden_layers": layers,
    }
    if "layer_types" in settings:
        settings["layer_types"] = settings["layer_types"][:1] * layers
    if "num_kv_shared_layers" in settings:
        settings["layer_types"] = MODELS[name]["layer_types"][:2] * (layers // 2)
    if "full_attn_idxs" in settings:
        settings["full_attn_idxs"] = list(range(2, layers))
    folder = save_model(settings, tmp_path / "model")
    prompts = [example["input_ids"] for example in make_examples([3, 9, 2, 5, 34, 17, 33, 16])]
    prompts += [prompts[4][:32], prompts[4][:20] + prompts[0], prompts[4]]
    data = write_records(tmp_path / "prompts.jsonl", [{"input_ids": ids} for ids in prompts])
    model = load_model(folder)
    cache = model(torch.tensor([[0]])).past_key_values
    token_bytes = sum(8 * layer.keys.numel() for layer in cache.layers if hasattr(layer, "keys"))
    slot_bytes = sum(
        4 * state.numel()
        for layer in cache.layers
        for kind in ("conv_states", "recurrent_states")
        for state in getattr(layer, kind, {}).values()
        if state is not None
    )
    flags = {"model": folder, "device": device, "precision": "f32"}
    weights = ingot("plan", lora=1, **flags)["weights_bytes"]
    flags |= {"data": data, "max_tokens": 30, "temperature": 0, "batch_size": 4}
    done = run("generate", memory=weights + 128 * token_bytes + 4 * slot_bytes, **flags)
    assert "ran full" in done.stderr
    want = [greedy(model, ids, 30) for ids in prompts]
    assert [answer["ids"] for answer in json.loads(done.stdout)] == want


@pytest.mark.parametrize("name", ["llama_biased", "gpt2", "gemma3"])
def test_fresh_weights_are_drawn_as_transformers_draws_them(name, tmp_path):
    config = transformers.AutoConfig.for_model(**MODELS[name], vocab_size=VOCABULARY)
    config.save_pretrained(tmp_path)
    ingot("export", model=tmp_path / "config.json", format="hf", out=tmp_path / "out")
    load_model(tmp_path / "out")
    theirs = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    for key, weight in load_file(tmp_path / "out" / "model.safetensors").items():
        assert float(weight.mean()) == pytest.approx(float(theirs[key].mean()), abs=0.007), key
        assert float(weight.std()) == pytest.approx(float(theirs[key].std()), rel=0.25), key


GPT2 = "openai-community/gpt2"
PASSAGE = "It is a truth universally acknowledged, that a compiler must be in want of a test."


@pytest.fixture(scope="module")
def gpt2():
    try:
        huggingface_hub.hf_hub_download(GPT2, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{GPT2} cannot be downloaded: {error}")
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    ids = tokenizer(PASSAGE).input_ids
    ended = [*ids, tokenizer.eos_token_id]
    loss = evaluate(model, [{"input_ids": ended, "labels": ended}])
    continuation = greedy(model, ids, 16)
    return loss, continuation, tokenizer.decode(continuation)


def test_real_gpt2_gives_the_same_loss_and_text(gpt2, tmp_path):
    loss, ids, text = gpt2
    data = write_records(tmp_path / "text.jsonl", [{"text": PASSAGE}])
    flags = {"model": GPT2, "device": "cpu", "precision": "f32"}
    assert ingot("eval", data=data, **flags)["loss"] == pytest.approx(loss, rel=1e-5)
    ours = ingot("generate", prompt=PASSAGE, max_tokens=16, temperature=0, **flags)
    assert (ours["ids"], ours["text"]) == (ids, text)
