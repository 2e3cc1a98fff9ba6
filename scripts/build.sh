#!/usr/bin/env bash
# Configures and builds with CMake, using the tools that setup.sh installed.
# usage: build.sh [--tests] [--configure-only]
source "$(dirname "$0")/common.sh"

options=(-S . -B "$BUILD" --log-level=WARNING)
if [ ! -e "$BUILD/CMakeCache.txt" ] && have ninja; then
    options+=(-G Ninja)
fi
if [ -z "${VULKAN_SDK:-}" ] && [ -x "$VULKAN_TOOLS/bin/glslang" ]; then
    options+=("-DINGOT_GLSLANG=$VULKAN_TOOLS/bin/glslang"
        "-DINGOT_VULKAN_HEADERS=$VULKAN_TOOLS/include")
fi
if [ -f "$WEBGPU_TOOLS/include/wgpu.h" ]; then
    options+=("-DINGOT_WEBGPU_HEADERS=$WEBGPU_TOOLS/include")
fi
if [[ " $* " = *" --tests "* ]]; then
    options+=(-DINGOT_TESTS=ON)
fi

# shellcheck disable=SC2086 # CMAKE_FLAGS is a list of words
cmake "${options[@]}" ${CMAKE_FLAGS:-} >/dev/null
if [[ " $* " != *" --configure-only "* ]]; then
    # An outer make's job server is not passed down, so its flags must not be either.
    MAKEFLAGS='' cmake --build "$BUILD" --parallel "$JOBS"
fi
