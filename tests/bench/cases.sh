# shellcheck shell=bash
# For the tests of command lines. A case is a function named subject__situation. It runs in a folder
# of its own, after set_up, and keeps a program's output there in `out` and `err`.

# shellcheck source=tests/lab/expect.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lab/expect.sh"

readonly CASES_AT_ONCE=3

# report JQ_FILTER WANTED
report() {
    expect "$1" "$2" "$(jq -c "$1" out | paste -sd ' ')"
}

said() {
    grep -qF -- "$1" out err || fail "'$1' is not in:"$'\n'"$(cat out err)"
}

# wait_until COMMAND_TEXT
wait_until() {
    for _ in {1..600}; do
        ! eval "$1" || return 0
        nap 0.05
    done
    fail "waited in vain for: $1"
}

running() {
    [[ $(ps -o stat= -p "$1") == [!Z]* ]]
}

end_background_jobs() {
    local pid
    for pid in $(jobs -p); do
        kill -KILL "$pid" 2>/dev/null || true
    done
}

# run_cases FOLDER [CASE...]: those named, or all.
run_cases() {
    local folder=$1 cases=("${@:2}") case failed=0
    ((${#cases[@]})) || mapfile -t cases < <(compgen -A function | grep '^[a-z].*__')
    for case in "${cases[@]}"; do
        (($(jobs -rp | wc -l) < CASES_AT_ONCE)) || wait -n || true
        mkdir "$folder/$case"
        (
            trap end_background_jobs EXIT
            cd "$folder/$case" || exit
            set_up
            "$case"
            touch "$folder/$case.passed"
        ) >"$folder/$case.log" 2>&1 &
    done
    wait
    for case in "${cases[@]}"; do
        if [[ -e $folder/$case.passed ]]; then
            echo "passed: $case"
        else
            echo "FAILED: $case" && cat "$folder/$case.log" && failed=1
        fi
    done
    return $failed
}
