# shellcheck shell=bash
# shellcheck disable=SC2034 # the benchmarks read these
# The options and the build that the benchmarks share. The caller defines usage().

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"
# shellcheck source=bench/figures.sh
source "$root/bench/figures.sh"

rounds=5 peer='' transports=(ud rc) chosen=()

# Arguments that are not options go to `chosen`.
read_options() {
    while (($#)); do
        case $1=${2:-} in
        --rounds=[1-9] | --rounds=[1-9][0-9]) rounds=$2 ;;
        --peer=?*) peer=$(realpath -e -- "$2") ;;
        --on=ud | --on=rc) transports=("$2") ;;
        --on=ud_[xv] | --on=rc_[xv] | --on=dc)
            [[ ${kinds_allowed:-} ]] || { usage >&2 && exit 2; }
            transports=("$2")
            ;;
        [a-z]*) chosen+=("$1") && shift && continue ;;
        -h=* | --help=*) usage && exit ;;
        *) usage >&2 && exit 2 ;;
        esac
        shift 2
    done
}

build_for_benchmarks() {
    "$root/scripts/install-deps" build test bench
    configure -DVERVE_TESTS=ON
    compile --target "$@"
}
