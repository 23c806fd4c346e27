#!/bin/bash
# What mount(8) runs for the type fuse.islofs. It may pass on neither HOME nor PATH.
set -euo pipefail
system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH=${PATH:+$PATH:}$system_path

refuse() {
    echo "mount.fuse.islofs: $1" >&2
    exit 1
}

usage='usage: mount -t fuse.islofs [-o OPTIONS] SANDBOX[:DIR] MOUNTPOINT'
(($# >= 2)) || refuse "$usage"
source=$1 mountpoint=$2 options=, fake=false
shift 2
while getopts :fnsvo:t: flag; do
    case $flag in
    f) fake=true ;;
    o) options+=$OPTARG, ;;
    n | s | v | t) ;;
    *) refuse "cannot use -$OPTARG; $usage" ;;
    esac
done
((OPTIND > $#)) || refuse "$usage"
[[ $options != *,remount,* ]] || refuse "cannot remount $mountpoint; unmount it, and mount it again"

user=$EUID
if [[ $options =~ ,setuid=([^,]*), ]]; then
    user=${BASH_REMATCH[1]}
    options=${options/"${BASH_REMATCH[0]}"/,}
fi
account=$(getent passwd -- "$user") || refuse "there is no user $user; check -o setuid"
IFS=: read -r _ _ uid gid _ home _ <<<"$account"

become=()
if ((uid == EUID)); then
    home=${HOME:-$home}
else
    ((EUID == 0)) || refuse "only root can mount as $user; leave out -o setuid"
    # Root's variables would point at root's login and journals.
    become=(setpriv --reuid "$uid" --regid "$gid" --init-groups --reset-env)
    PATH=$system_path
    unset DBUS_SESSION_BUS_ADDRESS
fi
# The CLI may keep its login in the user's keyring, which is on this bus.
bus=${DBUS_SESSION_BUS_ADDRESS:-unix:path=/run/user/$uid/bus}

$fake && exit 0
# The CLI is often installed for one user only.
exec "${become[@]}" env HOME="$home" PATH="$PATH:$home/.local/bin:$home/bin" DBUS_SESSION_BUS_ADDRESS="$bus" \
    '@bindir@/islofs' -o "$options" -- "$source" "$mountpoint"
