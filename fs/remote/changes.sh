# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Fields and maps are those of apply.sh.
# Applies one change. Each function fails with the cause in $said, and may set $outcome.

# The start of a file that comes in pieces is gone. The mount may still have it.
fail_for_pieces() {
    vanished=lost
    fail 'the sandbox removed the start of it, which was in a .islofs- folder'
}

has_arrived() {
    case ${unstaged[$1]} in
    '') ;;
    *'No such file or directory') fail_for_now ;;
    *) fail "${unstaged[$1]}" ;;
    esac
}

# from_staged FILE COMMAND...: the bytes are $input, which stays readable if FILE is removed.
from_staged() {
    local input=/proc/self/fd/7 status
    { exec 7<"$1"; } 2>/dev/null || { [[ -e $1 ]] && chmod u+r -- "$1" && exec 7<"$1"; } ||
        fail_for_now || return
    "${@:2}"
    status=$?
    exec 7<&-
    return "$status"
}

has_room() {
    local room
    room=$(stat -f -c '%a*%S' -- "${path%/*}") || return 0
    (($1 <= room)) || fail 'No space left on device'
}

may_set_attributes() {
    [[ -O $path || ($EUID == 0 && -z $is_overriding) ]]
}

# writing BYTES COMMAND...: a descriptor keeps its right to write when the mode takes that away.
writing() {
    local status lent=''
    [[ ${started[$number]} ]] || has_room "$1" || return
    shift
    # A chmod that failed after an append would have the retry append again.
    if [[ $sets_mode ]] && ! may_set_attributes; then
        fail 'Operation not permitted'
    elif [[ -w $path ]]; then
        "$@"
    elif [[ $forced && -O $path ]]; then
        attempt chmod u+w -- "$path" || return
        lent=1
        "$@"
        status=$?
        chmod u-w -- "$path"
        return "$status"
    else
        fail 'Permission denied'
    fi
}

# From here on the file's version is no guide, so the ledger says which inode had the expected one.
start_in_place() {
    examine "$path"
    [[ $outcome == ok ]] || found_inode=none
    started[$number]=$1
    note "P $number $1 $found_inode"
}

# Whether an earlier try, which was killed, has begun on this very file and found it as expected.
is_vetted() {
    examine "$path"
    [[ $found_inode && ${vetted[$number]} == "$found_inode" ]]
}

# Only the owner may set a time, and a write by anyone else is none the worse for it.
stamp_written() {
    [[ $outcome == differed ]] || set_mtime -c -m -- "$path"
    said=
    [[ -z $sets_mode ]] || attempt chmod "$mode" -- "$path"
}

# Sets $count to how many more of our bytes the file has, from where this change began.
count_appended() {
    local start=${started[$number]} ours
    count=0
    examine "$path"
    [[ $start ]] && ((found_size > start)) || return 0
    count=$((found_size - start < bytes - arrived ? found_size - start : bytes - arrived))
    ours=$(sum_of "$input" skip="$arrived" count="$count") || exit "$broken"
    [[ $(sum_of "$path" skip="$start" count="$count") == "$ours" ]] || count=0
}

