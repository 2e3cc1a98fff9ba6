# shellcheck shell=bash
# What the scripts share: the folders, and the environment in which tests run.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD=${BUILD:-build}
[[ $BUILD = /* ]] || BUILD=$PWD/$BUILD
JOBS=${JOBS:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}

# Tools that a distribution lacks, or has only in old versions. Removing the folder undoes it all.
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/ingot
VULKAN_TOOLS=$TOOLS/vulkan
# shellcheck disable=SC2034 # for the scripts that include this one
WEBGPU_TOOLS=$TOOLS/webgpu
PYTHON_TOOLS=$TOOLS/python

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

failed_steps=()
aside_names=() aside_logs=() aside_ids=()

# step NAME COMMAND...: a failure is kept for finish_steps, so that the later steps still run.
step() {
    local start=$SECONDS
    say "$1"
    "${@:2}" || failed_steps+=("$1")
    say "$1 took $((SECONDS - start)) s"
}

# The same in the background. finish_steps prints what it said.
step_aside() {
    local log
    log=$(mktemp)
    (
        trap - INT QUIT # which a shell's background jobs would ignore
        "${@:2}"
    ) >"$log" 2>&1 &
    aside_names+=("$1") aside_logs+=("$log") aside_ids+=($!)
    trap end_steps_aside EXIT
}

wait_for_step() {
    local status=0
    wait "${aside_ids[$1]}" || status=$?
    cat "${aside_logs[$1]}"
    return $status
}

# Nothing outlives the script, even if it ends early.
end_steps_aside() {
    wait
    rm -f "${aside_logs[@]}"
}

finish_steps() {
    local index
    for index in "${!aside_ids[@]}"; do
        step "waiting for ${aside_names[index]}" wait_for_step "$index"
    done
    [ ${#failed_steps[@]} = 0 ] || die "failed: $(printf '%s; ' "${failed_steps[@]#waiting for }")"
}

have() {
    command -v "$1" >/dev/null
}

# Prints the first of the arguments that is a command.
first_command() {
    local name
    for name; do
        command -v "$name" && return
    done
    return 1
}

# python_has PYTHON MODULE, without the seconds that importing it can take.
python_has() {
    "$1" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$2'))" 2>/dev/null
}

python_with_pytest() {
    local python
    for python in "$PYTHON_TOOLS/bin/python" python3 /usr/bin/python3; do
        python_has "$python" pytest && echo "$python" && return
    done
    return 1
}

has_own_lavapipe() {
    [ -e "$VULKAN_TOOLS/lib/libvulkan_lvp.so" ] &&
        [ -e "$VULKAN_TOOLS/lib/libVkLayer_khronos_validation.so" ]
}

# Points the loader at conda-forge's lavapipe and layers. Their whole folder must stay off the
# library path, since its zlib and others would replace the system's under test.
use_own_lavapipe() {
    local links=$BUILD/vulkan-runtime layer=libVkLayer_khronos_validation.so
    mkdir -p "$links"
    ln -sf "$VULKAN_TOOLS"/lib/{libvulkan.so.1,libstdc++.so.6,libgcc_s.so.1} "$links"
    sed "s|\"$layer\"|\"$VULKAN_TOOLS/lib/$layer\"|" \
        "$VULKAN_TOOLS/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
        >"$links/new.$$"
    mv "$links/new.$$" "$links/validation.json" # other tests may be reading it
    export LD_LIBRARY_PATH=$links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export VK_LAYER_PATH=$links
    unset VK_ADD_LAYER_PATH

    local manifests=("$VULKAN_TOOLS"/share/vulkan/icd.d/lvp_icd*.json)
    if [ -e /dev/dri ] || [ -e /dev/nvidiactl ] || [ -e /dev/dxg ]; then
        export VK_ADD_DRIVER_FILES=${manifests[0]} # a real GPU comes first in Ingot's list
    else
        export VK_DRIVER_FILES=${VK_DRIVER_FILES:-${manifests[0]}}
    fi
}

has_webgpu() {
    if ! "$BUILD/ingot" devices --json | grep -q '"webgpu"'; then
        say "skipped on webgpu, which this build or machine lacks; \`ingot devices\` says why"
        return 1
    fi
}

# The tests must find these devices: one that does not open is a failure, never a skip.
enter_test_environment() {
    if has_own_lavapipe; then
        use_own_lavapipe
    fi
    export INGOT=$BUILD/ingot INGOT_BUILD=$BUILD
    export INGOT_TEST_DEVICES=${INGOT_TEST_DEVICES:-cpu,vulkan}
    export GALLIVM_PERF=${GALLIVM_PERF-nopt} # lavapipe would spend longer optimizing than running
    # Lavapipe's compiler churns through the default 256 MB, at the cost of a page fault for each page.
    if [[ $INGOT_TEST_DEVICES = *vulkan* ]]; then
        export ASAN_OPTIONS=${ASAN_OPTIONS:-quarantine_size_mb=16}
    fi
    # What a driver keeps in its globals would seem leaked once it is unloaded.
    export VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING=1
    export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
    export LSAN_OPTIONS=${LSAN_OPTIONS:-suppressions=$PWD/tests/support/leaks.supp:print_suppressions=0}
    unset INGOT_DEVICE
}
