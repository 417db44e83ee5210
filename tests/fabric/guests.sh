# shellcheck shell=bash
# For scripts of which both guests run every line. Guest 0 serves, and guest 1 calls.

# shellcheck source=tests/bench/cases.sh
source "$(dirname "${BASH_SOURCE[0]}")/../bench/cases.sh"

# on NODE COMMAND...: the other guest waits for it.
on() {
    [[ $LAB_NODE != "$1" ]] || "${@:2}"
    # shellcheck source=scripts/lab.d/lab-barrier
    source lab-barrier
}

server() {
    on 0 "$@"
}

client() {
    on 1 "$@"
}

# start_asking COMMAND...: on descriptors of our own, since bash closes a coprocess's when it ends.
start_asking() {
    coproc CALLER { exec "$@"; }
    exec 8<&"${CALLER[0]}" 9>&"${CALLER[1]}"
}

ask() {
    echo "$1" >&9
}

# hear PATTERN
hear() {
    read -r answer <&8 || fail "$VERVE_TRANSPORTS: the caller has ended"
    [[ $answer =~ $1 ]] || fail "$VERVE_TRANSPORTS: wanted '$1', got '$answer'"
}