# Bytes that have arrived stay, also after a failure, since others may have appended behind them.
# After a kill, the ledger says where they began.
append() {
    local count before
    : "${arrived:=0}"
    count_appended
    ((count)) || start_in_place "$found_size"
    before=$arrived arrived=$((arrived + count))
    if attempt dd if="$input" of="$path" iflag=skip_bytes skip="$arrived" oflag=append,nonblock \
        conv=notrunc,nocreat bs=$((bytes < 32 << 20 ? bytes + 1 : 32 << 20)); then
        arrived=$bytes said=
        return
    fi
    if [[ ${said##*$'\n'} =~ ^([0-9]+)\ byte ]]; then
        arrived=$((arrived + BASH_REMATCH[1]))
    else
        # Not every dd says how far it got.
        look "$path"
        local least=$arrived
        arrived=$before
        count_appended
        arrived=$((before + count > least ? before + count : least))
    fi
    fail "${said%%$'\n'*}"
}

# Overwrites a file with its input, or exits with 75 if "INODE SIZE SECONDS " is not as expected.
# With dd, the look would be a fork old.
# shellcheck disable=SC2016 # This is perl.
overwriter='($to, $expected) = @ARGV; defined sysread STDIN, $bytes, 1 << 20 or die "$!\n";
sysopen F, $to, 2049 or $! == 2 and exit 75 or die "$!\n";
@found = stat F; exit 75 if "@found[1, 7, 9] " ne $expected;
truncate F, 0 or die "$!\n";
while (length $bytes) {
    substr $bytes, 0, syswrite(F, $bytes) || die("$!\n"), "";
    length $bytes or defined sysread STDIN, $bytes, 1 << 20 or die "$!\n";
}
close F or die "$!\n"'

overwrite_if_unchanged() {
    unset "${!PERL@}"
    local found=${seen[$path]#? }
    perl -e "$overwriter" "$path" "${found%%.*} " <"$input"
}

# Whether $path holds just what a try that was killed has written.
is_half_written() {
    local ours
    examine "$path"
    [[ $resumed && ${started[$number]} ]] && ((found_size <= size)) &&
        ours=$(sum_of "$input" count="$found_size") && [[ $(sum_of "$path") == "$ours" ]]
}

# A file that never rests is overwritten in the end, right after a copy.
overwrite() {
    local try
    for try in 1 2 3; do
        # Our own chmod has moved the ctime.
        [[ $lent && $try == 1 ]] || look "$path"
        if ! { [[ ${seen[$path]} == f* ]] || fail_for_now 'the sandbox keeps changing it'; } ||
            ! { is_half_written || make_way "$staged" cp; }; then
            outcome=differed
            return 1
        fi
        [[ ${started[$number]} ]] || start_in_place 0
        { ((try < 3)) && hash perl 2>/dev/null; } || break
        attempt overwrite_if_unchanged && return
        (($? == 75)) || return
    done
    attempt dd if="$input" of="$path" oflag=nonblock bs=1M status=none
}

# Puts the staged file at $path, by way of a copy if a rename cannot reach that far.
place() {
    local near
    if ! is_beside_stage "${path%/*}"; then
        choose_nest || return
        near=$nest/$number
        attempt cp -aT -- "$staged" "$near" || return
        staged=$near
        look "$staged"
    fi
    move_in "$staged" staged
}

change_put() {
    has_arrived "$number" || return
    has_moved_in && return
    [[ $resumed && ${moving[$number]} ]] && ! is_ours "$staged" && doubtful=1
    is_ours "$staged" || fail_for_now || return
    [[ $doubtful && ${seen[$path]%|*} == "${seen[$staged]:0:1} "*" $size ${mtime}0" ]] &&
        { [[ ${seen[$path]} != f* ]] || same_bytes "$staged"; } && return
    [[ -z $hidden ]] || make_nest_for "$path" || return
    if [[ -z ${seen[$path]} ]]; then
        [[ -z $victim ]] || may_proceed && place
    elif [[ $exclusive ]]; then
        fail 'File exists'
    elif [[ $appends && ${seen[$path]} == f* ]]; then
        outcome=differed
        may_proceed && writing $((bytes - arrived)) from_staged "$staged" append
    elif [[ $victim_key == "$key" && ${seen[$path]} == f* ]]; then
        rewrite
    else
        make_way "$staged" ln && place
    fi
}

# After a swap, the staged name holds what was displaced.
is_ours() {
    examine "$1"
    [[ $found_inode && (-z ${moving[$number]} || ${moving[$number]} == "$found_inode "*) ]] ||
        { [[ $found_inode ]] && ! is_beside_stage "${path%/*}"; }
}

# A rename would part a file from its other names, or from its owner.
rewrite() {
    examine "$path"
    if ((found_links > 1)) && [[ -z ${kept[$number]} || ${started[$number]} ]] ||
        [[ ! -O $path || ! -w ${path%/*} ]]; then
        writing $((bytes - found_size)) from_staged "$staged" overwrite && stamp_written
        return
    fi
    [[ -w $path || $forced ]] || fail 'Permission denied' || return
    [[ $sets_mode ]] || ((8#$found_mode == mode)) || attempt chmod "0$found_mode" -- "$staged" ||
        fail_for_now || return
    make_way "$staged" ln && place
}

# The file is cut only where the change cuts it, so that what the sandbox appends meanwhile stays.
patch_ranges() {
    examine "$path"
    ((found_size <= keep)) || attempt truncate -c -s "$keep" -- "$path" || return
    write_ranges "$input" "$path"
}

change_patch() {
    has_arrived "$number" || return
    [[ $appends || $alone ]] || look "$path"
    [[ $doubtful && ${seen[$path]} == f\ *" $size ${mtime}0|"* ]] && ! is_subject "$path" && return
    if [[ $hidden && -z ${started[$number]} ]] && ! is_subject "$path"; then
        fail_for_pieces
    elif [[ $appends ]]; then
        patch_at_end
    elif [[ ${seen[$path]} == f* ]]; then
        writing "$bytes" from_staged "$data" patch_in_place
    elif [[ $hidden ]]; then
        fail_for_pieces
    else
        fail 'No such file or directory'
    fi && stamp_written
}

patch_at_end() {
    if [[ -z ${seen[$path]} ]]; then
        may_proceed && attempt touch -- "$path" || return
        look "$path"
    fi
    [[ ${seen[$path]} == f* ]] || fail 'No such file or directory' || return
    if is_vetted; then
        [[ ${started[$number]} == $((size - bytes + arrived)) ]] || outcome=differed
    elif ! is_subject "$path"; then
        may_proceed || return
        outcome=differed
    fi
    writing $((bytes - arrived)) from_staged "$data" append
}

patch_in_place() {
    if ! is_vetted; then
        [[ -z $stale ]] && is_subject "$path" || keep_conflict cp || return
        start_in_place 0
    fi
    [[ ${kept[$number]} ]] && outcome=rescued
    patch_ranges || { [[ $hidden && ! -e $path ]] && fail_for_pieces; }
}

# With the file gone, nothing is left to set, and nothing is lost.
change_attr() {
    is_vetted || is_subject "$path" || outcome=differed
    [[ ${seen[$path]:0:1} == "${version:0:1}" ]] || return 0
    start_in_place 0
    examine "$path"
    if [[ $sets_mtime ]]; then
        # Of another's file, the mount allows only a touch to the present.
        if [[ -L $path ]] || may_set_attributes; then
            set_mtime -c -h -- "$path"
        else
            attempt touch -c -- "$path"
        fi || return
    fi
    [[ $sets_mode ]] && ((8#$found_mode != mode)) || return 0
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
    [[ -z $from_hidden ]] || is_subject "$source" || fail_for_pieces || return
    [[ ${seen[$source]} ]] || fail 'No such file or directory' || return
    examine "$source"
    inode=$found_inode twins=
    examine "$path"
    [[ $found_inode == "$inode" && (-L $path || $path -ef $source) ]] && twins=1 && return
    is_subject "$source" || { may_proceed && outcome=differed; }
}

# The sandbox has made one of the two folders a symlink to the other.
is_one_name() {
    [[ ${source##*/} == "${path##*/}" && ${source%/*} -ef ${path%/*} ]]
}

# A backup must not stay a hard link to the file, or the next save would overwrite both. So it waits
# for its successor's bytes, and without a successor it is a copy.
change_link() {
    local twins
    [[ -z $successor ]] || has_arrived "$successor" || return
    if [[ ($backup || $hidden) && -z ${seen[$source]} ]]; then
        outcome=differed
        return
    fi
    [[ -z $backup || -w ${source%/*} ]] || fail 'Permission denied' || return
    check_source || return
    is_one_name && { fail 'File exists' || return; }
    [[ $twins ]] && return
    [[ -z $hidden ]] || make_nest_for "$path" || return
    if [[ -z ${seen[$path]} ]]; then
        copy_or_link "$path"
        return
    fi
    choose_nest || return
    # A bare number may be the name of a slot.
    local link=$nest/$number.link
    attempt rm -f -- "$link" && copy_or_link "$link" || return
    look "$link"
    make_way "$source" ln && move_in "$link" staged
}

copy_or_link() {
    [[ -z $copies ]] && attempt ln -T -- "$source" "$1" && return
    present "$1" && { fail_for_now 'the sandbox keeps changing it' || return; }
    [[ $backup ]] || return
    copy_whole "$source" "$1" || { rm -f -- "$1" && return 1; }
}

# The batch has stopped. If that was before the successor, the two names must part after all.
part_from_backup() {
    local copy
    [[ $backup && $successor && $path -ef $source && ! -L $path && ! -L $source ]] && choose_nest || return 0
    copy=$nest/$number.copy
    { copy_whole "$source" "$copy" && mv -fT -- "$copy" "$path"; } || rm -f -- "$copy"
} 2>/dev/null

change_rename() {
    local twins
    examine "$path"
    [[ ${seen[$source]} != "l $found_inode "* ]] && has_moved_in && return
    # shellcheck disable=SC2053 # The pattern is meant to match as one.
    [[ $doubtful && -z ${seen[$source]} && ${seen[$path]%|*} == ${version%|*} ]] && return
    # The sandbox has made the same move.
    if [[ -z ${seen[$source]} && $inode && $found_inode == "$inode" ]] || { [[ $found_inode ]] && is_one_name; }; then
        outcome=differed
        return
    fi
    check_source || return
    if [[ $twins ]]; then
        attempt rm -f -- "$source"
        return
    fi
    [[ -z ${seen[$path]} ]] || make_way "$source" ln || return
    # The sandbox has put something in a directory that the mount showed as empty.
    [[ ${seen[$path]} != d* || -z $alone ]] || ! has_entries || keep_conflict mv || return
    move_in "$source"
}

has_entries() {
    [[ $(find "$path" -mindepth 1 -printf 1 -quit 2>/dev/null) ]]
}

change_unlink() {
    if [[ $hidden ]]; then
        defer "${path%/"$nest_inside"/*}" rm -rf
        return
    fi
    [[ ${seen[$path]} ]] || return 0
    # An earlier try has removed it, and this is another.
    [[ $resumed && ${moving[$number]} && ${moving[$number]} != "0 ${seen[$path]%|*}|"* ]] && return
    if ! is_victim; then
        examine "$path"
        # A version that an earlier change found, and that has another name, is kept already.
        if [[ (-z ${differing[$victim_key]} && $victim != *none*) || ${seen[$path]} == d* ]] ||
            [[ $found_links == 1 || $sheltered ]]; then
            keep_conflict mv
            return
        fi
    fi
    move_out
}

change_rmdir() {
    case ${seen[$path]} in
    '') ;;
    d*) defer "$path" rmdir ;;
    *) keep_conflict mv ;;
    esac
}
