"""Learning from rewards: the built-in ones, and a program that may go wrong."""

import json
import sys
from pathlib import Path

import pytest
from harness import metrics, refusal, result, run, skip_under_wine, weights, write_lines

TRAIN = "train --model model --data asks.jsonl --lr 2e-2 --batch-size 3 --max-tokens 3 --samples 0"
DIGIT = "--reward regex:[0-9]"
# It goes wrong in the way that its first argument names, at the answer that the second counts.
JUDGE = """
import json, sys, time
for count, line in enumerate(sys.stdin, 1):
    with open("lines", "a") as lines:
        lines.write(line)
    how = sys.argv[1] if count == int(sys.argv[2]) else ""
    if how == "die":
        sys.exit(3)
    if how == "hang":
        time.sleep(600)
    print(how.replace("+", "\\n") or sum(json.loads(line)["ids"]) % 5, flush=True)
"""


@pytest.fixture(autouse=True)
def _asks(_samples):
    write_lines("asks.jsonl", [{"prompt": f"say {n}:", "answer": n} for n in range(7)])
    write_lines("held.jsonl", [{"prompt": f"say {n}:", "answer": n} for n in (8, 9)])
    Path("my judge.py").write_text(JUDGE)


def judge(how="none", count=0):
    skip_under_wine("it cannot start this machine's Python")
    return "--reward-command", f"'{sys.executable}' \"my judge.py\" {how} {count}"


def test_a_run_raises_the_reward_and_reports_it():
    done = result(f"{TRAIN} {DIGIT} --group-size 16 --steps 20 --eval-data held.jsonl --out out")
    lines = metrics("out")
    assert lines[0]["reward"] < 0.3 < 0.8 < lines[-1]["reward"]
    assert lines[0]["entropy"] == pytest.approx(5.5, abs=0.1)  # of 258 nearly equal tokens
    assert lines[-1]["entropy"] < 5
    assert all(2 < line["length"] <= 3 for line in lines)
    assert (done["objective"], done["eval_reward_before"], done["eval_reward"]) == ("grpo", 0, 1)
    assert done["tokens"] == sum(line["tokens"] for line in lines)
    assert done["peak_bytes"] <= done["planned_bytes"]
    page = Path("out/report.html").read_text()
    assert all(title in page for title in ("Reward", "Tokens in an answer", "Entropy"))
    assert "KL" not in page


def test_generation_fits_in_a_budget_that_training_fills():
    line = f"--model model --data asks.jsonl {DIGIT} --max-tokens 80 --lora 2 --steps 2"
    budget = result(f"plan {line}")["total_bytes"] // 8
    assert result(f"train {line} --memory {budget} --samples 0 --out out")["peak_bytes"] <= budget


@pytest.mark.parametrize(
    "flags", ["--lora 2 --quantize nf4", "--precision bf16 --recompute on", "--offload on"]
)
def test_savings_of_memory_leave_the_divergence_at_zero_until_the_weights_move(flags):
    run(f"{TRAIN} --reward regex:[a-z] --beta 0.1 --steps 2 {flags} --out out")
    first, second = metrics("out")
    assert first["kl"] < 1e-5 < second["kl"]


def test_equal_rewards_change_nothing():
    done = result(f"{TRAIN} --reward regex:never --steps 2 --out out")
    assert [(line["grad_norm"], line["reward"]) for line in metrics("out")] == [(0, 0)] * 2
    assert done["entropy"] > 5
    assert done["computed_tokens"] == done["tokens"]
    said = run(f"{TRAIN} --reward regex:never --steps 12 --out out --overwrite").stderr
    assert said.count("10 steps in a row have learned nothing") == 1


@pytest.mark.parametrize("key", ["prompt", "question"])
def test_a_text_beside_the_prompt_is_only_for_the_reward(key):
    write_lines("asks.jsonl", [{"text": "a long reference text", key: "ab"}])
    write_lines("bare.jsonl", [{key: "ab"}])
    answer = "generate --model model --max-tokens 9 --temperature 1 --data"
    assert result(f"{answer} asks.jsonl")[0]["ids"] == result(f"{answer} bare.jsonl")[0]["ids"]
    beside = result(f"{TRAIN} --steps 1 --out out", *judge())
    assert json.loads(Path("lines").read_text().splitlines()[0])["record_text"].startswith("a long")
    bare = result(f"{TRAIN.replace('asks', 'bare')} --steps 1 --out bare", *judge())
    assert beside["tokens"] == bare["tokens"]


