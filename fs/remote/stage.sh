# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Fields and maps are those of apply.sh.
# Unpacks a batch's files where a rename can put them in place.
#
# Our files in the workspace lie in a nest: a hidden folder that git leaves alone. `git add` does not
# look into anything called .git, and `git clean` spares what looks like a repository.

# cache/tree/tree.c has the same name.
nest_inside=.git/own

# make_nest FOLDER. A `git clean` can remove it in the moment before it is whole.
make_nest() {
    local repository=$1/$nest_inside/.git
    for _ in 1 2 3 4 5; do
        [[ -s $repository/HEAD && -d $repository/objects && -d $repository/refs ]] && return
        said=$(exec 2>&1; umask 077; exec mkdir -p -- "$repository"/{objects,refs}) &&
            echo 'ref: refs/heads/none' 2>/dev/null >"$repository/HEAD"
    done
    [[ -d $1/$nest_inside ]]
}

# A journal of format 1 has hidden names that are plain files.
make_nest_for() {
    [[ $1 != */"$nest_inside"/* ]] || make_nest "${1%/"$nest_inside"/*}"
}

choose_stage() {
    local i work_mount
    read_mounts
    mount_of "$work"
    work_mount=$mount
    mount_of "${root%/}"
    stage_top=$work/stage.$batch stage_mount=$work_mount has_inner_mounts=
    for i in "${!mount_points[@]}"; do
        [[ ${mount_points[i]} == "${root%/}"/?* ]] && has_inner_mounts=1
    done
    if [[ $mount != "$work_mount" && -w . ]]; then
        stage_top=./.${work##*/}-$batch stage_mount=$mount
    elif [[ $mount != "$work_mount" ]]; then
        has_inner_mounts=1
    fi
    stage=$stage_top/$nest_inside
}

is_beside_stage() {
    [[ $has_inner_mounts ]] || return 0
    mount_of "${root%/}${1#.}"
    [[ $mount == "$stage_mount" ]]
}

# Sets $nest to a folder of ours from which a rename reaches $path.
choose_nest() {
    local top=${path%/*}/.${work##*/}-$batch
    if is_beside_stage "${path%/*}"; then
        nest=$stage
        [[ -d $stage ]] || unnoticed make_nest "$stage_top"
    else
        nest=$top/$nest_inside
        spent_nests+=("$nest/-")
        make_nest "$top"
    fi
}

# $spent_nests names a file in each. One that is still there keeps its nest.
remove_spent_nests() {
    local file tops=()
    for file in "${spent_nests[@]}"; do
        [[ $file == */"$nest_inside"/* ]] && ! present "$file" && tops+=("${file%/"$nest_inside"/*}")
    done
    ((${#tops[@]} == 0)) || rm -rf -- "${tops[@]}"
}

# A stage in the root must not show in the root's mtime.
unnoticed() {
    local mtime='' status
    [[ $stage == ./* ]] && mtime=$(stat -c %y .)
    "$@"
    status=$?
    [[ $mtime ]] && touch -m -d "$mtime" . 2>/dev/null
    return "$status"
}

remove_stage() {
    [[ ! -e $stage_top ]] || unnoticed rm -rf -- "$stage_top"
}

unpack() {
    remove_stage
    unnoticed make_nest "$stage_top" || { echo "$said" && return 1; }
    print_payload | tar -x ${packed:+-z} -p --no-same-owner --warning=no-timestamp -C "$stage" -f -
}

# write_ranges FROM TO: puts the bytes at the offsets in $ranges. It never makes TO, which would
# then lack what came before.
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

build_sparse_file() {
    attempt mkdir -p -- "${staged%/*}" && attempt touch -- "$staged" &&
        write_ranges "$data" "$staged" && attempt chmod "$mode" -- "$staged" &&
        set_mtime -c -- "$staged"
}

check_staged() {
    local member=$staged said=$stage_error
    [[ $slot || $kind == patch ]] || return 0
    [[ $kind == patch || $sparse ]] && member=$data
    if [[ $stage_error && ${lengths[$member]} != "${bytes:-0}" ]] ||
        { [[ $sparse ]] && ! build_sparse_file; }; then
        rm -f -- "$member" "$staged"
        unstaged[$number]=$said
        note "U $number $said"
    fi
}

# Notes in the ledger each change whose bytes could not be staged. A full disk stops only those.
stage_files() {
    local each name length stage_error=$no_blob
    local -A lengths=()
    if [[ -z $no_blob ]] && ! stage_error=$(unpack 2>&1); then
        # A newer try has had this one's blob removed, and will do the work. Or tar was killed.
        [[ $stage_error ]] && ! has_lost_payload || exit "$broken"
        stage_error=${stage_error%%$'\n'*}
        [[ $stage_error == *'Wrote only'* ]] && stage_error='No space left on device'
        while IFS= read -rd '' name && read -rd '' length; do
            lengths[$stage/$name]=$length
        done < <(find "$stage" ! -type d -printf '%P\0%s\0' 2>/dev/null)
    else
        [[ $no_blob ]] || stage_error=
    fi
    for each in "${changes[@]}"; do
        [[ $each && ($stage_error || $each == *sparse=*) ]] && with_change "$each" check_staged
    done
    note G
}
