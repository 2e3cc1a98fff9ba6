"""Classifiers and embedding models, from a file to a result."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
from harness import refusal, result, run, write_lines
from test_cluster import on_ranks

WORDS = {"fruit": "apple pear plum fig", "<b>tool": "saw drill axe file", "7": "red blue green"}
FILLERS = "the a one some"
CONFIG = {
    "model_type": "bert",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 24,
    "vocab_size": 24,
    "initializer_range": 0.1,
}
STILL = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
FAST = "--threads 1 --lr 3e-3"


def sentence(rng, label):
    words = [*rng.choices(FILLERS.split(), k=rng.randrange(5)), rng.choice(WORDS[label].split())]
    return " ".join(rng.sample(words, len(words)))


def make_model(folder, **settings):
    Path("words").mkdir(exist_ok=True)
    vocab = f"[PAD] [UNK] [CLS] [SEP] {FILLERS} {' '.join(WORDS.values())}"
    Path("words/vocab.txt").write_text(vocab.replace(" ", "\n"))
    Path("bert.json").write_text(json.dumps(CONFIG | settings))
    run(f"export --model bert.json --tokenizer words --out {folder}")


@pytest.fixture(autouse=True)
def _files(_samples):
    rng = random.Random(0)
    labels = rng.choices(list(WORDS), k=96)
    write_lines("labelled.jsonl", [{"text": sentence(rng, x), "label": x} for x in labels])
    pairs = [{"anchor": sentence(rng, x), "positive": WORDS[x]} for x in labels]
    write_lines("matching.jsonl", pairs)
    make_model("bert")


def losses(folder):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def test_a_classifier_learns_and_is_measured():
    done = run(f"train --model bert --data labelled.jsonl --eval-fraction 0.25 --out out {FAST}")
    assert "Held out: accuracy 100.0%, macro F1 100.0%" in done.stdout
    assert "ingot predict --model out" in done.stdout
    page = Path("out/report.html").read_text()
    assert "Confusion matrix" in page
    assert "2. &#60;b&#62;tool" in page
    Path("new.csv").write_text("id,words\n1,the saw\n2,\n3,green\n4,a pear\n")
    line = "predict --model out --data new.csv --text-field words"
    assert "line 3: 'words' is empty" in refusal(line)
    Path("new.csv").write_text("id,words\n1,the saw\n3,green\n4,a pear\n")
    found = result(line)
    assert [row["label"] for row in found] == ["<b>tool", "7", "fruit"]
    assert all(sum(row["scores"].values()) == pytest.approx(1) for row in found)
    assert [row.split("\t")[0] for row in run(line).stdout.splitlines()] == [
        row["label"] for row in found
    ]
    shown = run("eval --model out --data labelled.jsonl").stdout
    assert "accuracy 100.0%" in shown
    assert "Each row is a label" in shown
    write_lines("odd.jsonl", [{"text": "saw", "label": "bird"}])
    said = refusal("eval --model out --data odd.jsonl")
    assert "odd.jsonl, line 1: the label is 'bird', which is none of the model's 3" in said


def test_only_the_training_data_gives_classes():
    Path("held.csv").write_text("text,label\nsaw saw fig,fruit\nfig fig fig,friut\n")
    line = "train --steps 1 --eval-data held.csv --data"
    said = refusal(f"{line} labelled.jsonl --model bert --out out")
    assert "held.csv, line 3: the label is 'friut', which is none of the training data's 3" in said
    assert not Path("out").exists()

    # Every class has one example, so the held-out ones are held out whole.
    Path("rare.csv").write_text("text,label\nsaw,a\nfig,b\nred,c\naxe,fruit\n")
    run("train --model bert --data rare.csv --eval-fraction 0.5 --steps 1 --out four")
    assert len(json.loads(Path("four/config.json").read_text())["id2label"]) == 4

    # A head that is kept may know classes that the training data lacks.
    Path("two.csv").write_text("text,label\nsaw,a\nfig,b\n")
    said = refusal(f"{line} two.csv --model four --out out")
    assert "held.csv, line 3: the label is 'friut', which is none of the model's 4" in said


def test_the_trained_parameters_include_a_new_head():
    done = run("train --model bert --data labelled.jsonl --lora 2 --steps 1 --out out")
    saved = Path("out/adapter_model.safetensors").read_bytes()
    header = json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])
    count = sum(math.prod(entry["shape"]) for entry in header.values() if "shape" in entry)
    assert any("classifier" in name for name in header)
    assert f" {count:,} parameters trained" in done.stderr


def test_results_line_up_with_rows():
    run("train --model bert --data labelled.jsonl --steps 1 --out out")
    for line in ("predict --model out --data new.csv", "embed --model bert --data new.csv"):
        for table in ("text\nsaw\n\nfig\n", 'text\nsaw\n""\nfig\n', "id,text\n1,saw\n,\n3,fig\n"):
            Path("new.csv").write_text(table)
            assert "new.csv, line 3: the row is empty" in refusal(line)
        for table in ("text\nsaw\nfig\n\n\n", "id,text\n1,saw\n\n2,fig\n,\n"):
            Path("new.csv").write_text(table)
            assert len(result(line)) == 2
        Path("new.txt").write_text("saw\n\nfig\n")
        assert "is plain text" in refusal(line.replace(".csv", ".txt"))


def test_an_embedding_model_learns_and_is_measured():
    """Only three positives differ, and their copies would hold the loss above 1."""
    line = f"train --model bert --data matching.jsonl --eval-fraction 0.25 --out out {FAST}"
    done = run(f"{line} --steps 40 --dtype bf16")
    assert "Held out: recall@1 100.0%" in done.stdout
    assert "Recall@5" in Path("out/report.html").read_text()
    assert losses("out")[-1] < 0.3
    write_lines("texts.jsonl", [{"text": "a saw"}, {"text": "saw"}])
    whole, bare = result("embed --model out --data texts.jsonl")
    prefixed = run("embed --model out --data texts.jsonl --prompt", "a ").stdout.splitlines()
    assert json.loads(prefixed[1]) == pytest.approx(whole, abs=1e-5)
    assert bare != pytest.approx(whole, abs=1e-3)
    settings = {"prompts": {"q": "a "}, "default_prompt_name": "q"}
    Path("out/config_sentence_transformers.json").write_text(json.dumps(settings))
    assert result("embed --model out --data texts.jsonl")[1] == pytest.approx(whole, abs=1e-5)


@pytest.mark.parametrize("data", ["labelled.jsonl", "matching.jsonl --lora 2"])
def test_a_resumed_run_draws_the_same_dropout(data):
    line = f"train --model bert --data {data} --steps 6 --batch-size 8 --micro-tokens 40 {FAST}"
    run(f"{line} --out whole --save-every 4")
    shutil.copytree("whole", "cut")
    (weights,) = Path("cut").glob("*.safetensors")
    weights.unlink()
    record = json.loads(Path("cut/checkpoints/run.json").read_text())
    del record["finished"]
    Path("cut/checkpoints/run.json").write_text(json.dumps(record))
    assert "resuming after step 4" in run(f"{line} --out cut --resume").stderr
    assert weights.read_bytes() == Path("whole", weights.name).read_bytes()


@pytest.mark.parametrize("key", STILL)
def test_dropout_applies_only_in_training(key):
    make_model("dropping", **STILL | {key: 0.3})
    make_model("still", **STILL)
    line = "train --data matching.jsonl --eval-data matching.jsonl --steps 1 --lr 0"
    dropping, still = (result(f"{line} --model {x} --out {x}-out") for x in ("dropping", "still"))
    assert dropping["eval_loss"] == still["eval_loss"]
    assert dropping["loss"] != pytest.approx(still["loss"], rel=1e-5)


@pytest.mark.parametrize("data", ["labelled.jsonl", "matching.jsonl"])
def test_passes_budgets_and_ranks_change_nothing(data):
    make_model("still", **STILL)
    line = f"train --model still --data {data} --eval-fraction 0.2 --steps 4 --batch-size 24 {FAST}"
    whole = result(f"{line} --out whole")
    budget = whole["planned_bytes"] * 3 // 4
    assert result(f"{line} --out small --memory {budget}")["peak_bytes"] <= budget
    assert losses("small") == pytest.approx(losses("whole"), rel=1e-4)
    shown, _ = on_ranks(2, f"{line} --out ranks")
    assert losses("ranks") == pytest.approx(losses("whole"), rel=1e-4)
    assert "Held out: " in shown
    on_ranks(2, f"{line} --out shards --shard-weights --micro-tokens 40")
    assert losses("shards") == pytest.approx(losses("whole"), rel=1e-4)


def test_records_as_people_save_them():
    Path("table.csv").write_text("sentence1,sentence2,stars\nsaw,the fig,10.0\nred,, 2\naxe,a,\n")
    done = run("tokenize --model bert --data table.csv --label-field stars --json")
    assert "'stars' is empty; dropped 1" in done.stderr
    pair, single = json.loads(done.stdout)
    assert (pair["label"], pair["token_type_ids"]) == ("10", [0, 0, 0, 1, 1, 1])
    assert (single["label"], single["input_ids"]) == ("2", [2, 16, 3])
    padded = {"input_ids": [*pair["input_ids"], 0], "attention_mask": [1] * 6 + [0], "label": 10}
    write_lines("ids.jsonl", [padded | {"token_type_ids": [*pair["token_type_ids"], 0]}])
    assert result("tokenize --model bert --data ids.jsonl") == [pair]
    run("train --model bert --data table.csv --label-field stars --out out --steps 1")
    assert json.loads(Path("out/config.json").read_text())["id2label"] == {"0": "2", "1": "10"}

    several = {"query": "a", "positive": "saw", "negative_1": "fig", "negatives": ["red", ""]}
    write_lines("mixed.jsonl", [several, {"anchor": "the", "positive": "axe"}])
    roles = [row["role"] for row in result("tokenize --model bert --data mixed.jsonl")]
    assert roles == ["anchor", "positive", "negative", "negative", "anchor", "positive"]
    assert math.isfinite(result("train --model bert --data mixed.jsonl --out mixed")["loss"])


def test_what_cannot_work_is_refused():
    for label, words in (([1, 2], "several classes"), (0.5, "regression"), ("x", "two classes")):
        write_lines("bad.jsonl", [{"text": "saw", "label": label}])
        assert words in refusal("train --model bert --data bad.jsonl --out out")
    write_lines("ids.jsonl", [{"input_ids": [2, 5, 3]}])
    cases = {
        "predict --model bert --data labelled.jsonl": "is no classifier",
        "embed --model bert --data matching.jsonl": "name yours with --text-field",
        "embed --model bert --data story.txt": "is plain text",
        "embed --model bert --data labelled.jsonl --max-length 2": "leaves no room",
        "train --model bert --data pairs.jsonl --out out": "needs 'text' and 'label'",
        "train --model bert --data ids.jsonl --objective sft --out out": "the next token",
        "train --model bert --data matching.jsonl --batch-size 1 --out out": "at least 2 examples",
        "train --model model --data labelled.jsonl --out out": "--objective classify",
        "generate --model bert --prompt saw": "cannot generate text",
        "export --model bert --out bert.gguf": "cannot be exported as GGUF",
    }
    for line, words in cases.items():
        assert words in refusal(line), line


def test_modules_that_ingot_lacks_are_refused():
    line = "embed --model bert --data labelled.jsonl"
    modules = json.loads(Path("bert/modules.json").read_text())
    for extra, words in (
        ({"type": "sentence_transformers.models.LSTM"}, "LSTM is not supported"),
        ({"type": "sentence_transformers.models.Dense", "path": "../words"}, "inside the model's"),
    ):
        Path("bert/modules.json").write_text(json.dumps([*modules, extra]))
        assert words in refusal(line)
    Path("bert/modules.json").write_text(json.dumps(modules))
    Path("bert/1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    assert "one of cls, mean and lasttoken" in refusal(line)
