"""Classifiers against transformers and PEFT, and embedding models against sentence-transformers."""

import json
import shutil
from dataclasses import asdict

import peft
import pytest
import torch
import transformers
from command import ingot, read_metrics, write_records
from packaging.version import Version
from reference import Recipe, train
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from tiny import shake
from tiny_encoders import ENCODERS, make_texts, save_encoder
from transformers import AutoModelForSequenceClassification as Classifier
from transformers.integrations.peft import MIN_PEFT_VERSION

# An epoch ends in a short step, and most steps take several passes.
RECIPE = Recipe(steps=10, batch_size=5, lr=1e-3, warmup=2, weight_decay=0.1, clip=1.0)
FLAGS = {**asdict(RECIPE), "no_shuffle": True, "precision": "f32", "micro_tokens": 90}
CLASSES = ["cold", "hot", "mild"]
LABELLED = [
    {"text": text, "label": CLASSES[len(text) % 3], **({"text_pair": second} if i % 2 else {})}
    for i, (text, second) in enumerate(zip(make_texts(13, 1), make_texts(13, 2), strict=True))
]
TRIPLES = [
    dict(zip(("anchor", "positive", "negative"), make_texts(3, seed), strict=True))
    for seed in range(10, 38)
]
TEXTS = make_texts(7, 3)


def encode(folder, records):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer(r["text"], r.get("text_pair"), truncation=True) for r in records]
    return tokenizer.pad(rows, return_tensors="pt")


def load_classifier(folder):
    if (folder / "adapter_config.json").exists():
        labels = json.loads((folder / "adapter_labels.json").read_text())
        return peft.AutoPeftModelForSequenceClassification.from_pretrained(folder, **labels)
    model, problems = Classifier.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return model


@torch.no_grad()
def probabilities(model, folder):
    return model.eval()(**encode(folder, LABELLED)).logits.softmax(1)


def check_predictions(folder, data, device, want):
    found = ingot("predict", model=folder, data=data, device=device, precision="f32")
    scores = torch.tensor([[row["scores"][name] for name in CLASSES] for row in found])
    torch.testing.assert_close(scores, want, atol=1e-5, rtol=1e-4)
    assert [row["label"] for row in found] == [CLASSES[i] for i in want.argmax(1)]


def check_steps(out, want):
    assert read_metrics(out, "loss") == pytest.approx(want[0], rel=1e-4)
    assert read_metrics(out, "grad_norm") == pytest.approx(want[1], rel=1e-3)


def check_classifier(name, device, folder, lora=None):
    base = save_encoder(name, folder / "base", Classifier, id2label=dict(enumerate(CLASSES)))
    start, model = {"model": base}, load_classifier(base)
    if lora:
        model = peft.get_peft_model(model, lora)
        shake([weight for weight in model.parameters() if weight.requires_grad])
        start["adapter"] = folder / "adapter"
        model.save_pretrained(start["adapter"])

    def loss(model, batch, _):
        labels = torch.tensor([CLASSES.index(record["label"]) for record in batch])
        return model(**encode(base, batch), labels=labels).loss

    want = train(model, LABELLED, RECIPE, loss_of=loss)
    data, out = write_records(folder / "data.jsonl", LABELLED), folder / "out"
    ingot("train", **start, data=data, out=out, device=device, **FLAGS)
    check_steps(out, want)
    reloaded = probabilities(load_classifier(out), out)
    torch.testing.assert_close(reloaded, probabilities(model, base), atol=1e-3, rtol=0)
    check_predictions(out, data, device, reloaded)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_classifier_matches_transformers(name, device, tmp_path):
    check_classifier(name, device, tmp_path)


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_an_adapted_classifier_matches_peft(name, device, tmp_path):
    """PEFT also adapts BERT's pooler, and the dense layer of ModernBERT's head."""
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=3, lora_alpha=5, target_modules="all-linear")
    check_classifier(name, device, tmp_path, lora)


@pytest.mark.parametrize("lora", [{}, {"lora": 2}], ids=["whole", "lora"])
@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "modernbert", "qwen3"])
def test_a_new_head_loads_in_python(name, lora, tmp_path):
    decodes = name == "qwen3"
    auto = transformers.AutoModelForCausalLM if decodes else transformers.AutoModelForMaskedLM
    base, out = save_encoder(name, tmp_path / "base", auto), tmp_path / "out"
    data = write_records(tmp_path / "data.jsonl", LABELLED)
    flags = {"objective": "classify"} if decodes else {}
    ingot("train", model=base, data=data, out=out, device="cpu", **flags, **lora, **FLAGS)
    want = probabilities(load_classifier(out), out)
    check_predictions(out, data, "cpu", want)
    if lora:
        ingot("export", model=out, out=tmp_path / "merged")
        merged = probabilities(load_classifier(tmp_path / "merged"), tmp_path / "merged")
        torch.testing.assert_close(merged, want, atol=1e-5, rtol=1e-4)


def save_embedder(name, folder):
    # Qwen3-Embedding's config names no padding token, whose row PyTorch would not train.
    settings = {"pad_token_id": None} if name == "qwen3" else {}
    bare = save_encoder(name, folder / "bare", transformers.AutoModel, **settings)
    body = modules.Transformer(str(bare), max_seq_length=33)
    width = body.get_embedding_dimension()
    mode = {"qwen3": "lasttoken", "modernbert": "cls"}.get(name, "mean")
    parts = [body, modules.Pooling(width, mode)]
    if name == "embeddinggemma":
        parts += [modules.Dense(width, 50), modules.Dense(50, 21, False, torch.nn.Identity())]
    parts += [modules.Normalize()] * (name != "bert")
    SentenceTransformer(modules=parts, device="cpu").save(
        str(folder / "base"), create_model_card=False
    )
    return folder / "base"


