"""Compares the ingot command with transformers and PEFT.

INGOT is the program, and INGOT_TEST_DEVICES lists the devices to try, such as "cpu,vulkan".
"""

import functools
import json
import os
import subprocess

import pytest
import transformers
from command import DEVICES, INGOT

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


# An emulated GPU takes many seconds to compile the shaders of each new model. So it runs only these
# models, which between them have every kind of block, and the CPU runs all.
SAMPLES = {
    "vulkan": {"llama", "distilbert", "gpt2", "gemma3", "qwen3_moe", "qwen3_5", "smol135-small"},
    "webgpu": {"llama", "gpt2"},
}


@functools.cache
def is_emulated(backend: str) -> bool:
    listed = subprocess.run([INGOT, "devices", "--json"], capture_output=True, check=True).stdout
    return all(row["software"] for row in json.loads(listed) if row["backend"] == backend)


@pytest.fixture(params=DEVICES)
def device(request: pytest.FixtureRequest) -> str:
    name = str(request.param)
    model = request.node.callspec.params.get("name")
    sampled = name in SAMPLES and not os.environ.get("INGOT_TEST_THOROUGH") and is_emulated(name)
    if sampled and model and model not in SAMPLES[name]:
        pytest.skip("an emulated GPU runs this model only with INGOT_TEST_THOROUGH")
    return name
