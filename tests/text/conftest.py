"""Runs cases, whose results come from tokenizers and transformers, through test_cases."""

import json
import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def check(tmp_path):
    build = Path(os.environ.get("INGOT_BUILD", Path(__file__).parents[2] / "build"))

    def run(cases):
        path = tmp_path / "cases.json"
        path.write_text(json.dumps({"cases": cases}))
        done = subprocess.run(
            [build / "tests" / "test_cases"],
            env={**os.environ, "TEXT_CASES": str(path)},
            capture_output=True,
            errors="replace",
        )
        assert done.returncode == 0, done.stderr[-6000:]

    return run