def load_embedder(folder):
    adapter = folder / "adapter_config.json"
    if adapter.exists() and Version(peft.__version__) < Version(MIN_PEFT_VERSION):
        # transformers cannot load an adapter through so old a PEFT, which is then asked directly.
        whole = folder.with_name("whole")
        shutil.copytree(folder, whole, ignore=shutil.ignore_patterns("adapter_*"))
        tuned = peft.AutoPeftModelForFeatureExtraction.from_pretrained(folder)
        tuned.merge_and_unload().save_pretrained(whole)
        folder = whole
    return SentenceTransformer(str(folder), device="cpu")


def check_embeddings(folder, device, tmp_path):
    want = load_embedder(folder).encode(TEXTS, convert_to_tensor=True)
    data = write_records(tmp_path / "texts.jsonl", [{"text": text} for text in TEXTS])
    found = ingot("embed", model=folder, data=data, device=device, precision="f32")
    torch.testing.assert_close(torch.tensor(found), want, atol=1e-5, rtol=1e-4)
    return want


def ranking_loss(model, batch, _):
    columns = [model.preprocess([record[key] for record in batch]) for key in batch[0]]
    return losses.MultipleNegativesRankingLoss(model)(columns, None)


@pytest.mark.parametrize("name", ["bert", "modernbert", "embeddinggemma", "qwen3"])
def test_an_embedder_matches_sentence_transformers(name, device, tmp_path):
    base, out = save_embedder(name, tmp_path), tmp_path / "out"
    records = [{key: r[key] for key in list(r)[: 2 + (name != "qwen3")]} for r in TRIPLES]
    model = load_embedder(base)
    want = train(model, records, RECIPE, loss_of=ranking_loss)
    data = write_records(tmp_path / "data.jsonl", records)
    ingot("train", model=base, data=data, out=out, device=device, **FLAGS)
    check_steps(out, want)
    reloaded = check_embeddings(out, device, tmp_path)
    torch.testing.assert_close(
        reloaded, model.encode(TEXTS, convert_to_tensor=True), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("name", ["bert", "embeddinggemma", "qwen3"])
def test_an_adapted_embedder_loads_in_sentence_transformers(name, tmp_path):
    """The decoder is a plain language model, which gets the pooling that the library would give."""
    base = (
        save_encoder(name, tmp_path / "base", transformers.AutoModelForCausalLM)
        if name == "qwen3"
        else save_embedder(name, tmp_path)
    )
    data, out = write_records(tmp_path / "data.jsonl", TRIPLES), tmp_path / "out"
    ingot("train", model=base, data=data, out=out, device="cpu", lora=2, max_length=33, **FLAGS)
    model = load_embedder(base).eval()
    model.max_seq_length = 33
    first = float(ranking_loss(model, TRIPLES[:5], None).detach())
    assert read_metrics(out, "loss")[0] == pytest.approx(first, rel=1e-4)
    tuned = check_embeddings(out, "cpu", tmp_path)
    assert (tuned - model.encode(TEXTS, convert_to_tensor=True)).abs().max() > 1e-3
    ingot("export", model=out, out=tmp_path / "merged")
    merged = check_embeddings(tmp_path / "merged", "cpu", tmp_path)
    torch.testing.assert_close(merged, tuned, atol=1e-5, rtol=1e-4)


def test_the_measures_are_those_of_the_libraries(tmp_path):
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
    from sklearn import metrics

    base = save_encoder("bert", tmp_path / "c", Classifier, id2label=dict(enumerate(CLASSES)))
    data, out = write_records(tmp_path / "labelled.jsonl", LABELLED), tmp_path / "out"
    ingot("train", model=base, data=data, out=out, device="cpu", steps=12, lr=2e-3)
    chosen = [row["label"] for row in ingot("predict", model=out, data=data, device="cpu")]
    labels = [record["label"] for record in LABELLED]
    found = ingot("eval", model=out, data=data, device="cpu")
    assert len(set(chosen)) > 1
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, chosen))
    assert found["accuracy"] < 1
    assert found["confusion"] == metrics.confusion_matrix(labels, chosen).tolist()
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, chosen, average="macro"))
    each = metrics.precision_recall_fscore_support(labels, chosen, zero_division=0)
    for key, want in zip(("precision", "recall", "f1", "examples"), each, strict=True):
        assert [row[key] for row in found["classes"]] == pytest.approx(want)

    base = save_embedder("bert", tmp_path)
    records = [*TRIPLES, {**TRIPLES[0], "anchor": "abc"}]
    corpus = {r[key]: r[key] for r in records for key in ("positive", "negative")}
    want = InformationRetrievalEvaluator(
        {r["anchor"]: r["anchor"] for r in records},
        corpus,
        {r["anchor"]: {r["positive"]} for r in records},
        mrr_at_k=[99],
    )(load_embedder(base))
    data = write_records(tmp_path / "triples.jsonl", records)
    found = ingot("eval", model=base, data=data, device="cpu")
    assert found["candidates"] == len(corpus)
    assert found["mrr"] == pytest.approx(want["cosine_mrr@99"])
    for k in 1, 5, 10:
        assert found[f"recall_at_{k}"] == pytest.approx(want[f"cosine_recall@{k}"])
