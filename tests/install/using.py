"""Uses Ingot as somebody outside the checkout would."""

import os
import shutil
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("INGOT_BUILD", SOURCE / "build"))
CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")


def run(*words: str | Path, stdin: str = "", **variables: str) -> str:
    environment = os.environ | {"INGOT_DEVICE": "cpu"} | variables
    done = subprocess.run(words, input=stdin, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def library_folder(prefix: Path) -> Path:
    return next(prefix.rglob("libingot.so")).parent


def copy_program(folder: Path) -> Path:
    shutil.copytree(SOURCE / "tests/install/program", folder / "program")
    shutil.copy(SOURCE / "examples/tutorial.c", folder / "program")
    return folder / "program"


def configure(folder: Path, *options: str) -> Path:
    """Gives the program's build folder."""
    run("cmake", "-G", "Ninja", "-S", copy_program(folder), "-B", folder / "build", *options)
    return folder / "build"


def assert_learns(program: Path, **variables: str) -> None:
    measure, figure = run(program, **variables).split()
    assert float(figure) > 0.95 if measure == "accuracy" else float(figure) < 0.1


def build_and_train(folder: Path, *options: str) -> Path:
    build = configure(folder, *options)
    run("cmake", "--build", build, "--parallel", os.environ.get("JOBS", "2"))
    for name in "tutorial", "train", "train_cpp":
        assert_learns(build / name)
    return build


def symbols(library: Path, *options: str) -> set[str]:
    lines = run("nm", "--defined-only", *options, library).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def dynamic_entries(binary: Path, kind: str) -> list[str]:
    lines = run("readelf", "--dynamic", binary).splitlines()
    return [line.split("[")[1].rstrip("]") for line in lines if f"({kind})" in line]
