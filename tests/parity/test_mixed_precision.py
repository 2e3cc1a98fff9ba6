"""Gradients in bf16 and f16 against f64, and loss curves against PyTorch's from the same start.

The `full` cases have the shapes of GPT-2 and SmolLM2-135M, and need a GPU that PyTorch can use.
Their curves train on the file that INGOT_TEST_TEXT names. The `small` cases run the same code
anywhere. The `family` cases have the heads of real models, and run with such a GPU or with
INGOT_TEST_THOROUGH. Run pytest with -s for the figures.
"""

import copy
import functools
import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from statistics import mean, median

import peft
import pytest
import tokenizers
import torch
import transformers
from command import DEVICES, INGOT, ingot, read_metrics, write_records
from reference import Recipe, mean_loss, train
from tiny import MODELS, linear_layers, soften_scores, spread_decays

GRADIENTS = Path(os.environ.get("INGOT_BUILD", INGOT.parent)) / "tests" / "parity_gradients"
PRECISIONS = {"bf16": torch.bfloat16, "f16": torch.float16}
PEER = "cuda" if torch.cuda.is_available() else "cpu"


def gpt2(width, layers, heads, vocabulary):
    return transformers.GPT2Config(
        n_embd=width,
        n_layer=layers,
        n_head=heads,
        vocab_size=vocabulary,
        bos_token_id=0,
        eos_token_id=0,
    )


def llama(width, mlp_width, layers, heads, vocabulary):
    return transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=mlp_width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=3,
        vocab_size=vocabulary,
        rms_norm_eps=1e-5,
        rope_theta=100000.0,
        tie_word_embeddings=True,
    )


def family(name, **changes):
    """A tiny model's settings, at sizes that the matrix units take."""
    sizes = {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
    tokens = {"vocab_size": 320, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
    return transformers.AutoConfig.for_model(
        **copy.deepcopy(MODELS[name]) | sizes | tokens | changes
    )


DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 8}
DELTA |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
# Rounding sends a few tokens to other experts, on each side by chance, and that outweighs all other
# error. So every token takes every expert here; the choice is compared in f32 by test_training.py.
EXPERTS = {"num_experts_per_tok": 5}
FAMILIES = {
    "gemma3": {},
    "gemma4": {
        "global_head_dim": 512,
        "vocab_size_per_layer_input": 320,
        "hidden_size_per_layer_input": 32,
    },
    "gemma4_experts": {"global_head_dim": 512, "num_experts": 16, "top_k_experts": 16},
    "gpt_oss": EXPERTS,
    "lfm2": {},
    "ministral3": {},
    "olmo3": {},
    "phi3": {
        "rope_scaling": {"type": "longrope", "short_factor": [1.5] * 24, "long_factor": [4.0] * 24}
    },
    "qwen3_5": DELTA,
    "qwen3_5_moe": {**DELTA, **EXPERTS, "shared_expert_intermediate_size": 64},
    "qwen3_moe": EXPERTS,
}
CONFIGS = {
    "gpt2-full": gpt2(768, 12, 12, 50257),
    "smol135-full": llama(576, 1536, 30, 9, 49152),
    "gpt2-small": gpt2(64, 2, 1, 509),
    "smol135-small": llama(96, 128, 2, 6, 512),
    "hybrid-small": transformers.AutoConfig.for_model(**MODELS["qwen3_5"], vocab_size=512),
    **{f"{name}-family": family(name, **changes) for name, changes in FAMILIES.items()},
}
NEEDS_GPU = pytest.mark.skipif(PEER == "cpu", reason="the full shapes need a GPU and CUDA PyTorch")
NEEDS_TIME = pytest.mark.skipif(
    PEER == "cpu" and not os.environ.get("INGOT_TEST_THOROUGH"),
    reason="without CUDA PyTorch, the families run only with INGOT_TEST_THOROUGH",
)
MARKS = {"full": NEEDS_GPU, "family": NEEDS_TIME, "small": ()}
CASES = [pytest.param(name, marks=MARKS[name.split("-")[1]]) for name in CONFIGS]


def fresh_model(name, **options):
    torch.manual_seed(0)
    # PyTorch's grouped matmul takes no f64.
    options |= {"experts_implementation": "eager"}
    with torch.device(PEER):
        model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name], **options)
    return soften_scores(spread_decays(model))


