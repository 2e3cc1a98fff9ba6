#!/usr/bin/env bash
# Runs the tests that compare a finished build with PyTorch, transformers and tokenizers.
# Arguments go to pytest.
source "$(dirname "$0")/common.sh"

enter_test_environment
# The models are tiny, and PyTorch's idle threads would spin on the cores that Ingot needs.
export OMP_WAIT_POLICY=${OMP_WAIT_POLICY:-passive} KMP_BLOCKTIME=${KMP_BLOCKTIME:-0}
"$PYTHON_TOOLS/bin/python" -m pytest -q tests/parity tests/text "$@"
