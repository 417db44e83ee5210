# shellcheck shell=bash
# Collects figures from interleaved rounds, and prints their medians.

declare -A samples

# record NAME COMMAND...: the command prints one number.
record() {
    local value
    if ! value=$("${@:2}") || [[ ! $value =~ ^[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$ ]]; then
        echo "$1: '${*:2}' gave no figure: $value" >&2
        exit 1
    fi
    samples[$1]+=" $value"
}

middle() {
    sort -g | awk '{ all[NR] = $1 } END { print (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'
}

median() {
    xargs -n 1 <<<"${samples[$1]}" | middle
}

# median_ratio NAME OTHER: the median of each round's ratio.
median_ratio() {
    paste <(xargs -n 1 <<<"${samples[$1]}") <(xargs -n 1 <<<"${samples[$2]}") |
        awk '{ print $1 / $2 }' | middle
}

heading() {
    printf '%s\n' "| Measure | Figure | Beside | Its figure | Ratio |" "|---|---|---|---|---|"
}

# row TITLE NAME OTHER-TITLE OTHER: a row whose figures were not taken is left out.
row() {
    [[ ${samples[$2]:-} && ${samples[$4]:-} ]] || return 0
    local ratio
    ratio=$(median_ratio "$2" "$4")
    awk -v title="$1" -v ours="$(median "$2")" -v other="$3" -v theirs="$(median "$4")" \
        -v ratio="$ratio" 'function short(x) { return sprintf(x < 1000 ? "%.3g" : "%.0f", x) }
        BEGIN { printf "| %s | %s | %s | %s | %.2f |\n", title, short(ours), other, short(theirs), ratio }'
}
