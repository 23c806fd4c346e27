# shellcheck shell=bash disable=SC2154,SC2034 # call.sh sets the context; other scripts use these.
# The sandbox's filesystems, and the files on them that its programs have locked.

read_mounts() {
    local device point
    mount_points=() mount_devices=()
    while read -r _ _ device _ point _; do
        printf -v point %b "${point//\\/\\0}"
        mount_points+=("${point%/}/") mount_devices+=("$device")
    done </proc/self/mountinfo
} 2>/dev/null

# Sets $mount to an index. A rename fails between two mounts even of one filesystem.
mount_of() {
    local i longest=0
    mount=0
    for i in "${!mount_points[@]}"; do
        [[ $1/ == "${mount_points[i]}"* && ${#mount_points[i]} -ge $longest ]] &&
            mount=$i longest=${#mount_points[i]}
    done
}

# Leaves in $locked the inodes of locked files on the filesystems at and below the root.
read_locks() {
    local lines line i device
    local -A ours=()
    declare -gA locked=()
    mapfile -t lines 2>/dev/null </proc/locks
    ((${#lines[@]})) || return 0
    ((${#mount_points[@]})) || read_mounts
    mount_of "${root%/}"
    for i in "${!mount_points[@]}"; do
        [[ $i == "$mount" || ${mount_points[i]} == "${root%/}"/?* ]] || continue
        printf -v device %02x:%02x "${mount_devices[i]%:*}" "${mount_devices[i]#*:}"
        ours[$device]=1
    done
    for line in "${lines[@]}"; do
        # shellcheck disable=SC2086 # Letters and numbers.
        set -- $line
        [[ $2 == POSIX || $2 == FLOCK || $2 == OFDLCK ]] && [[ ${ours[${6%:*}]} ]] &&
            locked[${6##*:}]=1
    done
    return 0
}
