#!/usr/bin/env bash
# Installs whatever is missing for the named jobs, and says what it installs.
# usage: setup.sh [build] [test] [lint] [parity] [package] [windows] [arm64]
source "$(dirname "$0")/common.sh"

# Debian's names for what is missing.
missing=()
conda=$(first_command micromamba "${MAMBA_EXE:-mamba}" mamba conda || true)

# need PACKAGE TEST...
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

has_header() {
    echo "#include <$1>" | "${CC:-cc}" -E ${VULKAN_SDK:+"-I$VULKAN_SDK/include"} -
}

has_file() {
    local pattern
    for pattern; do
        compgen -G "$pattern" && return
    done
    return 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}"
    fi
}

install_missing() {
    [ ${#missing[@]} -gt 0 ] || return 0
    have apt-get || die "install these, or your system's equivalents, then try again: ${missing[*]}"
    say "Installing with apt: ${missing[*]}"
    # One broken third-party source is no reason to stop.
    as_root apt-get update -qq || say "apt could not update all of its lists; going on"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    missing=()
}

# conda_install PREFIX PACKAGE...: fails if there is no conda, or it cannot get them.
conda_install() {
    local prefix=$1 verb=create spec wanted=()
    for spec in "${@:2}"; do
        has_file "$prefix/conda-meta/${spec%%[=>]*}-[0-9]*.json" >/dev/null || wanted+=("$spec")
    done
    [ ${#wanted[@]} -gt 0 ] || return 0
    [ -n "$conda" ] || return 1
    [ ! -d "$prefix/conda-meta" ] || verb=install
    say "Installing from conda-forge into $prefix: ${wanted[*]}"
    "$conda" "$verb" -y -q -p "$prefix" --override-channels -c conda-forge "${wanted[@]}" >/dev/null
}

# python_install PACKAGE...: in a conda prefix if possible, and otherwise in a venv.
python_install() {
    local specs=("$@") python=$PYTHON_TOOLS/bin/python spec wanted=()
    if [ ! -e "$PYTHON_TOOLS/pyvenv.cfg" ]; then
        conda_install "$PYTHON_TOOLS" python=3.12 "${specs[@]/#torch/pytorch-cpu}" && return
        [ ! -d "$PYTHON_TOOLS/conda-meta" ] ||
            die "conda could not add to $PYTHON_TOOLS; remove that folder to start afresh"
        need python3-venv python3 -c 'import ensurepip'
        install_missing
        python3 -m venv "$PYTHON_TOOLS"
    fi
    for spec; do
        python_has "$python" "${spec%%[=>]*}" || wanted+=("$spec")
    done
    [ ${#wanted[@]} -gt 0 ] || return 0
    say "Installing with pip into $PYTHON_TOOLS: ${wanted[*]}"
    "$python" -m pip install -q "${wanted[@]}"
}

# fetch_templates PACKAGE VERSION: keeps only the chat templates of a package, which is not installed.
fetch_templates() {
    local folder=$TOOLS/templates/$1-$2 work status=0
    [ ! -d "$folder" ] || return 0
    say "Fetching with pip into $folder: the chat templates of $1"
    mkdir -p "$TOOLS/templates"
    work=$(mktemp -d "$TOOLS/fetching.XXXXXX")
    mkdir "$work/files" "$work/kept"
    "$PYTHON_TOOLS/bin/python" -m pip download -q --no-deps -d "$work/download" "$1==$2" &&
        case $(echo "$work"/download/*) in
        *.whl) "$PYTHON_TOOLS/bin/python" -m zipfile -e "$work"/download/* "$work/files" ;;
        *) tar -xzf "$work"/download/* -C "$work/files" ;;
        esac &&
        find "$work/files" -name '*.jinja' -exec cp {} "$work/kept" \; &&
        rm -rf "$TOOLS/templates/$1"-[0-9]* &&
        mv "$work/kept" "$folder" || status=$?
    rm -rf "$work"
    return $status
}

for_build() {
    need gcc have "${CC:-cc}"
    need libc6-dev has_header stdio.h
    need cmake have cmake
    need ninja-build have ninja
    need pkg-config have pkg-config
    need zlib1g-dev has_header zlib.h
    need libjansson-dev pkg-config --exists jansson
    need libpcre2-dev pkg-config --exists libpcre2-8
    need libutf8proc-dev pkg-config --exists libutf8proc
    need libcurl4-openssl-dev pkg-config --exists libcurl
    if have apt-get; then
        need ca-certificates test -e /etc/ssl/certs/ca-certificates.crt
        need libvulkan1 has_file '/usr/lib/*/libvulkan.so.1'
    fi
    if [ -z "${VULKAN_SDK:-}" ] && ! conda_install "$VULKAN_TOOLS" glslang libvulkan-headers; then
        need glslang-tools first_command glslang glslangValidator
        need libvulkan-dev has_header vulkan/vulkan_core.h
    fi
    # Optional: the build says if it goes without.
    conda_install "$WEBGPU_TOOLS" 'wgpu-native=27' webgpu-headers || true
}

for_test() {
    need g++ have "${CXX:-c++}"
    need libcmocka-dev pkg-config --exists cmocka
    need python3-pytest python_with_pytest
    need openmpi-bin have mpirun
    if apt-cache show dataset-fashion-mnist >/dev/null 2>&1; then # for the examples
        need dataset-fashion-mnist test -d /usr/share/datasets/fashion-mnist
    fi
    if ! conda_install "$VULKAN_TOOLS" libvulkan-loader mesa-lavapipe vulkan-validation-layers; then
        need mesa-vulkan-drivers has_file /usr/{,local/}share/vulkan/icd.d/'lvp_icd*.json'
        need vulkan-validationlayers has_file \
            {/usr,/usr/local,"${VULKAN_SDK:-/usr}"}/share/vulkan/explicit_layer.d/'*validation.json'
    fi
}

# Each release of these tools has opinions of its own, so CI's are named.
for_lint() {
    local tool
    for tool in clang-format clang-tidy; do
        if apt-cache show "$tool-14" >/dev/null 2>&1; then
            need "$tool-14" have "$tool-14"
        else
            need "$tool" first_command "$tool-14" "$tool"
        fi
    done
    need shellcheck have shellcheck
    python_install 'ruff==0.16.*' 'mypy==1.20.*' pytest
}

for_parity() {
    python_install torch 'transformers>=5' tokenizers safetensors peft pytest
    # Beside transformers 5, conda-forge offers only a version from 2021.
    python_has "$PYTHON_TOOLS/bin/python" sentence_transformers ||
        "$PYTHON_TOOLS/bin/python" -m pip install -q 'sentence-transformers>=6'
    # conda-forge's TRL is too old for this transformers.
    python_has "$PYTHON_TOOLS/bin/python" trl || "$PYTHON_TOOLS/bin/python" -m pip install -q 'trl==1.21.*'
    { fetch_templates trl 1.21.0 && fetch_templates llama-cpp-python 0.3.38; } ||
        say "real chat templates come from PyPI; without them, the test of them is skipped"
    conda_install "$TOOLS/llama" 'llama.cpp=*=cpu*' ||
        say "llama.cpp comes from conda-forge; without it, the tests that run GGUF files are skipped"
}

for_package() {
    need g++ have "${CXX:-c++}"
    need git have git
    need dpkg-dev have dpkg-shlibdeps
    need file have file
    need zsh have zsh
    need fish have fish
    need mandoc have mandoc
    need python3-pytest python_with_pytest
}

for_windows() {
    need gcc-mingw-w64-x86-64-win32 have x86_64-w64-mingw32-gcc
    need libz-mingw-w64-dev test -e /usr/x86_64-w64-mingw32/lib/libz.a
    need wine have wine
    need wine64 has_file /usr/lib/wine/wine64
    need dpkg-dev have dpkg-source
    CONDA_SUBDIR=win-64 conda_install "$TOOLS/windows/curl" libcurl ||
        say "Windows' libcurl comes from conda-forge; without it, downloads go untested there"
    need python3-pytest python_with_pytest
}

for_arm64() {
    need gcc-aarch64-linux-gnu have aarch64-linux-gnu-gcc
    need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
    need qemu-user have qemu-aarch64
    need python3-pytest python_with_pytest
}

for job; do
    declare -F "for_$job" >/dev/null || die "usage: setup.sh [build] [test] [lint] [parity] [package] [windows] [arm64]"
    "for_$job"
done
install_missing
