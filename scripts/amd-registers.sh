#!/usr/bin/env bash
# Reports the registers and spills that AMD's compiler in Mesa gives the matmul and attention
# shaders, and fails if any spills. It needs no AMD card: Mesa's drm-shim stands in for one.
# usage: amd-registers.sh [rdna2] [rdna3] [rdna4]
source "$(dirname "$0")/common.sh"

declare -A chips=([rdna2]=navi21 [rdna3]=navi31 [rdna4]=gfx1201)
mesa=$TOOLS/radv
libraries=$mesa/usr/lib/x86_64-linux-gnu

# Unpacks Mesa 26 and all that it needs from the system's Debian mirror, and installs nothing.
fetch_mesa() {
    local mirror work package
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
    [ -n "$mirror" ] || die "this takes Mesa from Debian; run it there, after apt-get update"
    say "Fetching with apt into $mesa: mesa-vulkan-drivers mesa-drm-shim"
    mkdir -p "$TOOLS"
    work=$(mktemp -d "$TOOLS/fetching.XXXXXX")
    mkdir -p "$work"/{lists,archives}/partial "$work/parts"
    touch "$work/status"
    printf 'deb %s %s main\n' "$mirror" trixie "$mirror" trixie-backports >"$work/sources.list"
    local apt=(apt-get -qq "-oDir::Cache=$work" "-oDir::State::Lists=$work/lists"
        "-oDir::State::Status=$work/status" "-oDir::Etc::SourceList=$work/sources.list"
        "-oDir::Etc::SourceParts=$work/parts" -oAPT::Sandbox::User=root)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends -t trixie-backports \
        mesa-vulkan-drivers mesa-drm-shim
    for package in "$work"/archives/*.deb; do
        dpkg -x "$package" "$work/root"
    done
    mv "$work/root" "$mesa"
    rm -rf "$work"
}

# Through that release's own dynamic linker, since its C library may be newer than the system's.
compile_for() {
    AMDGPU_GPU_ID=$1 RADV_DEBUG=shaderstats,nocache \
        VK_DRIVER_FILES=$mesa/usr/share/vulkan/icd.d/radeon_icd.json \
        "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
        --preload "$libraries/libamdgpu_noop_drm_shim.so" "$BUILD/tests/vulkan/compile_shaders" 2>&1
}

tabulate() {
    awk -F ': ' -v family="$1" '
        BEGIN {
            row = "%-64s %9s %7s %7s %7s %5s\n"
            printf row, family, "registers", "spilled", "scratch", "shared", "waves"
        }
        $1 == "error" { print }
        { last[$1] = $2 }
        $1 == "Subgroups per SIMD" && last["Shader"] {
            printf row, last["Shader"], last["VGPRs"], last["Spilled VGPRs"], last["Scratch size"],
                last["LDS size"], $2
            spills += last["Spilled VGPRs"] + last["Scratch size"]
            shaders++
        }
        END { exit spills > 0 || !shaders }'
}

report() {
    compile_for "${chips[$1]}" | tabulate "$1"
}

[ $# -gt 0 ] || set -- rdna2 rdna3 rdna4
for family; do
    [ -n "${chips[$family]:-}" ] || die "usage: amd-registers.sh [rdna2] [rdna3] [rdna4]"
done
[ -d "$mesa" ] || fetch_mesa
cmake --build "$BUILD" --target compile_shaders >&2
for family; do
    step "$family" report "$family"
done
finish_steps
