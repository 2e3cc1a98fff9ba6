"""The command line itself: help, mistakes and exit statuses."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import DEVICES, command, refusal, result, run

COMMANDS = re.findall(
    r"\w+", "demo devices train plan eval generate chat predict embed tokenize export bench"
)
TRAIN = "train --model model --data story.txt --out out"


def flags_in_help(name):
    return set(re.findall(r"^  (--[a-z-]+)", run(f"{name} --help").stdout, re.MULTILINE))


def test_the_overview_lists_every_command():
    assert re.findall(r"^  (\w+)  ", run("--help").stdout, re.MULTILINE) == COMMANDS
    bare = run("", status=2)
    assert (bare.stdout, bare.stderr) == ("", run("help").stdout)
    assert re.fullmatch(r"ingot \d+\.\d+\.\d+\n", run("--version").stdout)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_an_example_that_parses(name):
    text = run(f"{name} --help").stdout
    assert text == run(f"help {name}").stdout == run(f"{name} --nonsense -h").stdout
    assert max(len(line) for line in text.splitlines()) <= 100
    program, *example = shlex.split(text.split("Example:\n")[1])
    assert [program, example[0]] == ["ingot", name]
    # Words are read in order, so the example's own were all accepted.
    assert "no flag --nonsense" in refusal("", *example, "--nonsense", status=2)


def test_the_manual_names_every_flag():
    manual = (Path(__file__).parents[2] / "docs/guide/cli.md").read_text()
    offered = set().union(*map(flags_in_help, COMMANDS))
    assert set(re.findall(r"--[a-z][a-z-]+", manual)) - {"--version", "--generate"} == offered


def test_plan_takes_all_of_trains_flags():
    assert flags_in_help("plan") == flags_in_help("train") | {"--layout", "--ranks"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian", "did you mean train?"),
        ("xyzzy", "see `ingot --help`"),
        (f"{TRAIN} --batchsize 2", "did you mean --batch-size?"),
        (f"{TRAIN} --epoch=2", "did you mean --epochs?"),
        (f"{TRAIN} -steps 2", "did you mean --steps?"),
        (f"{TRAIN} --learning_rate 1", "did you mean --lr?"),
        ("generate --model model --prompt a --temp 0", "did you mean --temperature?"),
        (f"{TRAIN} --xyzzy", "see `ingot train --help`"),
        ("train --model model --data story.txt", "train needs --out"),
        ("eval --data story.txt", "eval needs --model"),
        (f"{TRAIN} --steps", "--steps needs a value"),
        ("train --model --data story.txt", "--model needs a value"),
        (f"{TRAIN} --out=", "--out needs a value"),
        (f"{TRAIN} --resume=yes", "--resume takes no value"),
        (f"{TRAIN} --steps 0", "whole number from 1 up"),
        (f"{TRAIN} --steps 2x", "whole number from 1 up"),
        (f"{TRAIN} --steps 99999999999999999999", "too large"),
        (f"{TRAIN} --lr -1", "number from 0 up"),
        (f"{TRAIN} --lr nan", "number from 0 up"),
        (f"{TRAIN} --lr inf", "number from 0 up"),
        (f"{TRAIN} --eval-fraction 10", "above 0 and up to 1"),
        (f"{TRAIN} --memory 8", "a size such as 8G"),
        (f"{TRAIN} --memory 8X", "a size such as 8G"),
        (f"{TRAIN} --schedule cos", "cosine|linear|constant"),
        (f"{TRAIN} --lora-alpha 8", "does nothing without --lora"),
        (f"{TRAIN} --eval-every 2", "does nothing without --eval-data"),
        (f"{TRAIN} --eval-data story.txt --eval-fraction 0.1", "not both"),
        ("train --model model --data a.txt b.txt", "put --data before each file"),
        (f"{TRAIN} --lora 2 --adapter a", "give one"),
        ("generate --model model --prompt two words", "put quotes around"),
        ("bench", "needs a WORKLOAD"),
        ("bench gtp2", "did you mean gpt2?"),
        ("bench tinylm --min-length 999", "more than the longest"),
    ],
)
def test_a_wrong_line_exits_with_2(line, words):
    assert words in refusal(line, status=2)
    assert not Path("out").exists()


def test_control_characters_in_messages_are_spelled_out():
    message = refusal("eval --model model --data", "\x1b[2J\x9bé.txt")
    assert r"\x1b[2J\xc2\x9bé.txt" in message


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_a_failure():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command("devices --json"), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"cannot write the result" in done.stderr


def test_devices_are_listed():
    devices = result("devices")
    assert [device["index"] for device in devices] == list(range(len(devices)))
    assert {name.split(":")[0] for name in DEVICES} <= {device["backend"] for device in devices}
    table = run("devices").stdout
    for device in devices:
        assert device["name"] in table
        assert device["memory_bytes"] > 0
        assert device["matrix_units"] is (device["matrix_bf16"] or device["matrix_f16"])


def test_a_named_device_is_used_or_refused(monkeypatch):
    cpu = next(device for device in result("devices") if device["backend"] == "cpu")
    monkeypatch.setenv("INGOT_DEVICE", "no-such-card")
    assert "no-such-card" in refusal(TRAIN)
    for name in ("cpu:0", str(cpu["index"]), cpu["name"].upper()):
        assert result(f"{TRAIN} --steps 1 --overwrite --device", name)["device"] == cpu["name"]
