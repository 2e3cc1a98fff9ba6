"""Compares the ingot command with transformers and PEFT.

INGOT is the program, and INGOT_TEST_DEVICES lists the devices to try, such as "cpu,vulkan".
"""

import pytest
import transformers
from command import DEVICES

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@pytest.fixture(params=DEVICES)
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)
