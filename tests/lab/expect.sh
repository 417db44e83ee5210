# shellcheck shell=bash
# Assertions for shell tests.

fail() {
    echo "FAIL: $*" >&2
    exit 1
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
