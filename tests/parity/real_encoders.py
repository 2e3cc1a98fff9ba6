"""Checks that published encoders give the outputs of transformers and sentence-transformers.

python tests/parity/real_encoders.py WORK [--classifiers NAME...] [--embedders NAME...]
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers
from command import ingot, write_records
from sentence_transformers import SentenceTransformer

TEXTS = [
    "A warm, funny film that I'd happily watch again.",
    "Two hours of my life that I won't get back...",
    "Café naïve: 12,5 € — ½ price? 你好，世界! Привет 😀",
    "",
    "It goes on, and on, and on. " * 70,  # is cut
]
CLASSIFIERS = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]
BOUND = 1e-4  # of the largest output


def classifier_error(name: str, work: Path, device: str) -> float:
    records = [{"text": text} for text in TEXTS]
    records += [{"text": TEXTS[0], "text_pair": text} for text in TEXTS if text]
    data = write_records(work / "texts.jsonl", records)
    found = ingot("predict", model=name, data=data, device=device, precision="f32")
    pipeline = transformers.pipeline("text-classification", name, device="cpu", top_k=None)
    wanted = pipeline(records, truncation=True)
    if [row["label"] for row in found] != [row[0]["label"] for row in wanted]:
        return 1
    pairs = zip(found, wanted, strict=True)
    return float(max(abs(a["scores"][b["label"]] - b["score"]) for a, row in pairs for b in row))


def embedder_error(name: str, work: Path, device: str) -> float:
    data = write_records(work / "texts.jsonl", [{"text": text} for text in TEXTS])
    found = torch.tensor(ingot("embed", model=name, data=data, device=device, precision="f32"))
    wanted = SentenceTransformer(name, device="cpu").encode(
        TEXTS, batch_size=1, convert_to_tensor=True
    )
    return float((found - wanted).abs().max() / wanted.abs().max())


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a folder for the data")
    parser.add_argument("--classifiers", nargs="*", default=CLASSIFIERS)
    parser.add_argument("--embedders", nargs="*", default=EMBEDDERS)
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    errors = []
    for names, error_of in (given.classifiers, classifier_error), (given.embedders, embedder_error):
        for name in names:
            errors.append(error_of(name, given.work, given.device))
            print(f"{name}: differs by {errors[-1]:.1e}", flush=True)
    if max(errors) > BOUND:
        sys.exit(f"some outputs differ by more than {BOUND}")


if __name__ == "__main__":
    main()
