"""Preference pairs: their forms, and what a run keeps of its reference."""

import math
import shutil
from pathlib import Path

import pytest
from harness import (
    END,
    PAIRS,
    TURN,
    forget_the_end,
    metrics,
    refusal,
    result,
    run,
    weights,
    write_lines,
)

TRAIN = "train --model model --data prefs.jsonl --lr 1e-2 --batch-size 3 --samples 0"
REFERENCE = "checkpoints/reference.safetensors"


@pytest.fixture(autouse=True)
def _prefs(_samples):
    write_lines(
        "prefs.jsonl", [{"prompt": p, "chosen": c, "rejected": c.upper()} for p, c in PAIRS]
    )
    write_lines("held.jsonl", [{"prompt": "sea:", "chosen": "blue", "rejected": "BLUE"}])


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def sides(record, flags=""):
    """Each sequence as text, with the part that is trained on in brackets."""
    write_lines("one.jsonl", [record])
    shown = []
    for row in result(f"tokenize --model model --data one.jsonl {flags}"):
        text = [{END: "$", TURN: "^"}.get(n) or chr(n) for n in row["input_ids"]]
        first = next(i for i, label in enumerate(row["labels"]) if i and label >= 0)
        shown.append(f"{''.join(text[:first])}[{''.join(text[first:])}]")
    return shown


CHATS = ["^user\nQ$^assistant\n[A$]", "^user\nQ$^assistant\n[R$]"]
WHOLE = {"chosen": [user("Q"), assistant("A")], "rejected": [user("Q"), assistant("R")]}


@pytest.mark.parametrize(
    ("record", "flags", "want"),
    [
        ({"prompt": "Q", "chosen": "A", "rejected": "R"}, "", ["Q[A$]", "Q[R$]"]),
        ({"ask": "Q", "Chosen": "A", "rejected": "R"}, "--prompt-field ask --chat", CHATS),
        ({"chosen": "Q: yes", "rejected": "Q: no"}, "", ["Q: [yes$]", "Q: [no$]"]),
        ({"prompt_ids": [81], "chosen_ids": [65], "rejected_ids": [82]}, "", ["Q[A]", "Q[R]"]),
        ({"prompt": [user("Q")], "chosen": [assistant("A")], "rejected": "R"}, "", CHATS),
        (
            {"conversations": [user("Q")], "chosen": assistant("A"), "rejected": "R"},
            "--objective dpo",
            CHATS,
        ),
        ({"question": "Q", "chosen": "A", "rejected": "R", "chosen_rating": 5}, "", CHATS),
        (WHOLE, "", CHATS),
        ({"prompt": "Q", "messages": WHOLE["chosen"], **WHOLE}, "--objective dpo", CHATS),
    ],
)
def test_pairs_are_read_as_people_save_them(record, flags, want):
    assert sides(record, flags) == want


@pytest.mark.parametrize(
    ("record", "flags", "words"),
    [
        (
            {"messages": WHOLE["chosen"], **WHOLE},
            "",
            "both sft and dpo; choose one with --objective",
        ),
        ({"prompt": "Q", "completion": "A"}, "--objective dpo", "needs 'chosen' and 'rejected'"),
        ({**WHOLE, "rejected": [user("P"), assistant("R")]}, "", "must be the same chat"),
        ({"chosen": [assistant("A")], "rejected": [assistant("R")]}, "", "no 'prompt'"),
        ({"prompt": "Q", "chosen": "A", "rejected": "R", "image": "a.png"}, "", "an image"),
    ],
)
def test_a_doubtful_pair_is_refused_by_its_line(record, flags, words):
    write_lines("one.jsonl", [record])
    message = refusal(f"tokenize --model model --data one.jsonl {flags}")
    assert "one.jsonl, line 1" in message
    assert words in message


def test_a_pair_is_kept_whole_or_dropped():
    Path("prefs.csv").write_text(
        "prompt,chosen,rejected\nQ,A,R\nQ,A,\nlong prompt,A,R\nQ,long answer,R\n"
    )
    rows = result("tokenize --model model --data prefs.csv --max-length 6")
    assert [len(row["input_ids"]) for row in rows] == [3, 3, 6, 3]


def test_settings_of_other_objectives_are_refused():
    assert "--beta does nothing" in refusal("plan --model model --data pairs.jsonl --beta 0.1")
    assert "learns nothing" in refusal(f"{TRAIN} --out out --beta 0", status=2)
    assert "needs 'chosen'" in refusal(f"{TRAIN} --out out --eval-data pairs.jsonl")
    assert "not plain text" in refusal("plan --model model --data story.txt --objective dpo")
    assert "--eval-data" in refusal("eval --model model --data prefs.jsonl")


def test_a_run_learns_the_preference_and_reports_it():
    done = result(
        f"{TRAIN} --lora 4 --lora-dropout 0.5 --steps 12 --eval-data held.jsonl --out out"
    )
    first = metrics("out")[0]
    assert (first["loss"], first["margin"]) == (pytest.approx(math.log(2)), 0)
    assert done["objective"] == "dpo"
    assert (done["eval_pair_accuracy_before"], done["eval_pair_accuracy"]) == (0, 1)
    assert done["eval_margin"] > 0.1
    assert done["computed_tokens"] < done["tokens"]
    assert done["allocations_after_first_step"] == 0
    assert done["peak_bytes"] <= done["planned_bytes"] * 1.02
    page = Path("out/report.html").read_text()
    assert "Reward margin" in page
    assert "<dt>Beta</dt><dd>0.1</dd>" in page
    assert "100.0%" in page


def test_samples_show_the_chosen_answer():
    shown = run(f"{TRAIN} --steps 1 --samples 1 --out out").stderr
    assert "blue" in shown
    assert "BLUE" not in shown


@pytest.mark.parametrize("damage", [None, b"", b"not a file of tensors"])
def test_a_resumed_run_has_the_same_reference(damage):
    line = f"{TRAIN} --steps 5 --save-every 3 --eval-data held.jsonl"
    whole = result(f"{line} --out whole")
    shutil.copytree("whole", "out")
    forget_the_end("out")
    if damage is not None:
        Path("out", REFERENCE).write_bytes(damage)
    said = run(f"{line} --out out --resume").stderr
    assert "resuming after step 3" in said
    assert ("computing the reference" in said) == (damage is not None)
    assert weights("out") == weights("whole")
    assert Path("out", REFERENCE).read_bytes() == Path("whole", REFERENCE).read_bytes()
    again = result(f"{line} --out out --resume")
    for key in "margin", "eval_margin", "eval_margin_before":
        assert again[key] == pytest.approx(whole[key])
    assert "beta was 0.1 and is now 0.3" in refusal(f"{line} --out out --resume --beta 0.3")


def test_a_run_that_replaces_one_leaves_no_reference():
    run(f"{TRAIN} --steps 1 --out out")
    run("train --model model --data pairs.jsonl --steps 1 --samples 0 --out out --overwrite")
    assert not Path("out", REFERENCE).exists()
