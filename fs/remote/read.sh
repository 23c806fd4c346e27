# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context; arrays go by name.
# Copies part of one file, and whole small neighbours, into a blob.

# Up to this size a file can be fetched in place when there is no room for a copy.
# fs/sync/download_reply.c has the same limit.
largest_in_place=$((16 << 20))
# A neighbour may have been swapped for a FIFO.
neighbour_seconds=10

# The file is read through a descriptor, since its name may pass to another at any time.
source=/proc/self/fd/3

# open_source PATH: or leaves the reason in $said.
open_source() {
    if [[ -f $1 && ! -L $1 ]]; then
        { exec 3<"$1"; } 2>/dev/null && return
        said=$({ : <"$1"; } 2>&1)
    else
        said=$(stat --printf '' -- "$1" 2>&1)
    fi
    return 1
}

describe_source() {
    find -H "$source" -maxdepth 0 "${attributes[@]}"
}

# read_range PATH OFFSET LENGTH: prints the file's record and the range, or leaves why not in $said.
read_range() {
    local path=$1 offset=$2 length=$3 before try fields count
    for try in 1 2 3; do
        before=$(describe_source)
        [[ $before == 'f '* ]] || break
        read -ra fields <<<"$before"
        count=$((fields[5] - offset < length ? fields[5] - offset : length))
        ((count > 0)) || count=0
        # A write in the clock tick of the last one would leave the version as it is.
        sleep 0.005
        if ! said=$(dd if="$source" of="$blob" iflag=skip_bytes,count_bytes \
            skip="$offset" count="$count" bs=1M status=none 2>&1); then
            [[ $said == *'No space left on device' && ${fields[5]} -le $largest_in_place ]] || return
            ln -sf -- "$PWD/$path" "$blob" || return
            offset=0 count=${fields[5]} neighbours=()
        fi
        # A log never holds still. Its first bytes do.
        if [[ $try == 3 || $(describe_source) == "$before" ]] &&
            [[ $(stat -Lc %s -- "$blob") == "$count" && (! -L $blob || $blob -ef $source) ]]; then
            printf 'B %s%s\0P %d %d\0' "$before" "$path" "$offset" "$count"
            return 0
        fi
        rm -f -- "$blob"
    done
    exit "$broken"
}

describe_neighbours() {
    find_each neighbours -maxdepth 0 -type f -readable "$@" -printf 'B ' "${attributes[@]}" \
        -printf '%p\0' 2>/dev/null
}

# read_neighbours BUDGET TEST...: leaves their bytes in $blob.more, if none changed meanwhile.
read_neighbours() {
    local budget=$1 records record fields files=() total=0
    shift
    describe_neighbours "$@" >"$blob.list" && mapfile -d '' records <"$blob.list" || return
    for record in "${records[@]}"; do
        # shellcheck disable=SC2206 # Letters and numbers.
        fields=(${record%%: *})
        total=$((total + fields[6]))
        files+=("${record#*: }")
    done
    ((${#files[@]} && total <= budget)) || return
    sleep 0.005
    timeout "$neighbour_seconds" cat -- "${files[@]}" 2>/dev/null | head -c $((total + 1)) >"$blob.more"
    [[ $(stat -c %s -- "$blob.more") == "$total" ]] &&
        [[ $(describe_neighbours "$@" | md5sum) == "$(md5sum <"$blob.list")" ]]
}

# read_files NAME PATH OFFSET LENGTH BUDGET NEIGHBOUR...
read_files() {
    local blob=$work/$1 neighbours=("${@:6}") packed=0 said
    enter_root
    stat --printf 'V %d\0' . || exit "$broken"
    if ! open_source "$2" || ! read_range "$2" "$3" "$4"; then
        rm -f -- "$blob"
        said=${said##*: }
        printf 'N %s\0' "${said:-No such file or directory}"
        return 0
    fi
    # The second try leaves out the files that changed during the first.
    if ((${#neighbours[@]})) &&
        { read_neighbours "$5" || read_neighbours "$5" ! -cnewer "$blob"; } &&
        cat -- "$blob" "$blob.more" | gzip -1 >"$blob.gz" && mv -f -- "$blob.gz" "$blob"; then
        cat -- "$blob.list"
        packed=1
    fi 2>/dev/null
    ((${#neighbours[@]})) && rm -f -- "$blob".*
    printf 'Z %s %d\0' "$(describe_blob "${blob##*/}")" "$packed"
    print_births "$2"
}
