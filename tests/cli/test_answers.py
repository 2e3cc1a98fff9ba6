"""Many prompts at once: `generate --data`, `eval --metric` and `train --metric`."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    END,
    PAIRS,
    command,
    forget_the_end,
    refusal,
    result,
    run,
    skip_under_wine,
    weights,
    write_lines,
)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_prompts(count):
    write_lines("prompts.jsonl", [{"prompt": f"{i}:" * (1 + i % 9)} for i in range(count)])


def test_every_form_of_record_is_answered_in_order(device, taught):
    asked = [{"role": "user", "content": "coal:"}]
    records = [
        {"prompt": "grass:"},
        {"messages": asked},
        {"prompt": "sky:", "completion": "x", "label": "colour"},
        {"messages": [*asked, {"role": "assistant", "content": "x", "weight": 0}]},
        {"input_ids": [*b"snow:"]},
        {"input_ids": [*b"sky:x"], "labels": [-100] * 4 + [120]},
        {"question": "snow:"},
        {"text": "coal:"},
    ]
    write_lines("mixed.jsonl", records)
    line = f"generate --model {taught} --data mixed.jsonl --temperature 0 --batch-size 3"
    found = result(line)
    want = ["green", "BLACK", "blue", "BLACK", "white", "blue", "WHITE", "black"]
    assert [answer["text"] for answer in found] == want
    assert (found[0]["ids"], found[0]["finish"]) == ([*b"green", END], "stop_token")
    assert [json.loads(text) for text in run(line).stdout.splitlines()] == found


def test_an_empty_row_is_not_skipped(taught):
    Path("ask.csv").write_text("prompt\ngrass:\n\nsnow:\n")
    assert "line 3: the row is empty" in refusal(f"generate --model {taught} --data ask.csv")


def test_eval_advises_only_flags_that_it_has(taught):
    write_lines("asked.jsonl", [{"prompt": "sky:", "completion": "blue"}])
    Path("scored.jsonl").write_text("earlier")
    line = f"eval --model {taught} --data asked.jsonl --metric exact --out scored.jsonl"
    said = refusal(line)
    assert "--overwrite" in said
    assert "resume" not in said
    assert result(f"{line} --overwrite")["accuracy"] == 1


def test_tables_chats_and_stop_texts(taught):
    Path("ask.csv").write_text("id,q\n1,grass:\n2,snow:\n")
    line = f"generate --model {taught} --data ask.csv --prompt-field q --temperature 0"
    assert [answer["text"] for answer in result(f"{line} --chat")] == ["GREEN", "WHITE"]
    found = result(f"{line} --stop ee --stop it")
    assert [(a["text"], a["finish"]) for a in found] == [("gr", "stop_text"), ("wh", "stop_text")]
    one = f"generate --model {taught} --prompt grass: --temperature 0 --stop en"
    assert run(one).stdout == "gre\n"


def test_draws_do_not_depend_on_the_batch():
    write_prompts(9)
    line = "generate --model model --data prompts.jsonl --max-tokens 30 --top-p 0.9 --count 2"
    found = result(f"{line} --batch-size 1")
    assert found == result(line) == result(f"{line} --batch-size 5") != result(f"{line} --seed 1")
    assert [(a["index"], a["repeat"]) for a in found] == [divmod(i, 2) for i in range(18)]
    assert found[0]["ids"] != found[1]["ids"]


def test_what_cannot_be_answered_is_refused_by_its_line():
    line = "generate --model model --data bad.jsonl --out answers.jsonl"
    cases = [
        ({"prompt": "a" * 96}, "96 that the model takes"),
        ({"input_ids": [258]}, "id 258"),
        ({"prompt": None}, "is empty"),
        ({"name": "a"}, "--prompt-field"),
        ({"prompt": "a", "context": "b"}, "--ignore-keys context"),
    ]
    for record, words in cases:
        write_lines("bad.jsonl", [{"prompt": "a"}, record])
        said = refusal(line)
        assert "bad.jsonl, line 2" in said
        assert words in said
    write_lines("bad.jsonl", [{"prompt": "a"}, {"prompt": "a" * 90}])
    said = refusal(f"{line} --memory 125K")
    assert "bad.jsonl, line 2" in said
    assert "fit in the memory" in said
    assert not Path("answers.jsonl").exists()
    assert "plain text" in refusal("generate --model model --data story.txt")
    assert "not both" in refusal("generate --model model --data a --prompt b", status=2)


def test_out_is_never_written_over_by_accident():
    write_prompts(3)
    line = "generate --model model --data prompts.jsonl --max-tokens 3 --out"
    assert result(f"{line} answers.jsonl") == read_lines("answers.jsonl")
    assert "--overwrite" in refusal(f"{line} answers.jsonl")
    assert "an input" in refusal(f"{line} prompts.jsonl --overwrite")
    assert "not an answer" in refusal(f"{line} pairs.jsonl --resume")
    assert "not an answer" in refusal(f"{line} story.txt --resume")
    assert run(f"{line} answers.jsonl --overwrite --count 2").stdout == ""
    assert len(read_lines("answers.jsonl")) == 6


def test_resuming_refuses_the_answers_of_another_job(taught):
    write_prompts(3)
    write_lines("other.jsonl", [{"prompt": "0:"}, {"prompt": "b"}, {"prompt": "c"}])
    flags = {"model": "model", "data": "prompts.jsonl", "max-tokens": 3, "seed": 1}

    def line(changes):
        words = " ".join(f"--{name} {value}" for name, value in (flags | changes).items())
        return f"generate {words} --out answers.jsonl --resume"

    run(line({}))
    whole = read_lines("answers.jsonl")
    write_lines("answers.jsonl", whole[:1])
    cases = [
        ({"model": taught}, "another model"),
        ({"seed": 2}, "other settings"),
        ({"data": "other.jsonl"}, "other prompts"),
        ({"max-tokens": 4}, "other settings"),
        ({"temperature": 0.3}, "other settings"),
        ({"stop": "a"}, "other settings"),
    ]
    for changes, words in cases:
        assert f"line 1: this answer comes from {words}" in refusal(line(changes))
        assert read_lines("answers.jsonl") == whole[:1]
    run(line({"batch-size": 1, "count": 2}))
    assert read_lines("answers.jsonl")[::2] == whole


def test_tools_reach_the_template():
    turns = "{% for m in messages %}{{ m.content }}:{% endfor %}"
    Path("plain.jinja").write_text(turns)
    Path("tools.jinja").write_text(
        "{% for t in tools or [] %}{{ t.function.name }},{% endfor %}" + turns
    )
    Path("tools.json").write_text(json.dumps([{"name": "add"}], indent=2), encoding="utf-8-sig")
    line = "generate --model model --max-tokens 12 --temperature 0 --chat-template tools.jinja"
    want = [result(f"{line} --prompt {text}") for text in ("add,hi:", "own,hi:", "hi:")]
    assert len({str(answer["ids"]) for answer in want}) == 3
    assert result(f"{line} --chat --prompt hi --tools tools.json")["ids"] == want[0]["ids"]
    write_lines("ask.jsonl", [{"question": "hi"}, {"question": "hi", "tools": [{"name": "own"}]}])
    found = result(f"{line} --data ask.jsonl --tools tools.json")
    assert [answer["ids"] for answer in found] == [answer["ids"] for answer in want[:2]]

    assert "without --chat" in refusal(f"{line} --prompt hi --tools tools.json", status=2)
    write_prompts(1)
    assert "the data has none" in refusal(f"{line} --data prompts.jsonl --tools tools.json")
    said = refusal("chat --model model --chat-template plain.jinja --tools tools.json")
    assert "leaves out --tools" in said
    for text, words in (("[\n{]", "line 2"), ("[]", "a list of tools"), ("[1]", "JSON objects")):
        Path("bad.json").write_text(text)
        said = refusal(f"{line} --chat --prompt hi --tools bad.json")
        assert "bad.json" in said
        assert words in said


def test_a_killed_job_keeps_its_answers_and_resumes():
    skip_under_wine("a program cannot be killed by a signal")
    write_prompts(1500)
    line = "generate --model model --data prompts.jsonl --max-tokens 40 --stop a --out"
    run(f"{line} whole.jsonl")
    whole = read_lines("whole.jsonl")
    assert [answer["index"] for answer in whole] == list(range(1500))

    # Standard output is never read, so the job blocks there before its end.
    cut = Path("cut.jsonl")
    with subprocess.Popen(command(f"{line} cut.jsonl --json"), stdout=subprocess.PIPE) as job:
        while job.poll() is None and not (cut.exists() and cut.stat().st_size > 20000):
            time.sleep(0.005)
        job.send_signal(signal.SIGKILL)
    kept = [json.loads(text) for text in cut.read_text().split("\n")[:-1]]
    assert 0 < len(kept) < 1500
    assert all(answer == whole[answer["index"]] for answer in kept)
    cut.write_text("".join(json.dumps(answer) + "\n" for answer in kept) + '{"index": 14')
    assert f"{1500 - len(kept):,} answers" in run(f"{line} cut.jsonl --resume").stderr
    assert read_lines("cut.jsonl") == whole


def test_memory_does_not_grow_with_the_prompts():
    skip_under_wine("its own memory would be measured")

    line = "generate --model model --data many.jsonl --max-tokens 1 --threads 1 --out o --overwrite"

    def peak_kib(count):
        write_lines("many.jsonl", [{"input_ids": [i % 250, i // 250 % 250]} for i in range(count)])
        with subprocess.Popen(command(line), stderr=subprocess.DEVNULL) as job:
            _, status, usage = os.wait4(job.pid, 0)
        assert status == 0
        assert len(Path("o").read_text().splitlines()) == count
        return usage.ru_maxrss

    if "__asan_init" in Path(command("")[0]).read_bytes().decode("latin-1"):
        pytest.skip("the address sanitizer keeps freed memory")
    # The prompts' two spools may hold 16 MiB each before they go to a file.
    assert peak_kib(100_000) < peak_kib(10_000) + 16 * 1024


def test_eval_scores_and_shows_misses(device, taught):
    records = [{"prompt": p, "completion": c} for p, c in PAIRS]
    records[1]["completion"] = "red"
    records[2] |= {"completion": "it is black", "answer": " black\n"}
    write_lines("test.jsonl", records)
    line = f"eval --model {taught} --data test.jsonl --metric"
    assert result(f"{line} exact --out scored.jsonl") == {"accuracy": 0.75, "examples": 4}
    assert [answer["right"] for answer in read_lines("scored.jsonl")] == [True, False, True, True]
    done = run(f"{line} exact")
    assert "75.0% right: 3 of 4" in done.stdout
    assert all(words in done.stderr for words in ("test.jsonl, line 2", "red", "green"))
    assert result(f"{line} regex:^b")["accuracy"] == 0.5
    assert 'line 1: the answer "blue" has no number' in refusal(f"{line} number")
    assert "exact, number, json" in refusal(f"{line} bleu")
    write_prompts(2)
    assert "line 1: there is no answer" in refusal(f"{line} exact".replace("test.j", "prompts.j"))


TRAIN = "train --model model --data pairs.jsonl --steps 150 --lr 1e-2 --threads 1 --save-every 100"


def test_train_scores_the_base_and_the_tuned_model():
    held_out = [{"prompt": p, "completion": f"{c}!", "answer": c} for p, c in PAIRS]
    held_out[0]["answer"] = "red"
    write_lines("held.jsonl", held_out)
    line = f"{TRAIN} --eval-data held.jsonl --keep last"
    scored = f"{line} --metric exact --max-tokens 8 --out scored"
    assert "75.0% right, from 0.0%" in run(scored).stdout
    assert "<b>75.0%</b><p class=note>from 0.0%" in Path("scored/report.html").read_text()
    assert "accuracy" not in result(f"{line} --out plain")
    assert weights("scored") == weights("plain")

    for _ in ("finished", "from its checkpoint"):
        found = result(f"{scored} --resume")
        assert (found["accuracy"], found["base_accuracy"]) == (0.75, 0)
        forget_the_end("scored")
    assert "metric was" in refusal(f"{line} --metric regex:a --out scored --resume")


def test_train_refuses_a_metric_that_it_could_not_report():
    assert "does nothing" in refusal(f"{TRAIN} --out a --metric exact", status=2)
    said = refusal(f"{TRAIN} --out a --metric number --eval-fraction 0.25")
    assert "pairs.jsonl, line" in said
    assert "no prompt" in refusal(f"{TRAIN} --out a --metric exact --eval-data story.txt")
