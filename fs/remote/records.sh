# shellcheck shell=bash disable=SC2154,SC2034 # call.sh sets the context; other scripts use these.
# The NUL-terminated records in which files are described. docs/internals/protocol.md lists them.

# choose_attributes [UID [ACTION...]]: sets find's actions for "TYPE MODE LINKS DEVICE INODE SIZE MTIME
# CTIME ACCESS: ". Only for a file of another user's does the access need asking.
choose_attributes() {
    attributes=(-printf '%y %m %n %D %i %s %T@ %C@ ')
    if (($#)); then
        attributes+=(\( -uid "$1" -printf o "${@:2}" -o
            \( -readable -printf r ',' -writable -printf w ',' -executable -printf x ',' -true \) \)
            -printf ': ')
    else
        attributes+=(-printf 's: ')
    fi
}

if ((EUID)); then choose_attributes "$EUID"; else choose_attributes; fi

# This many of the longest paths fit in the usual 2 MiB of arguments.
paths_per_find=400

# find_each ARRAY EXPRESSION...: runs find on the named array's paths, within the argument limit.
find_each() {
    local -n starts=$1
    local i
    shift
    for ((i = 0; i < ${#starts[@]}; i += paths_per_find)); do
        find "${starts[@]:i:paths_per_find}" -ignore_readdir_race "$@"
        (($? <= 1)) || return
    done
    return 0
}

# Gives $stamp_file the kernel's own time, before a look: programs may see another clock. The size of
# that file counts the looks, so it goes back if the disk is restored from a snapshot. $look_count is
# the format that prints it, or is empty on a full disk.
stamp_look() {
    stamp_file=$work/looks look_count=%s
    echo 2>/dev/null >>"$stamp_file" && return
    stamp_file=$work/clock look_count=''
    : >"$stamp_file"
}

# find cannot tell a file from a new one that has taken over its inode number. Not every stat
# prints a fraction for %W.
print_births() {
    stat --printf 'C %d %i %w\0' -- "$@" 2>/dev/null
    return 0
}

# The root's device, and the space on it.
print_volume() {
    stat --printf 'V %d\0' . && stat -f --printf 'F %S %b %f %a %c %d %l\0' .
}
