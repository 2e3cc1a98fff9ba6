#!/usr/bin/env bash
# Runs the tests of a finished build, every part even if one fails.
source "$(dirname "$0")/common.sh"

enter_test_environment
# With this word, an error from the validation layers fails the call that caused it.
export INGOT_VULKAN=validate${INGOT_VULKAN:+,$INGOT_VULKAN}

# The least that any GPU offers, so that one device stands in for the others.
SMALL_GPU=no-matrix,no-subgroups,no-rounding,groups=5,lanes=128,shared=16384,work=1
DEVICE_TESTS='queue|prelude|matmul|attention'

failed=()
part() {
    say "$1"
    env "${@:2}" || failed+=("$1")
}

ctest=(ctest --test-dir "$BUILD" --parallel "$JOBS" --output-on-failure --no-tests=error)
part "The library" "${ctest[@]}"
if [[ $INGOT_TEST_DEVICES = *vulkan* ]]; then
    part "Vulkan with small limits" INGOT_TEST_DEVICES=vulkan \
        "INGOT_VULKAN=$INGOT_VULKAN,$SMALL_GPU" "${ctest[@]}" -R "^test_($DEVICE_TESTS)$"
fi
part "The CPU's baseline instructions" INGOT_TEST_DEVICES=cpu INGOT_CPU_ISA=baseline \
    "${ctest[@]}" -R "^test_($DEVICE_TESTS|ops_.|adamw)$"
part "The command" "$(python_with_pytest)" -m pytest -q tests/cli

[ ${#failed[@]} = 0 ] || die "failed: $(printf '%s; ' "${failed[@]}")"
