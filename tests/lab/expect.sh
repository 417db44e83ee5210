# shellcheck shell=bash
# Assertions for shell tests.

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

# nap SECONDS: as sleep, which is a program, and so keeps an emulated CPU busy while it starts. This
# waits on a pipe for a second byte.
nap() {
    read -rN 2 -t "$1" _ 3<<<'' <>/proc/self/fd/3 || true
}

# expect WHAT WANTED ACTUAL
expect() {
    [[ $3 == "$2" ]] || fail "$1: wanted '$2', got '$3'"
}

# expect_exit STATUS TEXT COMMAND...: the command must leave with STATUS, and print TEXT.
expect_exit() {
    local wanted=$1 text=$2 status=0 output
    shift 2
    output=$("$@" 2>&1) || status=$?
    [[ $status == "$wanted" && $output == *"$text"* ]] ||
        fail "$*: wanted status $wanted and '$text', got status $status and: $output"
}
