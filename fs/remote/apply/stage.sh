# shellcheck shell=bash disable=SC2154,SC2034 # steps.sh sets the context, and reads the results.
# Unpacks a batch's files for the shell executor, where a rename can put them in place.

# fs/helper/paths.h says why git leaves such a folder alone.
hidden_inside=.git/own

# A `git clean` can remove the folder in the moment before it is whole.
make_hidden() {
    local repository=$1/$hidden_inside/.git
    for _ in 1 2 3 4 5; do
        [[ -s $repository/HEAD && -d $repository/objects && -d $repository/refs ]] && return
        said=$(exec 2>&1; umask 077; exec mkdir -p -- "$repository"/{objects,refs}) &&
            echo 'ref: refs/heads/none' 2>/dev/null >"$repository/HEAD"
    done
    [[ -d $1/$hidden_inside ]]
}

# A folder of ours in the root must not show in the root's mtime.
unnoticed() {
    local root_time='' status
    [[ $stage == ./* ]] && root_time=$(exec stat -c %y .)
    "$@"
    status=$?
    [[ $root_time ]] && touch -m -d "$root_time" . 2>/dev/null
    return "$status"
}

# Sets $stage, which is in the work directory if a rename reaches the root from there.
make_stage() {
    local work_mount
    [[ $stage ]] && return
    read_mounts
    mount_of "$work"
    work_mount=$mount
    mount_of "${root%/}"
    stage_top=$work/stage.$batch stage_mount=$work_mount
    [[ $mount != "$work_mount" && -w . ]] && stage_top=./$own_name stage_mount=$mount
    stage=$stage_top/$hidden_inside
    note "T $stage_top"
    unnoticed make_hidden "$stage_top" || stage_error=$said
}

remove_stage() {
    [[ -z $stage ]] || unnoticed rm -rf -- "$stage_top"
}

# Leaves the step's member in $staged. A full disk stops only the files that did not fit.
find_staged() {
    if [[ -z $has_unpacked ]]; then
        has_unpacked=1
        make_stage
        [[ $stage_error ]] || stage_error=$(print_tar |
            tar -xp --no-same-owner --warning=no-timestamp --exclude='[sh]*' -C "$stage" -f - 2>&1) ||
            stage_error=${stage_error:-killed}
        stage_error=${stage_error%%$'\n'*}
        [[ $stage_error == *'Wrote only'* ]] && stage_error='No space left on device'
    fi
    staged=$stage/$index
    # Until tar has ended, a file may lack its mode, and an empty one may stand for a symlink.
    [[ $stage_error != killed ]] && present "$staged" && [[ -z $stage_error || ! -f $staged ||
        -L $staged || $(exec stat -c %s -- "$staged") == "$length" ]] && return
    [[ $stage_error == *@(space left on device|quota exceeded|too large|denied|file system)* ]] ||
        fail_for_now || return
    fail "$stage_error"
}

is_on_stage_mount() {
    mount_of "${root%/}${1#.}"
    [[ $mount == "$stage_mount" ]]
}

# Whether a file made in the folder inherits nothing from it: no group, and no ACL.
is_plain_folder() {
    [[ ${listed[$1]} ]] || listed[$1]=$(exec ls -dLl -- "$1" 2>/dev/null)
    [[ ! -g $1 && ${listed[$1]:10:1} != + ]]
}

# Sets $temporary to a free name beside $path.
name_beside() {
    temporary=${path%/*}/$own_name.$index
    note "T $temporary"
}

# Copies $staged beside $path, unless a rename gives it all that a file made there would have.
bring_near() {
    is_on_stage_mount "${path%/*}" && is_plain_folder "${path%/*}" && is_plain_folder "$stage_top" &&
        return
    name_beside
    [[ -L $staged || -r $staged ]] || chmod u+r -- "$staged"
    attempt cp -RPT --preserve=timestamps -- "$staged" "$temporary" || return
    staged=$temporary
    [[ -L $staged ]] || attempt chmod "0${mode: -4}" -- "$staged"
}
