"""The installed manual page and completions, in the programs that read them."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess

import pytest
from using import run


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="module")
def flags(prefix):
    """Each command's, by its help."""
    names = re.findall(r"^  (\w+)  +[A-Z]", run(prefix / "bin/ingot", "--help"), re.MULTILINE)
    assert "train" in names
    helps = {name: run(prefix / "bin/ingot", name, "--help") for name in names}
    return {name: set(re.findall(r"^  (--[\w-]+)", helps[name], re.MULTILINE)) for name in names}


def test_the_manual_has_every_flag_of_every_command(prefix, flags):
    page = (prefix / "share/man/man1/ingot.1").read_text().replace("\\-", "-")
    sections = dict(section.split("\n", 1) for section in page.split(".SS ingot ")[1:])
    listed = {name: set(re.findall(r"\.TP\n\\fB(--[\w-]+)", sections[name])) for name in sections}
    assert listed == flags


def test_the_manual_is_well_formed(prefix):
    need("mandoc")
    linting = ["mandoc", "-Tlint", "-Wwarning", prefix / "share/man/man1/ingot.1"]
    said = subprocess.run(linting, capture_output=True, text=True).stdout.splitlines()
    assert [line for line in said if "missing date" not in line] == []  # builds are reproducible


def in_bash(prefix, line):
    words = " ".join(map(shlex.quote, re.split(" ", line.replace("=", " = "))))
    script = f"""source {prefix}/share/bash-completion/completions/ingot
        COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _ingot; printf '%s\\n' "${{COMPREPLY[@]}}" """
    return run("bash", "-c", script).splitlines()


def in_fish(prefix, line):
    script = f"source {prefix}/share/fish/vendor_completions.d/ingot.fish; complete -C '{line}'"
    offers = run("fish", "--no-config", "-c", script, HOME=str(prefix.parent)).splitlines()
    return [offer.split("\t")[0].rpartition("=")[2] for offer in offers]


# zsh completes only on a terminal. This notes each match as a completion function adds it.
ZSH_SETUP = r"""
fpath=(PREFIX/share/zsh/site-functions $fpath)
autoload -U compinit; compinit -u -D
compadd() {
    local -a found
    (( ${@[(I)-[OAD]]} )) && { builtin compadd "$@"; return }
    builtin compadd -O found "$@"; print -rl -- $found >>$OFFERS; builtin compadd "$@"
}
finish() { zle list-choices; kill -KILL $$ }
zle -N finish; bindkey '^T' finish
PS1=ready
"""


def in_zsh(prefix, line):
    home = prefix.parent
    (home / ".zshrc").write_text(ZSH_SETUP.replace("PREFIX", str(prefix)))
    (home / "offers").write_text("")
    ours, theirs = pty.openpty()
    variables = os.environ | {"ZDOTDIR": str(home), "OFFERS": str(home / "offers"), "TERM": "vt100"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        ["zsh", "-di"], env=variables, start_new_session=True, **streams
    ) as shell:
        shown = b""
        while b"ready" not in shown and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 4096)
        os.write(ours, f"{line}\x14".encode())
        for _ in range(6000):
            if shell.poll() is None and select.select([ours], [], [], 0.01)[0]:
                os.read(ours, 4096)
        shell.kill()
    os.close(ours)
    os.close(theirs)
    return (home / "offers").read_text().splitlines()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_completes(prefix, flags, shell, tmp_path, monkeypatch):
    need(shell)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two words.txt").touch()
    (tmp_path / "tuned").mkdir()

    def offers(line):
        found = {"bash": in_bash, "zsh": in_zsh, "fish": in_fish}[shell](prefix, line)
        return {offer.replace("\\", "").rstrip("/") for offer in found if offer}

    assert offers("ingot t") == {"train", "tokenize"}
    assert offers("ingot ") >= set(flags)
    for name in "train", "chat", "devices":
        assert offers(f"ingot {name} --") == flags[name]
    assert offers("ingot train --schedule c") == {"cosine", "constant"}
    assert offers("ingot train --schedule=l") == {"linear"}
    assert offers("ingot train --data t") == {"two words.txt", "tuned"}
    assert offers("ingot train --out t") == {"tuned"}
    assert offers("ingot train --steps t") == set()
    assert offers("ingot bench smol") == {"smol135", "smol135s"}
