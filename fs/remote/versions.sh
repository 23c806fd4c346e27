# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Fields and maps are those of apply.sh.
# Tells whether a file is the version that a change expects, and keeps it if it is not.
# A function that fails leaves the cause in $said.

# Leaves room in a name for the suffix of a conflict copy.
longest_stem=220
largest_digested=$((64 << 20))

# A redirection on the command itself would cost bash a second fork. uutils adds the errno.
attempt() {
    said=$(exec 2>&1; "$@") && return
    local status=$?
    said=${said% (os error *)} said=${said:-$1 ended with status $status}
    return "$status"
}

# set_mtime TOUCH_ARGUMENT...: to $mtime. Some versions of touch take a fraction only in a date.
set_mtime() {
    local seconds=${mtime%.*} nanoseconds=$((10#${mtime#*.})) date
    attempt touch -d "@$mtime" "$@" && return
    [[ $mtime == -* ]] && ((nanoseconds)) && ((seconds--, nanoseconds = 1000000000 - nanoseconds))
    # printf takes -1 and -2 for the present, so earlier times go by another zone.
    TZ=UTC0 printf -v date '%(%F %T)T.%09d -0%d00' $((seconds < 0 ? seconds - 3600 : seconds)) \
        "$nanoseconds" $((seconds < 0))
    attempt touch -d "$date" "$@"
}

fail() {
    said=$1
    return 1
}

# Fails so that the change is sent again, rather than held.
fail_for_now() {
    vanished=again
    fail "${1:-the sandbox keeps removing the .islofs- folders in which files arrive}"
}

present() {
    [[ -e $1 || -L $1 ]]
}

# Leaves "TYPE INODE SIZE MTIME|MODE LINKS CTIME" in $seen for each path that exists.
look() {
    local wanted=("$@") name found
    for name; do
        seen[$name]=
    done
    while IFS= read -rd '' name && read -rd '' found; do
        seen[$name]=$found
    done < <(find_each wanted -maxdepth 0 -printf '%p\0%y %i %s %T@|%m %n %C@\0' 2>/dev/null)
}

# Sets $found_inode, $found_size, $found_mode and $found_links.
examine() {
    # shellcheck disable=SC2086 # Letters and numbers.
    set -- ${seen[$1]/|/ }
    found_inode=$2 found_size=$3 found_mode=$5 found_links=$6
}

# A path that was not seen counts as missing only if the way to it can be searched.
is_seen_or_missing() {
    local above=$1
    [[ ${seen[$1]} ]] && return
    if present "$1"; then
        look "$1"
        [[ ${seen[$1]} ]] || fail_for_now 'it cannot be looked at'
        return
    fi
    while [[ $above == */* && ! -e $above ]]; do
        above=${above%/*}
    done
    [[ -x $above/. || (-e $above && ! -d $above) ]] || fail 'Permission denied'
}

# sum_of FILE [DD_OPERAND...]: prints an MD5, or fails. A FIFO in its place does not block it.
sum_of() (
    set -o pipefail
    dd if="$1" iflag=fullblock,nonblock,skip_bytes,count_bytes bs=1M status=none "${@:2}" | md5sum
) 2>/dev/null

# is_version PATH KEY PATTERN DIGEST. A ctime that moved may hide a write, whatever else moved it,
# so then only the bytes can tell.
is_version() {
    local found=${seen[$1]} ctime=${3#*|} sum
    # shellcheck disable=SC2053 # The pattern is meant to match as one.
    [[ -z ${differing[$2]} && ${found%|*} == ${3%|*} ]] || return
    [[ $found != f* || ${found##* } == "$ctime" || -z $ctime$4 || $hidden$from_hidden ]] ||
        { [[ $4 ]] && sum=$(sum_of "$1") && [[ $sum == "$4"* ]]; }
}

is_subject() {
    is_version "$1" "$key" "$version" "$digest"
}

is_victim() {
    [[ $victim && -z $stale ]] && is_version "$path" "$victim_key" "$victim" "$victim_digest"
}

# The cure for a refusal is often a chmod, which must not then pass for a write.
note_digest() {
    local sum
    examine "$path"
    [[ ${seen[$path]} == f* && -z $digest$victim_digest ]] && ((found_size <= largest_digested)) || return
    if [[ $victim ]]; then is_victim; else [[ $kind == patch ]] && is_subject "$path"; fi &&
        sum=$(sum_of "$path") && results+=("D $number ${sum%% *}")
}

same_bytes() {
    local length ours theirs
    [[ ${seen[$1]} == f* && ${seen[$path]} == f* ]] || return
    examine "$1"
    length=$found_size
    examine "$path"
    ((found_size == length)) && ours=$(sum_of "$1") && theirs=$(sum_of "$path") &&
        [[ $ours == "$theirs" ]]
}

# A change that may have run already goes ahead only on the very version that it expected.
may_proceed() {
    [[ -z $doubtful ]] || fail 'it may have been applied already, and the ledger is gone'
}

# Sets $copy to a free name for a conflict copy of $path.
name_conflict() {
    local directory=${path%/*} name=${path##*/} stamp count=1
    keep_out_of_repository
    [[ -d $directory ]] || directory=.
    printf -v stamp '%(%Y%m%d-%H%M%S)T' -1
    copy=$directory/${name:0:longest_stem}.conflict-$stamp
    while present "$copy"; do
        copy=$directory/${name:0:longest_stem}.conflict-$stamp-$((++count))
    done
}

# The root of a user namespace would try to keep another's owner, and fail.
copy_whole() {
    if [[ $is_overriding && -f $1 && ! -L $1 && ! (-O $1 && -G $1) ]]; then
        attempt cp -T --preserve=mode,timestamps -- "$@" && attempt chmod ug-s -- "$2"
    else
        attempt cp -RpT -- "$@"
    fi
}

# is_kept ln|cp: whether an earlier try has kept the very version that is at $path now.
is_kept() {
    local copy=${kept[$number]} inode
    [[ $copy ]] || return
    look "$copy"
    examine "$copy"
    inode=$found_inode
    examine "$path"
    if [[ $1 == ln ]]; then
        [[ $inode == "$found_inode" ]]
    else
        [[ $inode != "$found_inode" ]] && same_bytes "$copy"
    fi
}

# keep_conflict mv|ln|cp: keeps the sandbox's version of $path under another name.
keep_conflict() {
    local copy
    [[ $1 != mv ]] && is_kept "$1" && return
    may_proceed || return
    name_conflict
    if [[ $1 == cp ]]; then
        copy_whole "$path" "$copy" || { rm -f -- "$copy" && return 1; }
    elif [[ $1 == mv ]] || ! attempt ln -T -- "$path" "$copy"; then
        attempt mv -T -- "$path" "$copy" || return
        seen[$path]=
    fi
    kept[$number]=$copy
    note "K $number $copy"
}

# A copy that is still a name of the file would change along with it. The next try makes another.
withdraw_linked_copy() {
    [[ ${kept[$number]} -ef $path && ! -L ${kept[$number]} && ! -L $path ]] || return 0
    rm -f -- "${kept[$number]}" && note "K $number "
}

# make_way NEW mv|ln|cp: NEW is about to replace what is at $path.
make_way() {
    [[ $hidden ]] || is_victim || is_expendable || same_bytes "$1" && return
    if [[ ${seen[$path]} == d* || ${seen[$1]} == d* ]]; then
        keep_conflict mv
    else
        keep_conflict "$2"
    fi
}

is_locked() {
    [[ ${seen[$1]} == f* ]] && examine "$1" && [[ ${locked[$found_inode]} ]]
}

# What a program here has locked takes only appends. fs/pull/locks.c has the same rule.
breaks_lock() {
    [[ $kind != attr && -z $exclusive ]] && ((${#locked[@]})) || return
    is_log_of_locked "$path" || { [[ -z $appends ]] && is_locked "$path"; } ||
        { [[ $kind == rename ]] && { is_locked "$source" || is_log_of_locked "$source"; }; }
}

may_start() {
    is_seen_or_missing "$path" || return
    [[ -z $source ]] || is_seen_or_missing "$source" || return
    [[ -z $fleeting || ${seen[$path]} ]] || may_proceed || return
    ! breaks_lock || fail 'a program in the sandbox has it locked: Device or resource busy'
}
