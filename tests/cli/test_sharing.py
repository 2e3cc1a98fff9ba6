"""What a user sees of shared prefixes. tests/parity/test_prefixes.py checks the numbers."""

import re
from pathlib import Path

import pytest
from harness import PAIRS, forget_the_end, refusal, result, run, weights, write_lines

SYSTEM = "Name the colour of each thing in a word. "
TRAIN = "train --model model --data prompted.jsonl --batch-size 4 --lr 1e-2 --samples 0"
TOKENS = sum(len(SYSTEM + prompt + completion) + 1 for prompt, completion in PAIRS)


@pytest.fixture(autouse=True)
def _prompted(_samples):
    write_lines("prompted.jsonl", [{"prompt": SYSTEM + p, "completion": c} for p, c in PAIRS])


def test_a_run_tells_how_much_it_shared():
    # Two of the prompts go on with an "s", and a shared stretch ends one token early.
    computed = TOKENS - 3 * (len(SYSTEM) - 1) - 1
    found = result(f"{TRAIN} --steps 2 --out on")
    assert (found["tokens"], found["computed_tokens"]) == (2 * TOKENS, 2 * computed)
    assert "Shared prefixes" in Path("on/report.html").read_text()
    said = run(f"{TRAIN} --steps 2 --out on --resume").stdout
    assert f"saved 58% of the work: computed {2 * computed} of the {2 * TOKENS} tokens" in said

    apart = result(f"{TRAIN} --steps 2 --out off --share-prefixes off")
    assert apart["computed_tokens"] == 2 * TOKENS
    assert apart["loss"] == pytest.approx(found["loss"], rel=1e-4)
    assert apart["planned_bytes"] > found["planned_bytes"]
    assert "Shared" not in run(f"{TRAIN} --steps 2 --out off --resume").stdout


@pytest.mark.parametrize("choice", ["on", "off"])
def test_a_resumed_run_shares_as_it_did_and_ends_the_same(choice, device):
    line = f"{TRAIN} --batch-size 3 --steps 7 --save-every 3 --deterministic --out out"
    unbroken = result(f"{line} --share-prefixes {choice}")
    saved = weights("out")
    forget_the_end("out")
    resumed = result(f"{line} --resume")
    assert weights("out") == saved
    for key in ("tokens", "computed_tokens"):
        assert resumed[key] == unbroken[key]

    forget_the_end("out")
    other = "off" if choice == "on" else "on"
    said = run(f"{line} --resume --share-prefixes {other}").stderr
    assert f"share_prefixes was {choice} and is now {other}" in said


def test_a_plan_without_data_counts_on_no_sharing():
    line = "plan --model model --batch-size 4"
    assert result(line)["micro_tokens"] == 4 * 96


def test_the_prefix_workload_needs_examples_longer_than_its_prompt():
    message = refusal("bench prefix1b --min-length 1500", status=2)
    assert re.search(r"--min-length .* 1500", message)
