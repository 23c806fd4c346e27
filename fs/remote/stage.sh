# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Variables and maps are those of apply.sh.
# Unpacks a batch's files where a rename can put them in place.

read_mount_points() {
    local point
    mount_points=()
    while read -r _ _ _ _ point _; do
        printf -v point %b "${point//\\/\\0}"
        mount_points+=("${point%/}/")
        [[ $point == "${root%/}"/* ]] && has_inner_mounts=1
    done </proc/self/mountinfo
}

# Sets $mount. A rename fails between two mounts even of one filesystem, and mv would then copy.
mount_of() {
    local point
    mount=/
    for point in "${mount_points[@]}"; do
        [[ $1/ == "$point"* && ${#point} -gt ${#mount} ]] && mount=$point
    done
}

choose_stage() {
    local work_mount
    read_mount_points 2>/dev/null
    mount_of "$work"
    work_mount=$mount
    mount_of "${root%/}"
    stage=$work/stage.$batch stage_mount=$work_mount
    [[ $mount == "$work_mount" ]] && return
    if [[ -w . ]]; then
        stage=./.${work##*/}-$batch stage_mount=$mount
    else
        has_inner_mounts=1
    fi
}

is_beside_stage() {
    [[ $has_inner_mounts ]] || return 0
    mount_of "${root%/}${1#.}"
    [[ $mount == "$stage_mount" ]]
}

# A stage in the root must not show in the root's mtime.
unnoticed() {
    local mtime status
    [[ $stage == ./* ]] && mtime=$(stat -c %.9Y .)
    "$@"
    status=$?
    [[ $mtime ]] && touch -m -d "@$mtime" . 2>/dev/null
    return "$status"
}

remove_stage() {
    [[ ! -e $stage ]] || unnoticed rm -rf -- "$stage"
}

unpack() {
    remove_stage
    unnoticed mkdir -m 700 -- "$stage" || return
    # For a `git add -A` that runs in the sandbox just now.
    echo '*' >"$stage/.gitignore"
    if [[ $inline ]]; then
        printf %s "$inline" | base64 -d
    else
        cat -- "${parts[@]}"
    fi | tar -x ${packed:+-z} -p --no-same-owner --warning=no-timestamp -C "$stage" -f -
}

# write_ranges FILE: puts the bytes of change $number at the offsets in $ranges.
write_ranges() {
    local range taken=0
    for range in $ranges; do
        attempt dd if="$stage/$number.data" of="$1" iflag=skip_bytes,count_bytes oflag=seek_bytes \
            conv=notrunc skip="$taken" seek="${range%+*}" count="${range#*+}" bs=1M status=none ||
            return
        taken=$((taken + ${range#*+}))
    done
    attempt truncate -s "$size" -- "$1"
}

build_sparse_file() {
    attempt mkdir -p -- "${staged%/*}" && write_ranges "$staged" &&
        attempt chmod "$mode" -- "$staged" && attempt touch -d "@$mtime" -- "$staged"
}

# Notes in the ledger each change whose bytes could not be staged. A full disk stops only those.
stage_files() {
    local index member name length
    local -A lengths=()
    stage_error=$no_blob
    if [[ -z $no_blob ]] && ! stage_error=$(unpack 2>&1); then
        # A newer try has had this one's blob removed, and will do the work.
        [[ $inline || -e ${parts[0]} ]] || exit "$broken"
        stage_error=${stage_error%%$'\n'*}
        [[ $stage_error == *'Wrote only'* ]] && stage_error='No space left on device'
        while IFS= read -rd '' name && read -rd '' length; do
            lengths[$stage/$name]=$length
        done < <(find "$stage" ! -type d -printf '%P\0%s\0' 2>/dev/null)
    else
        [[ $no_blob ]] || stage_error=
    fi
    for ((index = 0; index < ${#changes[@]}; index += field_count)); do
        [[ $stage_error || ${changes[index + 3]} == *H* ]] || continue
        load_change "$index"
        [[ $slot ]] || continue
        member=$staged said=$stage_error
        [[ $kind == patch || $flags == *H* ]] && member=$stage/$number.data
        if [[ $stage_error && ${lengths[$member]} != "$bytes" ]] ||
            { [[ $flags == *H* ]] && ! build_sparse_file; }; then
            rm -f -- "$member" "$staged"
            unstaged[$number]=$said
            note "U $number $said"
        fi
    done
    note G
}
