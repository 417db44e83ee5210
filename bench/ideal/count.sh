# shellcheck shell=bash
# Running a program on the ideal NIC. The caller sets `build`.

readonly COUNTED_CALLS=40000

# on_ideal_nic TRANSPORT COMMAND...
on_ideal_nic() {
    VERVE_CONFIG=/dev/null VERVE_TRANSPORTS=$1 LD_PRELOAD=${build:?}/bench/libideal-nic.so "${@:2}"
}

# instructions TRANSPORT PROGRAM DEPTH SESSIONS: for each call, within measured_loop and outside
# the NIC. With PROFILE set, callgrind's file is kept there.
instructions() {
    local profile=${PROFILE:-$build/bench/callgrind.out}
    on_ideal_nic "$1" timeout -s KILL 120 valgrind -q --tool=callgrind --compress-strings=no \
        --callgrind-out-file="$profile" --toggle-collect=measured_loop "${@:2}" $COUNTED_CALLS \
        >/dev/null || return
    # The line after `calls=` has all that the function named by `cfn=` cost from that place.
    awk -v calls=$COUNTED_CALLS '
        after_calls { nic += $2; after_calls = 0 }
        /^cfn=/ { to_nic = /^cfn=ideal_/ }
        /^calls=/ { after_calls = to_nic }
        /^(summary|totals):/ { total = $2 }
        END { if (!nic) exit 1; printf "%.0f\n", (total - nic) / calls }' "$profile"
}
