# shellcheck shell=bash disable=SC2154,SC2034 # call.sh sets the context.
# The sandbox's end of moving payloads.
#
# An operation finds $has_payload set if one came, and reads it with print_payload. It sends one back
# by leaving it in $outbox.

# store_part NAME BASE64. The rename keeps a repeated call from shortening a finished part.
store_part() {
    local said
    if ! said=$({ printf %s "$2" | base64 -d >"$work/$nonce"; } 2>&1); then
        rm -f -- "$work/$nonce"
        refuse "cannot store an upload: ${said##*: }"
    fi
    mv -f -- "$work/$nonce" "$work/$1"
}

# print_part NAME OFFSET SIZE
print_part() {
    print_range "$work/$1" "$2" "$3"
}

# await_blob NAME SIZE MD5 SECONDS: waits for an upload that began at the same time as this call.
# An MD5 of - is not checked.
# Leaves its files, in order, in $parts. The wait ends when the mount has the upload removed, or when
# that stays damaged.
await_blob() {
    local deadline=$((SECONDS + $4)) pause=0.005 polls=0 mismatches=0 sizes
    true 2>/dev/null >"$work/$1.awaited"
    while :; do
        parts=("$work/$1".[0-9][0-9][0-9][0-9][0-9][0-9])
        if ((${#parts[@]})) && sizes=$(stat --printf '%s+' -- "${parts[@]}" 2>/dev/null) &&
            ((${sizes}0 == $2)); then
            [[ $3 == - || $(cat -- "${parts[@]}" | md5sum) == "$3 "* ]] && return
            ((++mismatches < 40)) || return
        fi
        [[ -e $work/$1.awaited ]] && ((SECONDS < deadline)) || return
        ((++polls < 20)) || pause=0.05
        sleep "$pause"
    done
}

# receiving NAME SIZE MD5 SECONDS FUNCTION ARGUMENT...
receiving() {
    local parts=() inline=''
    if await_blob "$@"; then has_payload=1; else rm -f -- "$work/$1".*; fi
    "${@:5}" || return
    rm -f -- "$work/$1".*
    return 0
}

# holding BASE64 FUNCTION ARGUMENT...: a payload that needs no room on any disk.
holding() {
    local parts=() inline=$1 has_payload=1
    "${@:2}"
}

print_payload() {
    if ((${#parts[@]})); then
        cat -- "${parts[@]}"
    elif [[ $inline ]]; then
        printf %s "$inline" | base64 -d
    fi
}

# sending FUNCTION ARGUMENT...: ends the reply with a line that has "SIZE MD5", or nothing.
sending() {
    local outbox=$work/$nonce.out sum
    "$@" || return
    echo
    [[ -e $outbox ]] || return 0
    sum=$(exec md5sum <"$outbox") && stat -L --printf "%s ${sum%% *}" -- "$outbox"
}
