# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context, and read the fields.
# The shell executor: runs the steps of a batch in order, with standard tools, until one cannot run.
# It has no policy, and does what fs/helper does. docs/internals/protocol.md describes the steps, and
# fs/helper/format.h their flags. A function that fails leaves the cause in $said.

step_fields=7
# Files are reached by descriptor where they can be, since a name may pass to another file.
# These are the file that a step finds at its path, and the one that it leaves there.
old_file=/proc/self/fd/6
new_file=/proc/self/fd/7

# A redirection on the command itself would cost bash a second fork. uutils adds the errno.
attempt() {
    said=$(exec 2>&1; "$@") && return
    local status=$?
    said=${said% (os error *)} said=${said:-$1 ended with status $status}
    return "$status"
}

fail() {
    said=$1
    return 1
}

fail_for_now() {
    fail 'Resource temporarily unavailable'
}

# hold DESCRIPTOR FILE: opens a regular file that can be read.
hold() {
    [[ -f $2 && ! -L $2 && -r $2 ]] && eval "exec $1<\"\$2\""
} 2>/dev/null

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

# With five digits, chmod also clears the setgid bit of a folder.
set_mode() {
    [[ $flags != *m* ]] || attempt chmod "0${mode: -4}" -- "$1"
}

move_to_free() {
    attempt mv -nT -- "$1" "$2" || { present "$2" || return; }
    ! present "$1" || fail 'File exists'
}

# keep COMMAND...: runs it with a free name for the conflict copy as its last argument.
keep() {
    local count=1
    kept=$copy
    while present "$kept"; do
        kept=$copy-$((++count))
    done
    "$@" "$kept" && note "K $kept"
}

# copy_bytes FROM TO
copy_bytes() {
    attempt cp -LT --preserve=mode,timestamps -- "$1" "$2" && attempt chmod ug-s -- "$2" && return
    rm -f -- "$2"
    return 1
}

# mv will not put a symlink in the place of its own target, as rename(2) does.
move_over() {
    if [[ -L $1 && ! -L $path && $1 -ef $path ]]; then
        attempt ln -PfT -- "$1" "$path" && attempt rm -f -- "$1"
    else
        attempt mv -fT -- "$1" "$path"
    fi
}

# The old file gets its second name first, so that the path is never missing.
replace_and_keep() {
    local kept
    present "$1" || fail_for_now || return
    if [[ $found == d* || (-d $1 && ! -L $1) ]] || ! keep attempt ln -PT -- "$path"; then
        keep move_to_free "$path" && move_to_free "$1" "$path"
        return
    fi
    move_over "$1" && return
    [[ $kept -ef $path ]] && rm -f -- "$kept" && note K
    return 1
}

# displace COMMAND...: runs what takes the name from the file at $path. That file is looked at just
# before, and again afterwards, since a program may write to it just then.
displace() {
    local now kept
    describe now "$path"
    [[ $now == d* ]] || is_unwritten "$found" "$now" || fail_for_now || return
    hold 6 "$path"
    "$@" || return
    describe now "$old_file" -H
    [[ $now == - ]] || is_unwritten "$found" "$now" || keep copy_bytes "$old_file"
    return 0
}

move_into_place() {
    hold 7 "$1"
    if [[ $found == - ]]; then
        move_to_free "$1" "$path"
    elif [[ $flags == *k* ]]; then
        replace_and_keep "$1"
    else
        displace move_over "$1"
    fi
}

# copy_attributes FROM TO. cp says nothing when it may not set the group.
copy_attributes() {
    local groups
    [[ -w $2 ]] || chmod u+w -- "$2"
    cp -T --attributes-only --preserve=mode,ownership,xattr -- "$1" "$2" &&
        groups=$(exec stat --printf '%u:%g ' -- "$1" "$2") && [[ ${groups%% *} == "${groups:${#groups}/2:-1}" ]]
} 2>/dev/null

# "Not supported" tells the daemon that only a write in place can keep the old file's attributes.
inherit() {
    [[ $flags == *i* && $found != - ]] || return 0
    copy_attributes "$path" "$1" || fail 'Operation not supported' || return
    set_mode "$1"
}

