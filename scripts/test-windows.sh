#!/usr/bin/env bash
# On Debian: builds for Windows with MinGW-w64, in build-windows, and runs the tests under Wine.
# usage: test-windows.sh [--build-only | PYTEST_ARGUMENT...]
# TESTS, a regular expression, picks among the C tests
TARGET=windows
# shellcheck source=scripts/cross.sh
source "$(dirname "$0")/cross.sh"

# build_library NAME CMAKE_OPTION...
build_library() {
    cmake -S "$1"-*/ -B "build-$1" -G Ninja -Wno-dev -Wno-deprecated --no-warn-unused-cli --log-level=ERROR \
        -DCMAKE_TOOLCHAIN_FILE="$TOOLCHAIN" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX="$ROOT" -DCMAKE_INSTALL_LIBDIR=lib "${@:2}" >/dev/null
    cmake --build "build-$1" --parallel "$JOBS" --target install >/dev/null
}

# Debian has only zlib ready-made for MinGW. The others are built from its sources, and statically,
# so that ingot.exe is one file.
fetch_libraries() {
    own_apt deb-src amd64 update
    own_apt deb-src amd64 source jansson pcre2 utf8proc cmocka >/dev/null
    build_library jansson -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON
    build_library pcre2 -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
    build_library utf8proc
    build_library cmocka -DWITH_EXAMPLES=OFF -DCMAKE_C_FLAGS="-D__USE_MINGW_ANSI_STDIO=1 -static-libgcc"
    sed -i 's/^Cflags:/& -DPCRE2_STATIC/' "$ROOT/lib/pkgconfig/libpcre2-8.pc"
    sed -i 's/^Cflags:/& -DUTF8PROC_STATIC/' "$ROOT/lib/pkgconfig/libutf8proc.pc"
}

scripts/setup.sh build windows
cross_build wine -DZLIB_LIBRARY=/usr/x86_64-w64-mingw32/lib/libz.a
[ "${1:-}" != --build-only ] || exit 0

export WINEPREFIX=$CROSS_TOOLS/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEPATH="$ROOT/bin;$CROSS_TOOLS/curl/Library/bin;$CROSS_TOOLS/curl"
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=' # no downloads or dialogues
# Wine's services would start again for each program, and hold its pipes open. This server is our
# prefix's alone.
mkdir -p "$WINEPREFIX"
wineserver --persistent=60 </dev/null >/dev/null 2>&1 || true # it may be running already
wine wineboot --init >/dev/null 2>&1
[ -e "$CROSS_TOOLS/curl/Library/bin/libcurl.dll" ] || set -- --ignore=tests/cli/test_hub_names.py "$@"
# Wine decodes a program's arguments by the locale, which the command's tests set to C.
INGOT_TEST_WINE=1 run_tests "env LC_ALL=C.UTF-8 wine" "$BUILD/ingot.exe" "$@"
