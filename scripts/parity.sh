#!/usr/bin/env bash
# Runs the tests that compare a finished build with PyTorch, transformers and tokenizers.
# Arguments go to pytest.
source "$(dirname "$0")/common.sh"

enter_test_environment
"$PYTHON_TOOLS/bin/python" -m pytest -q tests/parity tests/text "$@"
