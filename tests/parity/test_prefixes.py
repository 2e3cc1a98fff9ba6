"""Training on prefix trees against transformers, which computes every sequence apart."""

import functools
import random
from dataclasses import asdict
from types import SimpleNamespace

import peft
import pytest
from command import ingot, read_metrics, write_records
from reference import IGNORED, Recipe, evaluate, train
from tiny import FAMILIES, MODELS, RECURRENT, VOCABULARY, load_model, save_model, shake


def make_examples():
    source = random.Random(3)
    system, turn, answer, other, tail = (
        [source.randrange(VOCABULARY) for _ in range(length)] for length in (23, 11, 13, 17, 19)
    )

    def example(ids, prompt):
        return {"input_ids": ids, "labels": [IGNORED] * prompt + ids[prompt:]}

    relabelled = example(system + turn, 0)
    relabelled["labels"][15] = 7
    examples = [
        # Nested prefixes. What one example trains on is the history of the next.
        example(system + turn + answer, 34),
        example(system + turn + answer + tail, 47),
        example(system + turn + other, 34),
        example(system + tail, 23),
        # Targets inside the shared stretch, identical examples, and a label that is no next id.
        example(system + turn + other, 0),
        example(system + other, 5),
        example(system + other, 5),
        relabelled,
        # A prefix of the others, a second tree, and the same tokens at other positions.
        example(system[:9], 0),
        example(other + answer, 0),
        example(other + tail, 17),
        example(system[1:] + turn, 0),
    ]
    return examples + source.sample(examples, 5)


EXAMPLES = make_examples()
RECIPE = Recipe(steps=6, batch_size=12, lr=3e-3, warmup=2, weight_decay=0.1, clip=1.0)
TOKENS = 3 * sum(len(example["input_ids"]) for example in EXAMPLES)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("data") / "ids.jsonl", EXAMPLES)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    @functools.cache
    def run(name, adapted):
        folder = tmp_path_factory.mktemp(name)
        start = {"model": save_model(MODELS[name], folder / "base")}
        model = load_model(start["model"])
        if adapted:
            model = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules="all-linear"))
            shake([weight for weight in model.parameters() if weight.requires_grad])
            start["adapter"] = folder / "adapter"
            model.save_pretrained(start["adapter"])
        losses, norms = train(model, EXAMPLES, RECIPE)
        final = evaluate(model, EXAMPLES)
        return SimpleNamespace(start=start, losses=losses, norms=norms, final=final)

    return run


def computed_share(want, out, data, **flags):
    """Checks a run against the reference, and gives the share of its tokens that it computed."""
    flags |= {**asdict(RECIPE), "no_shuffle": True, "precision": "f32", "keep": "last"}
    result = ingot("train", **want.start, data=data, eval_data=data, out=out, **flags)
    assert read_metrics(out, "loss") == pytest.approx(want.losses, rel=1e-4)
    assert read_metrics(out, "grad_norm") == pytest.approx(want.norms, rel=1e-3)
    assert result["eval_loss"] == pytest.approx(want.final, rel=1e-4)
    assert result["tokens"] == TOKENS
    return result["computed_tokens"] / TOKENS


# Among them are learned positions, and windows shorter than a prefix and longer than a branch.
@pytest.mark.parametrize("name", FAMILIES)
def test_trees_match_transformers(name, device, data, reference_run, tmp_path):
    share = computed_share(reference_run(name, False), tmp_path / "out", data, device=device)
    assert share == 1 if name in RECURRENT else share < 0.6


@pytest.mark.parametrize(
    ("adapted", "flags"),
    [
        (False, {"share_prefixes": "off"}),
        (False, {"micro_tokens": 90}),
        (False, {"recompute": "on"}),
        (True, {}),
        (True, {"recompute": "on", "micro_tokens": 90}),
    ],
    ids=str,
)
def test_settings_change_only_the_work(adapted, flags, device, data, reference_run, tmp_path):
    want = reference_run("gemma4", adapted)
    share = computed_share(want, tmp_path / "out", data, device=device, **flags)
    assert share == 1 if "share_prefixes" in flags else share < 0.7
