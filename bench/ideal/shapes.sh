# shellcheck shell=bash
# shellcheck disable=SC2034 # the scripts read these
# The table of shapes, and running one on the ideal NIC. The caller sets `build`.

shapes=()
declare -A settings most_instructions most_packets

# read_direct_budget SHAPE UD_X RC_X DC PACKETS
read_direct_budget() {
    local shape=$1 packets=$5 transport
    for transport in ud_x rc_x dc; do
        shift
        [[ $1 == - ]] || most_instructions[$shape $transport]=$1
        most_packets[$shape $transport]=$packets
    done
}

read_shapes() {
    local name ud rc ud_packets rc_packets rest
    while read -r name ud rc ud_packets rc_packets rest; do
        [[ $name && $name != '#'* ]] || continue
        if [[ $name == direct ]]; then
            read_direct_budget "$ud" "$rc" "$ud_packets" "$rc_packets" "$rest"
            continue
        fi
        shapes+=("$name")
        settings[$name]=$rest
        most_instructions[$name ud]=$ud most_instructions[$name rc]=$rc
        most_packets[$name ud]=$ud_packets most_packets[$name rc]=$rc_packets
    done <"$(dirname "${BASH_SOURCE[0]}")/shapes"
}
read_shapes

# Both ends of a session hold a descriptor. Valgrind lets no program raise the limit itself.
ulimit -Sn "$(ulimit -Hn)"

# settings_of SHAPE: a name from the table, settings, or both, as in spread,size=136.
settings_of() {
    local word words
    IFS=, read -ra words <<<"$1"
    for word in "${words[@]}"; do
        if [[ $word == *=* ]]; then
            echo -n "$word "
        elif [[ $word && ${settings[$word]+known} ]]; then
            echo -n "${settings[$word]} "
        else
            echo "no shape is called '$word'; the shapes are ${shapes[*]}" >&2
            return 2
        fi
    done
}

# can_run SHAPE: says why not.
can_run() {
    [[ $(settings_of "$1") =~ .*sessions=([0-9]+) ]] || return 0
    local needed=$((2 * 10#${BASH_REMATCH[1]} + 100))
    (($(ulimit -n) < needed)) || return 0
    echo "$1: skipped, since it needs $needed descriptors and ulimit -Hn is $(ulimit -n)" >&2
    return 1
}

# time_shape PROGRAM TRANSPORT SHAPE: prints what workload.c does.
time_shape() {
    local words
    read -ra words <<<"$(settings_of "$3")"
    VERVE_TRANSPORTS=$2 LD_PRELOAD=${build:?}/bench/libideal-nic.so "$1" ms=120 "${words[@]}"
}

# count_shape PROGRAM TRANSPORT SHAPE PROFILE: prints the instructions, less the NIC's, and the
# packets of a call. Callgrind's file is left at PROFILE.
count_shape() {
    local words figures packets calls clock=slow preload=$build/bench/libideal-nic.so
    read -ra words <<<"$(settings_of "$3")"
    # A kind of link is counted on the fake mlx5, whose model is slow.
    if [[ $2 == *_[xv] || $2 == dc ]]; then
        preload=$build/lib/libfake-nic.so:$build/bench/libideal-mlx5.so clock=slower
    fi
    # Sparse calls spend their time in the gaps, which the slow clock lengthens too.
    # With QUICK_COUNT, long gaps keep the real clock, and their count includes a pause's work.
    if [[ ${words[*]} =~ .*gap_us=([0-9]+) ]]; then
        words+=("calls=$((1 + 25000 / BASH_REMATCH[1]))")
        [[ ! ${QUICK_COUNT:-} ]] || ((BASH_REMATCH[1] < 25000)) || clock='' words+=(calls=5)
    fi
    preload+=${clock:+:$build/bench/lib$clock-clock.so}
    # Valgrind would count each byte of a `rep stosb` as an instruction.
    figures=$(GLIBC_TUNABLES=glibc.cpu.x86_rep_stosb_threshold=1000000 \
        VERVE_TRANSPORTS=$2 LD_PRELOAD=$preload valgrind -q --tool=callgrind --vgdb=no \
        --fair-sched=yes --instr-atstart=no --collect-atstart=no --compress-strings=no \
        --dump-instr=yes --trace-children=yes --callgrind-out-file="$4" \
        "$1" calls=10000 "${words[@]}") || return
    read -r _ packets calls _ <<<"$figures"
    mv "$4.1" "$4"
    # The line after `calls=` has all that the function named by `cfn=` cost from that place.
    awk -v calls="$calls" -v packets="$packets" '
        after_calls { nic += $3; after_calls = 0 }
        /^fn=/ { in_nic = /^fn=ideal_/ }
        /^cfn=/ { to_nic = !in_nic && /^cfn=ideal_/ }
        /^calls=/ { after_calls = to_nic }
        /^totals:/ { total = $2 }
        END { if (!nic) exit 1; printf "%.0f %s\n", (total - nic) / calls, packets }' "$4"
}
