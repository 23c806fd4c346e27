# shellcheck shell=bash disable=SC2154,SC2034 # steps.sh sets the context, and reads the results.
# Looks at the files that a step names, for the shell executor. fs/helper/look.c does the same.

present() {
    [[ -e $1 || -L $1 ]]
}

# describe VARIABLE PATH [FIND_OPTION]: sets it to the attributes, or to "-".
describe() {
    local text=''
    present "$2" && text=$(exec find ${3:+"$3"} "$2" -maxdepth 0 "${attributes[@]}" 2>/dev/null)
    printf -v "$1" %s "${text:--}"
}

# The report of the previous step may have brought this one's attributes, which saves a process.
look_at_step() {
    found=$foreseen source_found=- foreseen=''
    [[ $found ]] || describe found "$path"
    [[ -z $source_guard ]] || describe source_found "$source"
}

passes_guards() {
    # shellcheck disable=SC2053 # Guards are patterns.
    [[ $found == ${guard:-*} && $source_found == ${source_guard:-*} ]]
}

# examine ATTRIBUTES: sets $its_mode, $its_inode, $its_size and $its_writing.
examine() {
    # shellcheck disable=SC2086 # Letters and numbers.
    set -- $1
    its_mode=$2 its_inode=$5 its_size=$6 its_writing="$5 $6 $7"
}

is_unwritten() {
    local its_mode its_inode its_size its_writing before
    examine "$1"
    before=$its_writing
    examine "$2"
    [[ $its_writing == "$before" ]]
}

# Fails if the way to a path is closed, or has a gap.
is_reachable() {
    local above=${1%/*}
    [[ -x $above/. ]] && return
    while [[ $above == */* && ! -e $above ]]; do
        above=${above%/*}
    done
    [[ -d $above ]] || fail 'Not a directory' || return
    [[ -x $above ]] || fail 'Permission denied' || return
    fail 'No such file or directory'
}

is_locked() {
    # Reading them takes milliseconds, so the steps of one second share the answer.
    [[ $locks_read_at == "$SECONDS" ]] || read_locks
    locks_read_at=$SECONDS
    examine "$found"
    [[ ${locked[$its_inode]} ]]
}

# The mode of a link in /proc is that of its descriptor. A survey asks only once.
has_writer() {
    local file
    [[ $is_surveying && ${#written[@]} != 0 ]] || mapfile -d '' written < <(printf '\0'
        exec find /proc/[0-9]*/fd -maxdepth 1 -type l -perm -u=w -lname '/*' -printf '%l\0' 2>/dev/null)
    for file in "${written[@]}"; do
        [[ ${file##*/} == "${path##*/}" && $file -ef $path ]] && return
    done
    return 1
}

has_no_obstacle() {
    said=
    if [[ $source_guard && $source_found == - ]] && ! is_reachable "$source"; then
        [[ $said == 'Permission denied' ]] && return 1
    fi
    [[ $found != - ]] || is_reachable "$path" || return
    if [[ $found == f* && $flags == *w* && ! -w $path && ! ($flags == *f* && -O $path) ]]; then
        fail 'Permission denied'
    elif [[ $found == f* && $flags == *i* ]] && { has_writer || is_locked; }; then
        fail 'Text file busy'
    else
        said=
    fi
}

has_open_folders() {
    [[ $flags != *e* || (-w ${path%/*} && ($operation != rename || -w ${source%/*} || ! -e ${source%/*})) ]] ||
        fail 'Permission denied'
}

# note_digest TAG FILE RANGES
note_digest() {
    local range sum
    sum=$(
        set -o pipefail
        for range in $3; do print_range "$2" "${range%+*}" "${range#*+}" || exit; done 2>/dev/null | md5sum
    ) && note "$1 $sum"
}

# note_whole_digest TAG FILE ATTRIBUTES
note_whole_digest() {
    examine "$3"
    [[ $3 == f* ]] && ((its_size <= digest_limit)) && note_digest "$1" "$2" "0+$its_size"
}

# survey [CAUSE]: reports a step that did not run, unless nothing seems to be in its way.
survey() {
    local passes=1
    passes_guards || passes=0
    said=$1
    [[ $said ]] || { has_no_obstacle && has_open_folders; }
    [[ $passes == 1 && -z $said ]] && return
    note "L $label $passes $found" ${said:+"C ${said:${#said} > 1024 ? -1024 : 0}"} ${source_guard:+"S $source_found"}
    [[ $passes == 1 && $flags != *d* ]] && return
    [[ $flags == *p* && $found == f* ]] && note_digest P "$path" "$ranges"
    note_whole_digest D "$path" "$found"
    note_whole_digest O "$source" "$source_found"
}
