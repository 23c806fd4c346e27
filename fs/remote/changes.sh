# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Variables and maps are those of apply.sh.
# Applies one change. Each function fails with the cause in $said, and may set $outcome.
# docs/protocol.md lists the fields and flags.

# Leaves room in a name for the suffix of a conflict copy.
longest_stem=220

# A redirection on the command itself would cost bash a second fork.
attempt() {
    said=$(exec 2>&1; "$@")
}

fail() {
    said=$1
    return 1
}

present() {
    [[ -e $1 || -L $1 ]]
}

# Leaves "TYPE INODE SIZE MTIME|MODE LINKS CTIME" in $seen for each path that exists.
look() {
    local paths=("$@") name version
    while IFS= read -rd '' name && read -rd '' version; do
        seen[$name]=$version
    done < <(find_each paths -maxdepth 0 -printf '%p\0%y %i %s %T@|%m %n %C@\0' 2>/dev/null)
}

# Sets $found_inode, $found_size, $found_mode and $found_links.
examine() {
    # shellcheck disable=SC2086 # Letters and numbers.
    set -- ${seen[$1]/|/ }
    found_inode=$2 found_size=$3 found_mode=$5 found_links=$6
}

# is_version PATH KEY PATTERN. A ctime that moved means a write only if nothing else explains it.
is_version() {
    local found=${seen[$1]} status=${3#*|}
    # shellcheck disable=SC2053 # The pattern is meant to match as one.
    [[ -z ${tainted[$2]} && ${found%|*} == ${3%|*} ]] &&
        [[ ${found#*|} == "$status" || ${found#*|} != "${status% *} "* ]]
}

same_bytes() {
    [[ -f $1 && ! -L $1 && ${seen[$path]} == f* ]] &&
        [[ $(stat -c %s -- "$1") == "$(stat -c %s -- "$path")" ]] &&
        [[ $(md5sum <"$1") == "$(md5sum <"$path")" ]]
} 2>/dev/null

# A change that may have run already goes ahead only on the very version that it expected.
may_proceed() {
    [[ $flags != *D* ]] || fail 'it may have been applied already, and the ledger is gone'
}

# keep_conflict mv|ln|cp: keeps the sandbox's version of $path under another name.
keep_conflict() {
    local directory=${path%/*} name=${path##*/} copy stamp count=1
    [[ -z ${kept[$number]} ]] || return 0
    may_proceed || return
    # git would take a stray file among its refs or objects for corruption.
    if [[ $path == */.git/* ]]; then
        directory=${path%%/.git/*} name=git_${path#*/.git/}
        name=${name//\//_}
    fi
    printf -v stamp '%(%Y%m%d-%H%M%S)T' -1
    copy=$directory/${name:0:longest_stem}.conflict-$stamp
    while present "$copy"; do
        copy=$directory/${name:0:longest_stem}.conflict-$stamp-$((++count))
    done
    if [[ $1 == cp ]]; then
        attempt cp -pT -- "$path" "$copy" || { rm -f -- "$copy" && return 1; }
    else
        [[ $1 == ln ]] && attempt ln -T -- "$path" "$copy" || attempt mv -T -- "$path" "$copy" ||
            return
    fi
    kept[$number]=1
    note "K $number $copy"
}

# make_way NEW mv|ln|cp: NEW is about to replace what is at $path.
make_way() {
    [[ $victim && $flags != *S* ]] && is_version "$path" "$victim_key" "$victim" && return
    same_bytes "$1" && return
    if [[ ${seen[$path]} == d* || (-d $1 && ! -L $1) ]]; then
        keep_conflict mv
    else
        keep_conflict "$2"
    fi
}

has_room() {
    local room
    room=$(stat -f -c '%a*%S' -- "${path%/*}") || return 0
    (($1 <= room)) || fail 'No space left on device'
}

# writing COMMAND...: a descriptor keeps its right to write when the mode takes that away.
writing() {
    local status
    # A chmod that failed after an append would have the retry append again.
    if [[ $flags == *M* && ! -O $path && $EUID != 0 ]]; then
        fail 'Operation not permitted'
    elif [[ -w $path ]]; then
        "$@"
    elif [[ $flags == *F* && -O $path ]]; then
        attempt chmod u+w -- "$path" || return
        "$@"
        status=$?
        chmod u-w -- "$path"
        return "$status"
    else
        fail 'Permission denied'
    fi
}

# Only the owner may set a time, and a write by anyone else is none the worse for it.
stamp_written() {
    [[ $outcome == differed ]] || touch -c -m -d "@$mtime" -- "$path" 2>/dev/null
    [[ $flags != *M* ]] || attempt chmod "$mode" -- "$path"
}

# append FILE. After a kill, the ledger says where the bytes began, and those that arrived stay.
append() {
    local start=${started[$number]} arrived=0
    examine "$path"
    if [[ $start ]] && ((found_size > start)); then
        arrived=$((found_size - start < bytes ? found_size - start : bytes))
        [[ $(dd if="$path" iflag=skip_bytes,count_bytes skip="$start" count="$arrived" bs=1M \
            status=none | md5sum) == "$(head -c "$arrived" -- "$1" | md5sum)" ]] || arrived=0
    fi
    has_room $((bytes - arrived)) || return
    ((arrived)) || note "P $number $((start = found_size))"
    attempt dd if="$1" of="$path" iflag=skip_bytes skip="$arrived" oflag=append conv=notrunc bs=32M \
        status=none && return
    truncate -s "<$start" -- "$path"
    return 1
}

overwrite() {
    if [[ -z ${started[$number]} ]]; then
        has_room $((bytes - found_size)) && make_way "$staged" cp || return
        note "P $number 0"
    fi
    attempt cp -T -- "$staged" "$path"
}

# move -n|-f FROM TO. mv will not put a symlink in the place of its own target, as rename(2) does.
move() {
    if [[ $1 == -f && -L $2 && ! -L $3 && $2 -ef $3 ]]; then
        attempt ln -PfT -- "$2" "$3" && attempt rm -f -- "$2"
    else
        attempt mv "$1" -T -- "$2" "$3"
    fi
}

# place -n|-f: renames the staged file to $path. With -n, fails with no cause if the name is taken.
place() {
    local near=$staged
    if ! is_beside_stage "${path%/*}"; then
        near=${path%/*}/.${work##*/}-$number
        attempt cp -aT -- "$staged" "$near" || { rm -f -- "$near" && return 1; }
    elif [[ -z $alone ]]; then
        defer "$staged" mv "$1" -t "${path%/*}"
        return
    fi
    move "$1" "$near" "$path"
    present "$near" || { rm -f -- "$staged" && return; }
    [[ $near == "$staged" ]] || rm -f -- "$near"
    [[ $1 == -n ]] && present "$path" && said=
    return 1
}

change_put() {
    [[ -z ${unstaged[$number]} ]] || fail "${unstaged[$number]}" || return
    if ! present "$staged"; then
        [[ $resumed && $flags != *D* ]] || fail 'its bytes did not arrive'
        return
    fi
    [[ $flags == *D* && ${seen[$path]} == ?\ *" $size ${mtime}0|"* ]] && return
    if [[ -z ${seen[$path]} ]]; then
        [[ -z $victim ]] || may_proceed || return
        place -n && return
        [[ -z $said ]] || return
        look "$path"
    fi

    if [[ $flags == *X* ]]; then
        fail 'File exists'
    elif [[ $flags == *A* && ${seen[$path]} == f* ]]; then
        outcome=differed
        may_proceed && writing append "$staged"
    elif [[ $victim_key == "$key" && ${seen[$path]} == f* ]]; then
        rewrite
    else
        make_way "$staged" ln && place -f
    fi
}

# A rename would part a file from its other names, or from its owner.
rewrite() {
    examine "$path"
    if ((found_links > 1)) && [[ -z ${kept[$number]} ]] || [[ ! -O $path || ! -w ${path%/*} ]]; then
        writing overwrite && stamp_written
        return
    fi
    [[ -w $path || $flags == *F* ]] || fail 'Permission denied' || return
    [[ $flags == *M* ]] || ((8#$found_mode == mode)) || chmod "0$found_mode" -- "$staged"
    make_way "$staged" ln && place -f
}

patch_ranges() {
    examine "$path"
    if [[ -z ${started[$number]} ]]; then
        has_room "$bytes" || return
        [[ $flags != *S* ]] && is_version "$path" "$key" "$version" || keep_conflict cp || return
        note "P $number 0"
    fi
    [[ ${kept[$number]} ]] && outcome=rescued
    ((found_size <= source)) || attempt truncate -s "$source" -- "$path" || return
    write_ranges "$path"
}

change_patch() {
    [[ -z ${unstaged[$number]} ]] || fail "${unstaged[$number]}" || return
    [[ -f $stage/$number.data ]] || fail 'its bytes did not arrive' || return
    [[ $flags == *D* && ${seen[$path]} == f\ *" $size ${mtime}0|"* ]] && return
    if [[ $flags == *A* && -z ${seen[$path]} ]]; then
        may_proceed && attempt touch -- "$path" || return
        look "$path"
    fi
    [[ ${seen[$path]} == f* ]] || fail 'No such file or directory' || return
    if [[ $flags == *A* ]]; then
        examine "$path"
        if [[ ${started[$number]} ]]; then
            [[ ${started[$number]} == $((size - bytes)) ]] || outcome=differed
        elif ! is_version "$path" "$key" "$version"; then
            may_proceed || return
            outcome=differed
        fi
        writing append "$stage/$number.data"
    else
        writing patch_ranges
    fi && stamp_written
}

# With the file gone, nothing is left to set, and nothing is lost.
change_attr() {
    [[ ${started[$number]} ]] || is_version "$path" "$key" "$version" || outcome=differed
    [[ ${seen[$path]:0:1} == "${version:0:1}" ]] || return 0
    note "P $number 0"
    examine "$path"
    if [[ $flags == *T* ]]; then
        # Of another's file, the mount allows only a touch to the present.
        if [[ -O $path || -L $path || $EUID == 0 ]]; then
            attempt touch -c -h -d "@$mtime" -- "$path"
        else
            attempt touch -c -- "$path"
        fi || return
    fi
    [[ $flags == *M* ]] && ((8#$found_mode != mode)) || return 0
    if [[ $version == d* ]]; then
        defer "$path" chmod "$mode"
    else
        attempt chmod "$mode" -- "$path"
    fi
}

change_mkdir() {
    if [[ ${seen[$path]} == d* ]]; then
        outcome=differed
        return
    fi
    [[ -z ${seen[$path]} ]] || keep_conflict mv || return
    defer "$path" mkdir -m "$mode"
}

# Checks the file that a link or rename starts from. Sets $twins if $path is that file already.
check_source() {
    local inode
    [[ ${seen[$source]} ]] || fail 'No such file or directory' || return
    examine "$source"
    inode=$found_inode twins=
    examine "$path"
    [[ $found_inode == "$inode" ]] && twins=1 && return
    is_version "$source" "$key" "$version" || { may_proceed && outcome=differed; }
}

# A backup must not stay a hard link to the file, or the next save would overwrite both. So it waits
# for its successor's bytes, and without a successor it is a copy.
change_link() {
    [[ -z $ranges || -z ${unstaged[$ranges]} ]] || fail "${unstaged[$ranges]}" || return
    if [[ $flags == *L* && -z ${seen[$source]} ]]; then
        outcome=differed
        return
    fi
    [[ $flags != *L* || -w ${source%/*} ]] || fail 'Permission denied' || return
    check_source || return
    [[ $twins ]] && return
    [[ -z ${seen[$path]} ]] || make_way "$source" ln || return
    [[ $flags != *C* ]] && attempt ln ${seen[$path]:+-f} -T -- "$source" "$path" && return
    [[ $flags == *L* ]] || return
    attempt cp -pT --remove-destination -- "$source" "$path" || { rm -f -- "$path" && return 1; }
}

change_rename() {
    examine "$path"
    if [[ $found_inode && ($found_inode == "${started[$number]}" ||
        ($flags == *D* && -z ${seen[$source]})) && ${seen[$source]} != "l $found_inode "* ]]; then
        return
    fi
    check_source || return
    if [[ $twins ]]; then
        attempt rm -f -- "$source"
        return
    fi
    examine "$source"
    note "P $number $found_inode"
    if [[ -z ${seen[$path]} ]]; then
        move -n "$source" "$path"
        present "$source" || return 0
        look "$path"
        [[ ${seen[$path]} ]] || return
    fi
    make_way "$source" ln && move -f "$source" "$path"
}

change_unlink() {
    [[ ${seen[$path]} ]] || return 0
    if [[ $flags != *U* ]] && ! is_version "$path" "$victim_key" "$victim"; then
        examine "$path"
        # A version that an earlier change found, and that has another name, is kept already.
        if [[ (-z ${tainted[$victim_key]} && $victim != *none*) || ${seen[$path]} == d* ]] ||
            [[ $found_links == 1 || $flags == *O* ]]; then
            keep_conflict mv
            return
        fi
    fi
    defer "$path" rm -f
}

change_rmdir() {
    case ${seen[$path]} in
    '') ;;
    d*) defer "$path" rmdir ;;
    *) keep_conflict mv ;;
    esac
}
