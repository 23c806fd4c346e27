# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context; arrays go by name.
# Copies part of one file, and whole small neighbours, into a payload.

# Up to this size a file can be fetched in place when there is no room for a copy.
# fs/pull/bytes/download_reply.h has the same limit.
largest_in_place=$((16 << 20))
# A neighbour may have been swapped for a FIFO.
neighbour_seconds=10
open_seconds=3
# A holder whose mount has vanished ends after this long.
held_seconds=86400
# For a file that changes while it is copied.
most_tries=6
# By this time the kernel has written a dirty page back, and the next write to it moves the times.
dirty_seconds=60

# The file is read through a descriptor, since its name may pass to another at any time.
source=/proc/self/fd/3

# It leaves no holder if it fails, and the file is then read by its name.
hold_source() {
    [[ -z $held ]] || start_holder "$held" "$held_seconds" 1
    return 0
}

# open_source PATH: or leaves the reason in $said. bash cannot open without blocking, so a watchdog ends
# the call if a FIFO has just taken the name. The next call then finds that.
open_source() {
    local self=$BASHPID watchdog holder
    [[ $held ]] && renew_holder "$held" && { exec 3<"/proc/$holder/fd/3"; } 2>/dev/null && return
    if [[ -f $1 && ! -L $1 ]]; then
        exec {watchdog}> >(exec >/dev/null 9>&-; read -rt "$open_seconds"; (($? > 128)) && kill -KILL "$self")
        { exec 3<"$1"; } 2>/dev/null && exec {watchdog}>&- && hold_source && return
        exec {watchdog}>&-
        said=$(dd if="$1" iflag=nonblock count=0 status=none 2>&1)
    else
        said=$(stat --printf '' -- "$1" 2>&1)
    fi
    return 1
}

# For a command substitution.
describe_source() {
    exec find -H "$source" -maxdepth 0 "${attributes[@]}"
}

# Whether the blob holds the bytes of $before although the file has changed: the start of a log, or a
# quiet part of a busy file. They must be there now, and have been there at the previous try.
is_steady() {
    local later sum earlier=("${copied[@]}")
    read -ra later <<<"$after"
    sum=$(md5sum <"$blob") && copied=("$count" "$sum") && ((${#earlier[@]})) &&
        ((later[5] > fields[5] || (later[5] == fields[5] && count < later[5]))) &&
        [[ $(print_range "$blob" 0 "${earlier[0]}" | md5sum) == "${earlier[1]}" &&
            $(print_range "$source" "$offset" "$count" | md5sum) == "$sum" ]]
}

# The start of a large file that never rests, such as a database, is given as it was read. Its version
# is out of date already, so a reader who goes on to the rest learns that the file has changed.
is_busy_start() {
    ((try == most_tries - 1 && offset == 0 && count < fields[5]))
}

# Leaves in $mapped the inodes that programs have mapped for writing. A page that is dirty already
# takes further writes without moving the file's times. It runs once, before any bytes are read.
list_mapped() {
    local inode
    [[ $mapped == - ]] || return 0
    mapped=''
    while read -r _ _ _ _ inode _; do
        [[ $mapped == *" $inode "* ]] || mapped+=" $inode "
    done < <(grep -hs ' rw.s ' /proc/[0-9]*/maps 9>&-)
} 2>/dev/null

# read_range PATH OFFSET LENGTH: prints the file's record and the range, or leaves why not in $said.
read_range() {
    local path=$1 offset=$2 length=$3 before after try fields count copied=()
    for ((try = 0; try < most_tries; try++)); do
        before=$(describe_source) || exit "$broken"
        [[ $before == 'f '* ]] || return
        read -ra fields <<<"$before"
        ((${fields[7]%.*} + dirty_seconds < ${now%.*})) || list_mapped
        count=$((fields[5] - offset < length ? fields[5] - offset : length))
        ((count > 0)) || count=0
        # A write in the clock tick of the last one would leave the version as it is.
        ((${fields[7]%.*} + 1 < ${now%.*})) || sleep 0.005
        if ! said=$(print_range "$source" "$offset" "$count" of="$blob" 2>&1); then
            [[ $said == *'No space left on device'* && ${fields[5]} -le $largest_in_place ]] || return
            ln -sf -- "$PWD/$path" "$blob" || return
            offset=0 count=${fields[5]} neighbours=()
        fi
        after=$(describe_source)
        # A file that has only lost its name has the same bytes.
        if { [[ $after == "$before" || $after == "${fields[*]:0:2} 0 ${fields[*]:3:4} "* ]] || is_steady ||
            is_busy_start; } &&
            [[ $(stat -Lc %s -- "$blob") == "$count" && (! -L $blob || $blob -ef $source) ]]; then
            printf 'B %s%s\0P %d %d\0' "$before" "$path" "$offset" "$count"
            return 0
        fi
        rm -f -- "$blob"
    done
    said='Stale file handle'
    return 1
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

# reading PATH FUNCTION ARGUMENT...
reading() {
    enter_root
    if needs_override "$1"; then overriding "${@:2}"; else "${@:2}"; fi
}

copy_files() {
    local blob=$outbox neighbours=("${@:5}") packed=0 said now mapped=-
    stamp_look
    now=$(exec find . "$stamp_file" -maxdepth 0 \( -type d -printf '%D ' -o -printf "%C@ $look_count" \)) ||
        exit "$broken"
    printf 'V %s\0T %s\0' "${now%% *}" "${now#* }"
    now=${now#* }
    ((${#neighbours[@]})) && list_mapped
    if ! open_source "$1" || ! read_range "$1" "$2" "$3"; then
        rm -f -- "$blob"
        said=${said##*: }
        printf 'N %s\0' "${said:-No such file or directory}"
        return 0
    fi
    # The second try leaves out the files that changed during the first.
    if ((${#neighbours[@]})) &&
        { read_neighbours "$4" || read_neighbours "$4" ! -cnewer "$blob"; } &&
        cat -- "$blob" "$blob.more" | gzip -1 >"$blob.gz" && mv -f -- "$blob.gz" "$blob"; then
        cat -- "$blob.list"
        packed=1
    fi 2>/dev/null
    ((${#neighbours[@]})) && rm -f -- "$blob".*
    printf 'Z %d\0M %s\0' "$packed" "${mapped#-}"
    print_births "$1"
}

copy_grown() {
    copy_files "${@:2}"
    [[ -e $source && $(print_range "$source" 0 "$3" | md5sum) == "$1 "* ]] && printf 'K\0'
    return 0
}

print_sum_of_start() {
    local said
    open_source "$1" && print_range "$source" 0 "$2" | md5sum
    return 0
}

# read_files HELD PATH OFFSET LENGTH BUDGET NEIGHBOUR... HELD is the token of the file's holder, or
# is empty. If that holder is alive its descriptor is read, and otherwise it is started.
read_files() {
    local held=$1
    reading "$2" copy_files "${@:2}"
}

# read_grown MD5 HELD PATH OFFSET LENGTH BUDGET: also says whether the bytes before OFFSET have that
# MD5.
read_grown() {
    local held=$2
    reading "$3" copy_grown "$1" "${@:3}"
}

# sum_start HELD PATH LENGTH: prints the MD5 of the file's first bytes, or nothing.
sum_start() {
    local held=$1
    reading "$2" print_sum_of_start "${@:2}"
}
