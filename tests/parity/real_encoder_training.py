"""Tunes MiniLM to classify and to embed, here and in PyTorch, and compares the held-out results.

    python tests/parity/real_encoder_training.py WORK [--wordnet /usr/share/wordnet]

The data is Princeton's WordNet, from Debian's wordnet-base. The classifier says which of six kinds
of noun a definition is of, and the embedding model finds a word's definition. Both sides have the
same settings and order, and draw their own dropout and first weights for the head.
"""

import argparse
import random
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers
from command import ingot, write_records
from reference import Recipe, train
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

KINDS = {
    "04": "act",
    "06": "artifact",
    "07": "attribute",
    "09": "cognition",
    "10": "communication",
    "26": "state",
}
CLASSES = sorted(KINDS.values())
HELD_OUT = 1000
MARGIN = 0.03  # about twice the standard error of a share of that many

Record = dict[str, str]


def read_nouns(folder: Path) -> list[tuple[str, str, str]]:
    """Each noun's kind, first word and definition, in a random order."""
    nouns = []
    for line in (folder / "data.noun").read_text().splitlines():
        fields, _, gloss = line.partition(" | ")
        if gloss and fields.split()[1] in KINDS:
            _, kind, _, _, word, *_ = fields.split()
            nouns.append((KINDS[kind], word.replace("_", " "), gloss.split(";")[0].strip()))
    nouns = list({noun[2]: noun for noun in nouns}.values())
    random.Random(0).shuffle(nouns)
    return nouns


@torch.no_grad()  # type: ignore[untyped-decorator]
def accuracy(model: Any, tokenizer: Any, records: list[Record]) -> float:
    right = 0
    for start in range(0, len(records), 50):
        batch = sorted(records, key=lambda record: len(record["text"]))[start : start + 50]
        inputs = tokenizer([record["text"] for record in batch], padding=True, return_tensors="pt")
        chosen = model.eval()(**inputs).logits.argmax(1).tolist()
        right += sum(CLASSES[i] == record["label"] for i, record in zip(chosen, batch, strict=True))
    return right / len(records)


def recall(model: Any, records: list[Record]) -> float:
    anchors, positives = (model.encode([r[key] for r in records]) for key in ("anchor", "positive"))
    nearest = model.similarity(anchors, positives).argmax(1)
    return float((nearest == torch.arange(len(records))).double().mean())


def tune_here(name: str, records: list[Record], recipe: Recipe, out: Path, device: str) -> float:
    data = write_records(out.with_suffix(".jsonl"), records[HELD_OUT:])
    held_out = write_records(out.with_suffix(".held-out.jsonl"), records[:HELD_OUT])
    flags = {**asdict(recipe), "no_shuffle": True, "overwrite": True, "device": device}
    ingot("train", model=name, data=data, out=out, **flags)
    return float(ingot("eval", model=out, data=held_out, device=device)["accuracy"])


def classify(
    name: str, records: list[Record], out: Path, device: str
) -> tuple[float, float, float]:
    recipe = Recipe(steps=100, batch_size=16, lr=1e-4, warmup=5, weight_decay=0, clip=1)
    records = records[: HELD_OUT + recipe.steps * recipe.batch_size]
    ours = tune_here(name, records, recipe, out, device)
    auto = transformers.AutoModelForSequenceClassification
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    reloaded = accuracy(auto.from_pretrained(out), tokenizer, records[:HELD_OUT])

    def loss(model: Any, batch: list[Record], _: Any) -> Any:
        inputs = tokenizer([record["text"] for record in batch], padding=True, return_tensors="pt")
        return model(**inputs, labels=torch.tensor([CLASSES.index(r["label"]) for r in batch])).loss

    model = auto.from_pretrained(name, num_labels=len(CLASSES))
    train(model, records[HELD_OUT:], recipe, loss_of=loss, dropout=True)
    return ours, reloaded, accuracy(model, tokenizer, records[:HELD_OUT])


def embed(name: str, records: list[Record], out: Path, device: str) -> tuple[float, float, float]:
    recipe = Recipe(steps=40, batch_size=64, lr=5e-5, warmup=3, weight_decay=0, clip=1)
    records = records[: HELD_OUT + recipe.steps * recipe.batch_size]
    ours = tune_here(name, records, recipe, out, device)
    reloaded = recall(SentenceTransformer(str(out), device="cpu"), records[:HELD_OUT])

    def loss(model: Any, batch: list[Record], _: Any) -> Any:
        columns = [model.preprocess([record[key] for record in batch]) for key in batch[0]]
        return MultipleNegativesRankingLoss(model)(columns, None)

    model = SentenceTransformer(name, device="cpu")
    print(f"embed: {recall(model, records[:HELD_OUT]):.1%} before tuning")
    train(model, records[HELD_OUT:], recipe, loss_of=loss, dropout=True)
    return ours, reloaded, recall(model, records[:HELD_OUT])


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a folder for the results")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    nouns = read_nouns(given.wordnet)
    labelled = [{"text": gloss, "label": kind} for kind, _, gloss in nouns]
    pairs = [{"anchor": word, "positive": gloss} for _, word, gloss in nouns]
    passed = True
    for job, records in (classify, labelled), (embed, pairs):
        ours, reloaded, theirs = job(given.model, records, given.work / job.__name__, given.device)
        print(
            f"{job.__name__}: {ours:.1%} here, {reloaded:.1%} loaded in Python,"
            f" {theirs:.1%} tuned in PyTorch",
            flush=True,
        )
        passed &= ours > theirs - MARGIN and abs(ours - reloaded) < 0.003
    if not passed:
        sys.exit("the results differ")


if __name__ == "__main__":
    main()
