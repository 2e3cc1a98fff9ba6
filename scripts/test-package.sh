#!/usr/bin/env bash
# Builds, installs and packages Ingot in temporary folders, and has programs outside the checkout
# train with each result, and through FetchContent. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

scripts/setup.sh build package
scripts/build.sh
INGOT_BUILD=$BUILD INGOT_TEST_THOROUGH=1 JOBS=$JOBS \
    "$(python_with_pytest)" -m pytest -q -rs tests/install "$@"
