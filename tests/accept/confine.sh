# shellcheck shell=bash
# The tests name hosts that are not theirs and change IPsec, so the real ssh, sudo and ip must be out
# of reach even if a stand-in breaks.

# confine FOLDER BIN STAND_IN NAME...: makes FOLDER the whole PATH, with plain utilities and a copy
# of STAND_IN under each NAME. A copy outlasts a rebuild.
confine() {
    local folder=$1 own name
    [[ -f $3 && -x $3 && -s $3 ]] || fail "the stand-in $3 is missing or not built"
    own=$(dirname "$(readlink -e "$2/verve-accept")")
    [[ -x $own/verve-accept ]] || fail "$2/verve-accept is not built"
    # verve-accept adds its own folder to the hosts' PATH.
    for name in ssh sudo ip; do
        [[ ! -e $own/$name ]] || fail "$own has a real $name; test a build folder"
    done
    mkdir "$folder" || fail "cannot make $folder"
    cp "$3" "$folder/stand-in" || fail "cannot copy the stand-in $3"
    for name in "${@:4}"; do
        ln "$folder/stand-in" "$folder/$name" || fail "cannot make the stand-in $name"
    done
    for name in awk cat cut echo grep iconv jq ln mkdir mv paste ps readlink rm sed sleep sort tail \
        touch uniq wc; do
        ln -s "$(type -P "$name")" "$folder/$name" || fail "$name is not installed"
    done
    unset BASH_ENV ENV # a start-up file could widen PATH again
    export PATH=$folder
    for name in ssh sudo ip; do
        ! type -P "$name" >/dev/null || [[ $(type -P "$name") -ef $folder/stand-in ]] ||
            fail "$name is not a stand-in"
    done
}
