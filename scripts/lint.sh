#!/usr/bin/env bash
# Checks the format and runs the static analysers, all of them even if one fails.
# usage: lint.sh [--format]    where --format only rewrites the sources
source "$(dirname "$0")/common.sh"

# sources PATTERN...: the project's files, committed or not.
sources() {
    local pattern
    for pattern; do
        find . -path './build*' -prune -o -type f -name "$pattern" -print
    done | cut -c3- | sort
}

clang_format() {
    sources '*.c' '*.h' '*.k' '*.cu' '*.cuh' '*.cpp' '*.glsl' '*.comp' |
        xargs "$(first_command clang-format-14 clang-format)" "$@"
}

# On each C file that this machine can compile: the CUDA back end's need its toolkit.
clang_tidy() {
    local file files=()
    for file in $(sources '*.c'); do
        if grep -qF "/$file\"" "$BUILD/compile_commands.json"; then
            files+=("$file")
        else
            say "clang-tidy skips $file, which is not in this build"
        fi
    done
    printf '%s\n' "${files[@]}" |
        xargs -P "$JOBS" -n 4 "$(first_command clang-tidy-14 clang-tidy)" --quiet -p "$BUILD" 2>&1 |
        sed '/ warnings\{0,1\} generated\.$/d'
}

# Tests need no annotations; their helpers and the benchmarks do. Scripts import their neighbours.
mypy() {
    local folder status=0
    for folder in $(sources '*.py' | xargs -r -n 1 dirname | sort -u); do
        find "$folder" -maxdepth 1 -name '*.py' ! -name 'test_*' ! -name conftest.py -print0 |
            MYPYPATH=$folder xargs -0 -r "$PYTHON_TOOLS/bin/mypy" --no-error-summary || status=1
    done
    return $status
}

ruff() {
    "$PYTHON_TOOLS/bin/ruff" "$@" --quiet
}

if [ "${1:-}" = --format ]; then
    clang_format -i
    ruff check --select I --fix
    ruff format
    exit
fi

failed=()
check() {
    say "$*"
    "$@" || failed+=("$1")
}

check clang_format --dry-run --Werror
check ruff format --diff
check ruff check
check mypy
check shellcheck --external-sources --source-path=scripts scripts/*.sh .ci/run
check clang_tidy
[ ${#failed[@]} = 0 ] || die "failed: ${failed[*]}"
