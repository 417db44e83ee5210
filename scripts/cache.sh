# shellcheck shell=bash
# For the scripts that unpack Debian's packages into the user's cache, which needs no root.

cache=$(realpath -m "${VERVE_LAB_CACHE:-${XDG_CACHE_HOME:-${HOME:-/var/tmp}/.cache}/verve/lab}")

# The system's package lists may be missing or stale, and only root can renew them.
own_lists=(-o "Dir::State::Lists=$cache/apt" -o "Dir::Cache=$cache/apt" -o Acquire::Languages=none
    -o APT::Sandbox::User=root)

# Unless that was done in the last hour. If it fails, the download says whether that matters.
renew_lists() (
    mkdir -p "$cache/apt/partial"
    exec 8>"$cache/apt.lock"
    flock 8
    [[ ! $(find "$cache" -maxdepth 1 -name apt.renewed -mmin -60) ]] || return 0
    ! apt-get -qq "${own_lists[@]}" --error-on=any update >&2 || touch "$cache/apt.renewed"
)
