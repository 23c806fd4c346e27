# shellcheck shell=bash disable=SC2154,SC2034 # blob.sh and apply.sh set and read the variables.
# Rebuilds a payload from a delta against $original. fs/push/payload/delta.h has the format.

# rebuild DELTA RESULT: fails unless the result is right.
rebuild() {
    local line steps step at original=$root/$original
    if [[ $packed ]]; then print_payload | gzip -d; else print_payload; fi >"$1" || return
    read -r line <"$1"
    read -ra steps <<<"$line"
    at=$((${#line} + 1))
    [[ -f $original ]] || return
    for step in "${steps[@]:1}"; do
        if [[ $step == +* ]]; then
            print_range "$1" "$at" "${step#+}"
            at=$((at + step))
        else
            print_range "$original" "${step%+*}" "${step#*+}"
        fi
    done >"$2"
    [[ $(md5sum <"$2") == "${steps[0]} "* ]]
} 2>/dev/null

# with_whole_payload COMMAND...: if the payload cannot be made whole, COMMAND gets none.
with_whole_payload() {
    local whole=$work/$nonce.whole
    if [[ -z $original || -z $has_payload ]]; then
        "$@"
        return
    fi
    rebuild "$whole.delta" "$whole" || rm -f -- "$whole"
    local parts=("$whole") packed=''
    "$@"
    rm -f -- "$whole" "$whole.delta"
}