def test_samples_show_the_prompt_and_its_answer():
    run(f"{TRAIN} --reward number --steps 1 --samples 1 --eval-data held.jsonl --out out")
    page = Path("out/report.html").read_text()
    assert "<dt>Optimizer</dt><dd>adamw</dd>" in page
    assert "<dt>Rewarded by</dt><dd>number</dd>" in page
    assert "<dt>Group size</dt><dd>8</dd>" in page
    assert "say 8:" in page
    assert "<pre>\n8</pre>" in page


def test_a_program_gets_text_only_as_json():
    record = {"prompt": [{"role": "user", "content": "$(touch x) é\n"}], "tests": [1, "a"]}
    write_lines("asks.jsonl", [record])
    run(f"{TRAIN} --steps 1 --group-size 2 --out out", *judge())
    lines = [json.loads(line) for line in Path("lines").read_text("ascii").splitlines()]
    assert len(lines) == 2
    for line in lines:
        assert line == {**record, "text": line["text"], "ids": line["ids"], "finish": "max_tokens"}
    assert metrics("out")[0]["reward"] == sum(sum(line["ids"]) % 5 for line in lines) / 2


def test_long_records_do_not_block_the_pipes():
    write_lines("asks.jsonl", [{"prompt": "a", "notes": "x" * 100_000}])
    run(f"{TRAIN} --steps 2 --out out", *judge())


# The held-out prompts are 2 answers, before the first step and after each. A full step is 12.
@pytest.mark.parametrize(
    ("how", "count", "words", "step"),
    [
        ("die", 1, "ended with status 3", 0),
        ("die", 5, "ended with status 3", 0),
        ("hang", 1, "no reward for 0.5 seconds; have it flush", 0),
        ("NaN", 20, '"NaN", which is no reward', 1),
        ("good", 30, '"good", which is no reward', 2),
        ("1+1", 36, "for no answer", 3),
        ("die", 50, "ended with status 3", 4),
    ],
)
def test_a_program_that_fails_leaves_a_run_to_resume(how, count, words, step):
    line = f"{TRAIN} --steps 4 --group-size 4 --beta 0.1 --eval-data held.jsonl"
    whole = result(f"{line} --out whole", *judge())
    hurry = "--reward-timeout 0.5" if how == "hang" else ""
    assert words in refusal(f"{line} {hurry} --out out", *judge(how, count))
    assert Path(f"out/checkpoints/step-{step:010}.safetensors").exists()
    resumed = result(f"{line} --out out --resume", *judge())
    assert weights("out") == weights("whole")
    assert [x["reward"] for x in metrics("out")] == [x["reward"] for x in metrics("whole")]
    for key in "best_step", "tokens", "eval_reward", "eval_reward_before":
        assert resumed[key] == whole[key]


def test_a_resumed_run_keeps_its_reward_and_its_answers():
    line = f"{TRAIN} --steps 1 --out out"
    run(f"{line} --reward number")
    assert "reward was number" in refusal(f"{line} --resume --reward exact")
    assert "for 4 answers" in refusal(f"{line} --resume --reward number --group-size 4")
    write_lines("asks.jsonl", [{"prompt": f"say {n}:", "answer": -n} for n in range(7)])
    assert "the data has changed" in refusal(f"{line} --resume --reward number")


def test_a_prompt_that_is_too_long_is_dropped_whole():
    write_lines("asks.jsonl", [{"prompt": "short"}, {"prompt": "far too long"}, {"prompt": ""}])
    said = run(f"plan --model model --data asks.jsonl {DIGIT} --max-length 8").stderr
    assert "1 example, 5 tokens" in said
    assert "2 dropped" in said


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", "learn from rewards with --reward", 1),
        ("--objective grpo", "give --reward", 1),
        ("--reward nonsense", "exact, number", 1),
        ("--reward regex:(", "pattern of --reward", 1),
        ("--reward number --data story.txt", "not plain text", 1),
        ("--reward number --data pairs.jsonl", "pairs.jsonl, line 1: the answer", 1),
        ("--reward-command ./missing", "cannot start ./missing", 1),
        ("--reward-command 'open", "never closed", 2),
        ("--reward number --reward-command x", "not both", 2),
        ("--reward number --objective dpo", "takes no reward", 2),
        ("--group-size 4", "does nothing", 2),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(flags, words, status):
    line = f"train --model model --data asks.jsonl --out out {flags}"
    assert words in refusal(line, status=status)
    assert not Path("out").exists()