def random_examples(vocabulary, full):
    source, lengths = random.Random(0), [1024, 1024] if full else [70, 58]
    rows = [[source.randrange(vocabulary) for _ in range(length)] for length in lengths]
    return [{"input_ids": ids, "labels": ids} for ids in rows]


class Case:
    """One model with fresh weights. Ingot's runs start at once, side by side with PyTorch's."""

    def __init__(self, name, folder, pool):
        self.name, self.folder, self.pool, self.full = name, folder, pool, "full" in name
        self.model = fresh_model(name).eval()
        self.model.save_pretrained(folder / "model")
        self.start = {key: value.clone() for key, value in self.model.state_dict().items()}

    def restarted(self, dtype):
        self.model.zero_grad()
        self.model.to(dtype).load_state_dict(self.start)
        return self.model

    def peer_gradients(self, examples, autocast):
        """In f64 without autocast. In f16 the loss is scaled as GradScaler would scale it."""
        for scale in [2.0**n for n in range(16, -1, -1)] if autocast == torch.float16 else [1]:
            model = self.restarted(torch.float32 if autocast else torch.float64)
            loss = mean_loss(model, examples, autocast)
            (loss * scale).backward()
            gradients = {key: weight.grad / scale for key, weight in model.named_parameters()}
            if all(gradient.isfinite().all() for gradient in gradients.values()):
                return float(loss.detach()), gradients
        raise AssertionError("PyTorch's gradients are not finite")

    def dump_gradients(self, device, precision, data):
        """Through a file, since a pipe is slow for half a gigabyte."""
        path = self.folder / f"gradients-{DEVICES.index(device)}-{precision}"
        with path.open("wb") as output:
            line = [GRADIENTS, device, precision, self.folder / "model", data]
            done = subprocess.run(line, stdout=output, stderr=subprocess.PIPE, check=False)
        assert done.returncode == 0, done.stderr.decode()
        return path

    @functools.cached_property
    def gradients(self):
        examples = random_examples(self.model.config.vocab_size, self.full)
        data = write_records(self.folder / "ids.jsonl", examples)
        ours = {
            (device, precision): self.pool.submit(self.dump_gradients, device, precision, data)
            for device in DEVICES
            for precision in PRECISIONS
        }
        loss, exact = self.peer_gradients(examples, None)
        peer_errors = {
            precision: errors(self.peer_gradients(examples, dtype)[1], exact)
            for precision, dtype in PRECISIONS.items()
        }
        return loss, exact, peer_errors, ours

    def train_here(self, device, flags):
        out = self.folder / f"run-{DEVICES.index(device)}"
        ingot("train", out=out, device=device, no_shuffle=True, precision="bf16", **flags)
        return read_metrics(out, "loss")

    @functools.cached_property
    def curves(self):
        if self.full and "INGOT_TEST_TEXT" not in os.environ:
            pytest.skip("INGOT_TEST_TEXT names no text to train on")
        text = os.environ["INGOT_TEST_TEXT"] if self.full else __file__
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        size = min(self.model.config.vocab_size, 8192)
        tokenizer.train([text], size, special_tokens=["<|endoftext|>"], show_progress=False)
        tokenizer.save(str(self.folder / "tokenizer.json"))
        flags = {
            "model": self.folder / "model",
            "tokenizer": self.folder / "tokenizer.json",
            "data": text,
            "max_length": 512 if self.full else 32,
        }
        steps, batch, rate = (50, 8, 3e-4) if self.full else (20, 4, 3e-3)
        recipe = Recipe(steps, batch, rate, warmup=10, weight_decay=0.1, clip=1.0)
        ours = {d: self.pool.submit(self.train_here, d, flags | asdict(recipe)) for d in DEVICES}
        examples = ingot("tokenize", **flags)
        return train(self.restarted(torch.float32), examples, recipe, torch.bfloat16)[0], ours


def errors(gradients, exact):
    return {
        key: float((gradients[key].double().view_as(want) - want).norm() / want.norm())
        for key, want in exact.items()
    }


def join_bands(gradients):
    """Ingot holds Gemma 4's table of per-layer embeddings as a weight for each layer."""
    bands = [key for key in gradients if "embed_tokens_per_layer" in key]
    if bands:
        bands.sort(key=lambda key: int(key.rpartition(".")[2]))
        gradients[bands[0].rpartition(".")[0]] = torch.cat([gradients.pop(key) for key in bands], 1)
    return gradients