# write_ranges FROM TO. It never makes TO, which would then lack what came before.
write_ranges() {
    local range taken=0
    for range in $ranges; do
        attempt dd if="$1" of="$2" iflag=skip_bytes,count_bytes oflag=seek_bytes,nonblock \
            conv=notrunc,nocreat skip="$taken" seek="${range%+*}" count="${range#*+}" bs=1M \
            status=none || return
        taken=$((taken + ${range#*+}))
    done
    attempt truncate -c -s ">$size" -- "$2"
}

# Only a file without holes comes ready out of the tar.
build_sparse_file() {
    attempt mv -T -- "$staged" "$staged.ranges" && attempt touch -- "$staged" &&
        write_ranges "$staged.ranges" "$staged" && attempt chmod "0${mode: -4}" -- "$staged" &&
        set_mtime -c -- "$staged"
}

step_put() {
    local staged
    find_staged && { ((length == size)) || build_sparse_file; } && bring_near && inherit "$staged" &&
        move_into_place "$staged"
}

# A write in place cannot be taken back, so it does not begin without room to end.
has_room() {
    local room freed=0 blocks=%a
    ((EUID)) || blocks=%f
    [[ $flags == *a* ]] || ((keep)) || freed=$its_size
    ((length > freed)) && room=$(exec stat -f -c "%b ? $blocks * %S : 1 << 62" -- "${path%/*}") || return 0
    ((length - freed <= room)) || fail 'No space left on device'
}

# Bytes that have arrived stay after a failure, since others may have appended behind them.
append() {
    attempt dd if="$1" of="$2" oflag=append,nonblock conv=notrunc,nocreat bs=$((length + 1)) &&
        arrived=$length && return
    # Not every dd says how far it got.
    [[ ${said##*$'\n'} =~ ^([0-9]+)\ byte ]] && arrived=${BASH_REMATCH[1]} || arrived=
    fail "${said%%$'\n'*}"
}

overwrite() {
    ((keep >= size && keep >= its_size)) || attempt truncate -c -s "$keep" -- "$2" || return
    write_ranges "$1" "$2"
}

# write_bytes FROM TO. Only the owner may set a time, and a write is none the worse without it.
write_bytes() {
    local arrived=0 kept how=overwrite
    [[ $flags == *a* ]] && how=append
    [[ $flags != *k* ]] || keep copy_bytes "$2" || return
    "$how" "$1" "$2" && { [[ $flags != *t* ]] || set_mtime -c -m -- "$2" || true; } &&
        set_mode "$2" && return
    note "A $arrived"
    return 1
}

# The last look before a write in place. An append may follow the sandbox's own.
is_still_there() {
    local now
    if [[ $flags == *a* ]]; then
        [[ $file -ef $path ]] && describe now "$file" -H && [[ $now == f*" $its_inode "* ]]
    else
        describe now "$path" && [[ $file -ef $path ]] && is_unwritten "$found" "$now"
    fi || fail_for_now
}

# A descriptor keeps its right to write when the mode takes that away, so a write may be forced.
step_write() {
    local staged=$source file=$path status
    hold 7 "$path" && file=$new_file
    [[ $source ]] || find_staged || return
    [[ -r $staged ]] || chmod u+r -- "$staged" 2>/dev/null
    hold 6 "$staged" || fail_for_now || return
    examine "$found"
    has_room && is_still_there || return
    if [[ -w $file ]]; then
        write_bytes "$old_file" "$file"
        return
    fi
    attempt chmod u+w -- "$file" || return
    write_bytes "$old_file" "$file"
    status=$?
    [[ $status == 0 && $flags == *m* ]] || chmod u-w -- "$file"
    return "$status"
}

# Of another user's file, the mount allows only a touch to the present.
step_attr() {
    if [[ $flags == *t* ]]; then
        set_mtime -c -h -- "$path" || { [[ ! -L $path ]] && attempt touch -c -- "$path"; } || return
    fi
    examine "$found"
    ((8#$its_mode == 8#${mode: -4})) || set_mode "$path"
}

are_one_file() {
    [[ $found != - && ${found#* * * } == "${source_found#* * * }" ]]
}

step_link() {
    if [[ $found == - ]]; then
        hold 7 "$source"
        attempt ln -PT -- "$source" "$path"
    elif ! are_one_file; then
        name_beside
        attempt ln -PT -- "$source" "$temporary" && move_into_place "$temporary"
    fi
}

step_copy() {
    name_beside
    copy_bytes "$source" "$temporary" && move_to_free "$temporary" "$path"
}

# A large file arrives in a hidden folder, and would otherwise have the group and ACL of that. If
# the user may not give it the group that its folder hands on, only a copy made there gets that.
adopt() {
    [[ $flags == *g* && $flags != *i* ]] || return 0
    is_plain_folder "${path%/*}" && is_plain_folder "${source%/*}" && return
    examine "$source_found"
    name_beside
    : >"$temporary" && ! copy_attributes "$temporary" "$source" &&
        cp -T --preserve=timestamps -- "$source" "$temporary" && moved=$temporary
    chmod "0$its_mode" -- "$moved"
    return 0
} 2>/dev/null

step_rename() {
    local moved=$source
    if are_one_file; then
        attempt rm -f -- "$source"
    else
        adopt && inherit "$moved" && move_into_place "$moved"
    fi
}

# On a disk too full for the stage, a removal must still work.
step_remove() {
    local now kept aside
    [[ $found != - ]] || return 0
    [[ $flags != *k* ]] || { keep move_to_free "$path"; return; }
    make_stage
    aside=$stage/$index
    if ! { is_on_stage_mount "${path%/*}" && attempt mv -T -- "$path" "$aside"; }; then
        displace attempt rm -f -- "$path"
        return
    fi
    describe now "$aside"
    if [[ $now == - ]] || is_unwritten "$found" "$now"; then
        # Until it goes with the stage, it would count among the links of a file with other names.
        [[ ${now#? * } == '1 '* ]] || rm -f -- "$aside"
    elif ! keep move_to_free "$aside"; then
        move_to_free "$aside" "$path" && fail_for_now
    fi
}

step_mkdir() {
    local bits
    printf -v bits %o $((8#$mode & 8#1777))
    attempt mkdir -m "$bits" -- "$path" || [[ $flags == *x* && -d $path ]]
}

step_rmdir() {
    attempt rmdir -- "$path" || [[ $flags == *x* && $said == *'Directory not empty' ]]
}

step_hide() {
    make_hidden "$path"
}

step_purge() {
    rm -rf -- "$path" 2>/dev/null
    return 0
}

# Sets $result. The same process looks at the path of the next step, if that is likely to be there.
describe_result() {
    local both next=${fields[(index + 1) * step_fields + 1]}
    if [[ -e $new_file ]]; then
        describe result "$new_file" -H
    elif [[ $operation == attr && $next ]] && mapfile -t both < <(exec find "$path" "$next" -maxdepth 0 \
        "${attributes[@]}" -printf '\n' 2>/dev/null) && ((${#both[@]} == 2)); then
        result=${both[0]}
        [[ ${fields[(index + 1) * step_fields]} == 'attr '* ]] && foreseen=${both[1]}
    else
        describe result "$path"
    fi
}

run_step() {
    local temporary='' result cause='' flushed
    if ! { passes_guards && has_no_obstacle; }; then
        survey
        return 1
    fi
    note "B $label $found"
    "step_$operation" || cause=$said
    [[ $temporary ]] && present "$temporary" && rm -f -- "$temporary"
    [[ -z $cause && $flags == *n* && $source == */"$hidden_inside"/* ]] &&
        rm -rf -- "${source%/"$hidden_inside"/*}"
    describe_result
    exec 6<&- 7<&-
    if [[ $cause ]]; then
        note "E $result"
        foreseen=''
        look_at_step
        survey "$cause"
        return 1
    fi
    note "R $result"
    [[ $flags == *s* ]] || return 0
    if [[ $result == - ]]; then flushed=$(flush "${path%/*}/."); else flushed=$(flush "$path"); fi
    note "Y ${flushed/#ok/0}"
}

# Runs the steps in $fields, and fails if one did not run.
run_steps() {
    local index operation label flags mode mtime size keep length digest_limit path guard source \
        source_guard copy ranges found source_found foreseen='' said is_surveying='' written=() \
        own_name=.${work##*/}-$batch stage='' stage_top stage_mount stage_error='' has_unpacked='' \
        locks_read_at='' at
    local -A listed=() retaken=()
    for ((index = 0; (at = index * step_fields) + step_fields < ${#fields[@]}; index++)); do
        # shellcheck disable=SC2086 # Letters and numbers.
        set -- ${fields[at]}
        operation=$1 label=$2 flags=$3 mode=$4 mtime=$5 size=$6 keep=$7 length=$8 digest_limit=$9
        path=${fields[at + 1]} guard=${fields[at + 2]} source=${fields[at + 3]}
        source_guard=${fields[at + 4]} copy=${fields[at + 5]} ranges=${fields[at + 6]}
        if is_lock_step; then
            [[ $is_surveying ]] || run_lock_step || is_surveying=1
            continue
        fi
        look_at_step
        if [[ $is_surveying ]]; then survey; else run_step || is_surveying=1; fi
    done
    remove_stage
    [[ -z $is_surveying ]]
}
