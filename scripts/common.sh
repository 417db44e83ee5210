# shellcheck shell=bash
# Shared by the scripts that build Verve.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=${VERVE_BUILD:-$root/build}

# configure [CMAKE OPTION...]: a folder that exists keeps its generator and its other options.
configure() {
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} \
        cmake -S "$root" -B "$build" --log-level=WARNING "$@" >/dev/null
}

# compile [CMAKE --build OPTION...]: only a terminal gets a line of progress for each file.
compile() {
    local command=(cmake --build "$build" --parallel "$(nproc)" "$@")
    echo "Building in $build" >&2
    if [[ -t 2 ]]; then
        "${command[@]}" >&2
    else
        "${command[@]}" | sed -E '/^\[ *[0-9]+(\/[0-9]+|%)\]|^ninja: no work/d' >&2
    fi
}