def read_gradients(path, exact):
    with path.open("rb") as file:
        header = json.loads(file.readline())
        values = bytearray(path.stat().st_size - file.tell())
        file.readinto(values)
    path.unlink()
    flat = torch.frombuffer(values, dtype=torch.float32).to(PEER)
    wholes = [exact.get(key, exact.get(key.rpartition(".")[0])) for key in header["names"]]
    parts = flat.split(header["sizes"])
    gradients = join_bands(
        {
            key: part.view(len(whole), -1)
            for key, whole, part in zip(header["names"], wholes, parts, strict=True)
        }
    )
    assert sorted(gradients) == sorted(exact)
    return header, gradients


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    with ThreadPoolExecutor(8 if PEER == "cuda" else 1) as pool:
        yield Case(request.param, tmp_path_factory.mktemp(request.param), pool)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_gradient_is_within_twice_autocasts_error(case, device, precision):
    loss, exact, peer_errors, dumps = case.gradients
    header, gradients = read_gradients(dumps[device, precision].result(), exact)
    ours, theirs = errors(gradients, exact), peer_errors[precision]
    ratios = {key: ours[key] / theirs[key] for key in exact}
    worst = max(ratios, key=ratios.get)
    plain = {f"{x['kernel']} {x['detail']}" for x in header["launches"] if not x["matrix_units"]}
    on_units = sum(launch["matrix_units"] for launch in header["launches"])
    print(
        f"\n{case.name} on {device} in {precision}: loss {header['loss']:.5f} (f64 {loss:.5f}); "
        f"median error of {len(exact)} gradients {median(ours.values()):.2e} "
        f"(autocast {median(theirs.values()):.2e}); worst ratio {ratios[worst]:.2f}, {worst}; "
        f"{on_units} of {len(header['launches'])} products and attentions on matrix units"
    )
    assert header["loss"] == pytest.approx(loss, rel=1e-3)
    assert not {key: ratio for key, ratio in ratios.items() if not ratio <= 2}
    all_on_units = case.full and not device.startswith("webgpu")  # which has none
    if all_on_units:
        assert not plain
    if all_on_units or header["has_matrix_units"]:
        assert on_units


@pytest.mark.parametrize("name", CASES)
def test_lora_on_a_bf16_base_is_within_twice_pefts_error(name, device, tmp_path):
    """Both keep the residual stream in bf16 here."""
    model = fresh_model(name, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "model")
    targets = linear_layers(name.removesuffix("-family")) if "family" in name else "all-linear"
    lora = peft.LoraConfig(
        r=8, lora_alpha=12, target_modules=targets, fan_in_fan_out="gpt2" in name
    )
    model = peft.get_peft_model(model, lora).eval()
    trained = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    for key, weight in trained.items():
        if "lora_B" in key:
            torch.nn.init.normal_(weight, std=0.01)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    examples = random_examples(model.config.vocab_size, "full" in name)
    data = write_records(tmp_path / "ids.jsonl", examples)
    with (tmp_path / "gradients").open("wb") as output:
        line = [GRADIENTS, device, "bf16", tmp_path / "model", data, tmp_path / "adapter"]
        subprocess.run(line, stdout=output, check=True)

    def gradients(autocast):
        model.zero_grad()
        mean_loss(model, examples, autocast).backward()
        return {
            key.removeprefix("base_model.model.").replace(".default", ""): weight.grad.clone()
            for key, weight in trained.items()
        }

    rounded = gradients(torch.bfloat16)
    model.double()
    exact = gradients(None)
    ours = errors(read_gradients(tmp_path / "gradients", exact)[1], exact)
    ratios = {key: ours[key] / error for key, error in errors(rounded, exact).items()}
    middle, worst = median(ratios.values()), max(ratios.values())
    print(f"\n{name} on {device}: median ratio {middle:.2f}, worst {worst:.2f}")
    assert not {key: ratio for key, ratio in ratios.items() if not ratio <= 2}


def test_the_loss_curve_follows_pytorchs(case, device):
    want, runs = case.curves
    got = runs[device].result()
    gaps = [abs(ours - theirs) / theirs for ours, theirs in zip(got, want, strict=True)]
    print(f"\n{case.name} on {device}: largest gap {max(gaps):.2%}, mean {mean(gaps):.3%}")
    for step in [1, *range(10, len(want) + 1, 10)]:
        print(f"  step {step:3}: {got[step - 1]:.4f}, PyTorch {want[step - 1]:.4f}")
    assert got == pytest.approx(want, rel=0.01)
    assert got[-1] < 0.95 * got[0]
