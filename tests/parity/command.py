"""Running the ingot command as a user would."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

INGOT = Path(os.environ.get("INGOT", Path(__file__).parents[2] / "build" / "ingot"))
DEVICES = os.environ.get("INGOT_TEST_DEVICES", "cpu").split(",")


def run(command: str, **flags: object) -> subprocess.CompletedProcess[str]:
    """Runs the command with --json. `max_length=8` is --max-length 8, and True a bare flag."""
    line = [str(INGOT), command, "--json"]
    for name, value in flags.items():
        line.append("--" + name.replace("_", "-"))
        if value is not True:
            line.append(str(value))
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{' '.join(line)}\n{done.stderr}"
    return done


def ingot(command: str, **flags: object) -> Any:
    return json.loads(run(command, **flags).stdout)


def write_records(path: Path, records: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_metrics(out: Path, field: str) -> list[float]:
    return [json.loads(line)[field] for line in (out / "metrics.jsonl").read_text().splitlines()]
