"""What differs between operating systems. The cross builds' scripts run these under emulation."""

import shutil
from pathlib import Path

from harness import refusal, result, run


def test_paths_in_any_script_reach_the_files():
    shutil.copytree("model", "модель 1")
    shutil.copy("story.txt", "物語.txt")
    out = "résultat 😀/run"
    run("train --steps 2", "--model", "модель 1", "--data", "物語.txt", "--out", out)
    assert Path(out, "model.safetensors").is_file()
    assert result("eval", "--model", out, "--data", "物語.txt")["loss"] > 0
    assert "нет.txt" in refusal("eval --model model", "--data", "нет.txt")


def test_a_saved_model_is_replaced():
    before = result("eval --model model --data story.txt")["loss"]
    run("train --model model --data story.txt --steps 5 --lr 1e-2 --out tuned")
    run("train --model model --data story.txt --steps 9 --lr 1e-2 --out tuned --overwrite")
    assert result("eval --model tuned --data story.txt")["loss"] < before


def test_a_prompt_in_any_script_arrives_as_utf8():
    """Six bytes twenty times, each a token, are more than the model takes."""
    said = refusal("generate --model model --max-tokens 1", "--prompt", "é😀" * 20)
    assert "120" in said


def test_generate_names_what_it_can_write():
    assert "man|bash|zsh|fish" in refusal("--generate csh", status=2)
    assert "man|bash|zsh|fish" in refusal("--generate", status=2)
