#!/usr/bin/env bash
# On Debian: builds for Linux on 64-bit Arm, in build-arm64, and runs the tests under qemu.
# usage: test-arm64.sh [--build-only | PYTEST_ARGUMENT...]
# TESTS, a regular expression, picks among the C tests
TARGET=arm64
# shellcheck source=scripts/cross.sh
source "$(dirname "$0")/cross.sh"

# Debian's own packages, unpacked with their libraries in one folder.
fetch_libraries() {
    local package
    own_apt deb arm64 update
    own_apt deb arm64 download libjansson{4,-dev} libpcre2-{8-0,dev} libutf8proc{2,-dev} \
        libcmocka{0,-dev} zlib1g{,-dev}
    for package in *.deb; do
        dpkg-deb --extract "$package" unpacked
    done
    mkdir -p "$ROOT/lib"
    cp -a unpacked/usr/include "$ROOT"
    cp -a unpacked/{,usr/}lib/aarch64-linux-gnu/* "$ROOT/lib"
    ln -sf libz.so.1 "$ROOT/lib/libz.so"
    sed -i -E "s,/aarch64-linux-gnu,,; s,(=|-I|-L)/usr,\1$ROOT," "$ROOT"/lib/pkgconfig/*.pc
}

scripts/setup.sh build arm64
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_SET_ENV=LD_LIBRARY_PATH=$ROOT/lib
export QEMU_CPU=cortex-a72 # Armv8.0, the least that the build may assume
cross_build qemu-aarch64
[ "${1:-}" != --build-only ] || exit 0
run_tests qemu-aarch64 "$BUILD/ingot" "$@"
