# shellcheck shell=bash disable=SC2154,SC2034 # apply.sh and call.sh set the context.
# The shell executor's ledger. fs/helper/ledger.h says what a ledger is for.

ledger_format=4
# Room that is given up on a full disk, so that a removal can still be recorded.
ballast_bytes=262144
# How long a repeated call waits for an earlier one that is still at work.
lock_seconds=60

# Nothing may happen unrecorded, so a failure ends the executor.
note() {
    printf '%s\0' "$@" >&8 2>/dev/null && return
    local records
    rm -f -- "$work/ballast"
    # The start of a record must not pass for all of one.
    if [[ -s $ledger ]] && ! read -rd '' < <(exec tail -c 1 -- "$ledger"); then
        mapfile -d '' records <"$ledger" && truncate -s "-${#records[-1]}" -- "$ledger" || exit "$broken"
    fi
    printf '%s\0' "$@" >&8 || exit "$broken"
}

# Batches below the floor have been answered. Their ledgers go, and a late call for one does nothing.
raise_floor() {
    local file old=()
    : >"$work/floor.$floor"
    for file in "$work"/{floor,ledger}.*; do
        ((${file##*.} >= floor)) || old+=("$file")
    done
    ((${#old[@]} == 0)) || rm -f -- "${old[@]}"
}

is_obsolete() {
    local file
    for file in "$work"/floor.*; do
        ((${file##*.} > batch)) && return
    done
    [[ ! -e $work/clock ]]
}

# Sets $ending to "whole" or "stopped" for the earlier batches, or to nothing if one has not ended.
await_earlier() {
    local number tail deadline=$((SECONDS + seconds))
    ending=whole
    for number in $earlier; do
        for ((;;)); do
            mapfile -d '' tail < <(exec tail -c 11 -- "$work/ledger.$number" 2>/dev/null)
            ((${#tail[@]} > 1)) && [[ ${tail[-1]} == 'Z whole' || ${tail[-1]} == 'Z stopped' ]] && break
            ((SECONDS < deadline)) || { ending='' && return; }
            sleep 0.02
        done
        ending=${tail[-1]#Z }
        [[ $ending == whole ]] || return 0
    done
}

# Fails if the ledger is empty. One whose executor was killed is ended as interrupted.
has_ended() {
    local records record temporary=()
    mapfile -d '' records <"$ledger" || exit "$broken"
    ((${#records[@]})) || return
    for record in "${records[@]}"; do
        [[ $record == Z* ]] && return
        [[ $record == 'T '*/.islofs-* || $record == 'T .islofs-'* || $record == "T $work/"?* ]] &&
            temporary+=("${record#T }")
    done
    rm -rf -- "${temporary[@]}" 2>/dev/null
    note '' I 'Z stopped'
}

# Fails, after printing why, if the batch can neither run nor be recorded as stopped yet.
begin_batch() {
    local fields=() runs=''
    [[ $ending ]] || { printf 'Q\0' && return 1; }
    [[ $ending == whole && $mode != cancel ]] && runs=1
    [[ $runs ]] && mapfile -d '' fields < <(print_tar | tar -xO --occurrence=1 -f - steps 2>/dev/null)
    if [[ $runs && ${fields[*]: -1} != end ]]; then
        stat -f --printf 'W %S %b %f %a %c %d %l\0' -- "$work"
        return 1
    fi
    note "H $ledger_format"
    [[ $runs && $root_error ]] && note "N $root_error"
    if [[ $runs && -z $root_error ]] && run_steps; then note 'Z whole'; else note 'Z stopped'; fi
}

run_batch() {
    local ledger=$work/ledger.$batch ending root_error=''
    umask 022
    raise_floor
    await_earlier
    # shellcheck disable=SC2164 # The second try is only for its message.
    cd -P -- "$root" 2>/dev/null || root_error=$(cd -P -- "$root" 2>&1)
    exec 8>>"$ledger" && flock -w "$lock_seconds" 8 || exit "$broken"
    if is_obsolete; then
        printf 'G\0'
    elif has_ended || begin_batch; then
        [[ $root_error ]] || print_volume
        cat -- "$ledger" || exit "$broken"
        [[ -e $work/ballast ]] || head -c "$ballast_bytes" /dev/zero >"$work/ballast" 2>/dev/null
    fi
    return 0
}
