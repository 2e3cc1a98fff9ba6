#!/usr/bin/env bash
# Runs a command from the checkout's root as the tests would: with the lavapipe, the validation
# layers and the Python that setup.sh installed.
# usage: with-tools.sh COMMAND [ARGUMENT...]
source "$(dirname "$0")/common.sh"

[ $# -gt 0 ] || die "name a command, such as: $0 build/ingot devices"
enter_test_environment
if [ -x "$PYTHON_TOOLS/bin/python" ] && [ "$1" = python ]; then
    set -- "$PYTHON_TOOLS/bin/python" "${@:2}"
fi
exec "$@"
