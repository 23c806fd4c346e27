# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# The sandbox's end of moving blobs.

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
    dd if="$work/$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=1M status=none
}

# await_blob NAME SIZE MD5 SECONDS: waits for an upload that began at the same time as this call.
# Leaves its files, in order, in $parts.
await_blob() {
    local deadline=$((SECONDS + $4)) pause=0.005 polls=0 sizes
    while [[ -e $work/clock ]]; do
        parts=("$work/$1".[0-9][0-9][0-9][0-9][0-9][0-9])
        if ((${#parts[@]})); then
            sizes=$(stat --printf '%s+' -- "${parts[@]}" 2>/dev/null)
            ((${sizes}0 == $2)) && [[ $(cat -- "${parts[@]}" | md5sum) == "$3 "* ]] && return
        fi
        ((SECONDS < deadline)) || break
        ((++polls < 20)) || pause=0.05
        sleep "$pause"
    done
    return 1
}

# describe_blob NAME: prints "SIZE MD5".
describe_blob() {
    local sum
    sum=$(md5sum <"$work/$1") && stat -L --printf "%s ${sum%% *}" -- "$work/$1"
}
