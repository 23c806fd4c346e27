# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context; arrays go by name.
# Lists directories, or what has changed in them.

# Deeper directories wait for a call of their own.
guessed_levels=16

# list ARRAY LIMIT TEST...: prints each directory and those of its entries that pass TEST. Ends with
# E unless LIMIT cut it short, or with X if an error may have hidden an entry.
list() {
    local said line end=E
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

# scan SINCE LIMIT BUDGET WHOLE_COUNT KNOWN_COUNT OPEN_COUNT PATH...
# The first directories are listed whole. Of the next, only what changed after SINCE is printed.
# Then come open files, whose births are printed. Any other directories, and what lies below the
# whole ones, are guesses, listed up to BUDGET entries.
scan() {
    local since=@$1 limit=$2 budget=$3 whole=("${@:7:$4}") known=("${@:7+$4:$5}")
    local open=("${@:7+$4+$5:$6}") guessed=("${@:7+$4+$5+$6}") changed path
    enter_root
    # The kernel's own stamp, taken before the first look: programs may see another clock.
    : >"$work/clock"
    stat --printf 'T %Z\0' -- "$work/clock" && print_volume || exit "$broken"
    read_locks
    printf 'L %s\0' "${!locked[*]}"

    printf 'D\0'
    list known "$limit" \( -type d -o -newerct "$since" \)
    ((budget)) && widen_guesses "$budget" "${whole[@]}" "${guessed[@]}"
    mapfile -d '' changed < <(find_each known -maxdepth 0 -type d -newerct "$since" -print0 2>/dev/null)
    whole+=("${changed[@]}")
    printf 'W\0'
    list whole "$limit"
    if ((budget)); then
        printf 'G\0'
        list guessed $((budget + ${#guessed[@]} + 1))
    fi
    ((${#open[@]} == 0)) || print_births "${open[@]}"
    return 0
}
