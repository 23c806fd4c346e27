# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context; arrays go by name.
# Lists directories, or what has changed in them.

# Deeper directories wait for a call of their own.
guessed_levels=16
# Entries of git's new object folders that come unasked.
most_new_objects=1000
# For finding where something has moved to.
search_seconds=2

# list ARRAY LIMIT TEST...: prints each directory and those of its entries that pass TEST. Ends with
# E unless LIMIT cut it short, or with X if an error may have hidden an entry.
list() {
    local said line end=E
    local -n listed=$1
    if ((${#listed[@]} == 0)); then
        printf 'E\0'
        return
    fi
    {
        # -links forces the stat, so that an entry which has just gone prints no half record.
        said=$(find_each "$1" -maxdepth 1 "${@:3}" -links +0 -printf '%d ' "${attributes[@]}" \
            \( -type d -printf '%p\0' -o -printf '%f/%l\0' \) 2>&1 >&3) || end=X
        while [[ $said ]]; do
            line=${said%%$'\n'*}
            said=${said:${#line}+1}
            case ${line##*: } in
            'Permission denied' | 'No such file or directory' | 'Not a directory') ;;
            'File name too long' | 'Too many levels of symbolic links') ;;
            'Transport endpoint is not connected' | 'Stale file handle') ;;
            *) end=X ;;
            esac
        done
        printf '%s\0' "$end"
    } 3>&1 | head -z -n "$2"
}

# Extends $guessed breadth first, until the directories in it hold about BUDGET entries.
# A file costs one byte here, since bash reads a pipe a byte at a time.
widen_guesses() {
    local budget=$1 level=("${@:2}") found depth
    for ((depth = 0; depth < guessed_levels && ${#level[@]} && budget > 0; depth++)); do
        mapfile -d '' found < <(find_each level -mindepth 1 -maxdepth 1 \
            \( -type d -size -512k -printf '%p\0' -o -printf '\0' \) 2>/dev/null |
            head -z -n "$budget")
        budget=$((budget - ${#found[@]}))
        level=()
        for path in "${found[@]}"; do
            [[ $path ]] && level+=("$path")
        done
        ((budget > 0)) && guessed+=("${level[@]}")
    done
}

# A commit makes folders for its objects, and the next git command would ask for each in turn.
list_new_objects() {
    local path stores=() found folders=()
    local -A is_listed=()
    for path in "${whole[@]}"; do
        is_listed[$path]=1
        [[ $path == *.git/objects ]] && stores+=("$path")
    done
    ((${#stores[@]})) || return 0
    mapfile -d '' found < <(find_each stores -mindepth 1 -maxdepth 1 -type d -name '??' \
        -newerct "$since" -print0 2>/dev/null)
    for path in "${found[@]}"; do
        [[ ${is_listed[$path]} ]] || folders+=("$path")
    done
    ((${#folders[@]})) || return 0
    printf 'G\0'
    list folders "$most_new_objects"
}

# find_moved "INODE PATH"...: of those that have left their paths, lists the directories that lead
# to them, and adds both to $open. One whose name is taken is sought only beside it.
find_moved() {
    local item paths=("${@#* }") present tests=() near=() found=() ways=() path above=''
    local -A is_listed=()
    present=$(find_each paths -maxdepth 0 -printf ' %i ' 2>/dev/null)
    for item; do
        [[ $present == *" ${item%% *} "* ]] && continue
        path=${item#* }
        tests+=(-o -inum "${item%% *}")
        [[ -e $path ]] && near+=("${path%/*}") || above=.
    done
    ((${#tests[@]})) || return 0
    [[ $above ]] && near=(. -xdev) || near+=(-maxdepth 1)
    mapfile -d '' -n "$#" found < <(timeout "$search_seconds" find "${near[@]}" \
        \( "${tests[@]:1}" \) ! -path '*/.islofs-*' -print0 2>/dev/null 9>&-)
    for path in "${found[@]}"; do
        open+=("$path")
        above=''
        while [[ $path == */* ]]; do
            above+=${above:+/}${path%%/*} path=${path#*/}
            [[ ${is_listed[$above]} ]] || ways+=("$above")
            is_listed[$above]=1
        done
    done
    open+=("${ways[@]}")
    printf 'G\0'
    list ways "$limit"
}

# scan "SINCE LIMIT BUDGET" ITEM...
# An item is a letter and a path. A directory is listed whole (w), or only for what changed after
# SINCE (k). Guesses (g), and what lies below the whole ones, are listed up to BUDGET entries. Of an
# open file (o) the birth is printed. What is to be followed (f) has its inode before its path.
# With the arguments of print_report (r), the scan ends with that.
scan() {
    local since limit budget whole=() known=() open=() guessed=() followed=() changed path report=()
    local locks
    path=${1#* } since=@${1%% *} limit=${path% *} budget=${1##* }
    for path in "${@:2}"; do
        case $path in
        k*) known+=("${path:1}") ;;
        w*) whole+=("${path:1}") ;;
        g*) guessed+=("${path:1}") ;;
        o*) open+=("${path:1}") ;;
        f*) followed+=("${path:1}") ;;
        r*) read -ra report <<<"${path:1}" ;;
        esac
    done
    enter_root
    if needs_override "${known[@]}" "${whole[@]}"; then
        overriding scan "$@"
        return
    fi
    printf 'A %d\0' $((${#known[@]} + ${#whole[@]} + ${#guessed[@]}))
    # The kernel takes up to 20 ms to show its locks, so they are read beside the listings.
    exec {locks}< <(read_locks && echo "L ${!locked[*]}")
    stamp_look
    stat --printf "T %Z $look_count\0" -- "$stamp_file" && print_volume || exit "$broken"

    printf 'D\0'
    list known "$limit" \( -type d -o -newerct "$since" \)
    ((budget)) && widen_guesses "$budget" "${whole[@]}" "${guessed[@]}"
    mapfile -d '' changed < <(find_each known -maxdepth 0 -type d -newerct "$since" -print0 2>/dev/null)
    whole+=("${changed[@]}")
    printf 'W\0'
    list whole "$limit"
    IFS= read -ru "$locks" path || exit "$broken"
    exec {locks}<&-
    printf '%s\0' "$path"
    if ((budget)); then
        printf 'G\0'
        list guessed $((budget + ${#guessed[@]} + 1))
    else
        list_new_objects
    fi
    # After the listings, so that any rename which they show is found.
    ((${#followed[@]})) && find_moved "${followed[@]}"
    # Only its birth tells a renamed or rewritten file from a new one that has reused an inode.
    [[ $since == @0 || $since == @2147483647 ]] ||
        find_each whole -mindepth 1 -maxdepth 1 -type d,f -newerct "$since" \
            -exec stat --printf 'C %d %i %w\0' -- {} + 2>/dev/null
    ((${#open[@]} == 0)) || print_births "${open[@]}"
    ((${#report[@]} == 0)) || print_report "${report[@]}" 0
    return 0
}
