# shellcheck shell=bash
# For scripts that change the machine that they run on, and so must run in a lab guest.
set -euo pipefail

if [[ -z ${LAB_DEVICE-} || ! -e /sys/class/infiniband/$LAB_DEVICE/parent ]]; then
    echo "${0##*/}: this runs only under scripts/lab" >&2
    exit 1
fi

cd "$(mktemp -d)"
export VERVE_CONFIG=$PWD/verve.conf
: >"$VERVE_CONFIG"

fail() {
    echo "FAIL ${0##*/}: $*" >&2
    tail -n 60 out err >&2
    exit 1
}

# exits STATUS COMMAND...: leaves the command's output in ./out and ./err.
exits() {
    local wanted=$1 status=0
    shift
    "$@" >out 2>err || status=$?
    ((status == wanted)) || fail "'$*' exited with $status, not $wanted"
}

same() {
    [[ $1 == "$2" ]] || fail "'$1' is not '$2' (line ${BASH_LINENO[0]})"
}

says() {
    grep -qF -e "$1" out err || fail "no '$1' in the output"
}

add_veth() {
    ip link add "$1" type veth peer name "$1-end"
}
