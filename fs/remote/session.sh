# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# Makes, finds and removes our private work directory.

# Each package, and the tools that it must bring.
packages=('coreutils cat chmod cp dd head ln ls md5sum mkdir mkfifo mv rm rmdir sleep stat sync tail timeout touch truncate'
    'findutils find' 'tar tar' 'util-linux flock setsid')

# Compressed. As base64 it still fits in a frame.
largest_first_reply=650000

# keep_environment WORK: an SSH login lacks the variables that the sandbox was created with, so
# commands that come by the stream take them from this file.
keep_environment() {
    local entries entry
    mapfile -d '' entries <"/proc/$$/environ"
    for entry in "${entries[@]}"; do
        [[ $entry == islofs_call=* ]] || printf '%s\0' "$entry"
    done >"$1/environment" || : >"$1/environment"
} 2>/dev/null

make_work() {
    [[ -O $1 ]] || mkdir -m 700 -- "$1" || return
    keep_environment "$1"
    : >"$1/clock" && find_boot_mark "$1" && : >"$boot_mark"
}

# BusyBox has most of them by name, without the options that we need. Its flock and setsid will do.
check_tools() {
    local package tool lacking='' wanted='' busybox=''
    hash busybox 2>/dev/null
    for package in "${packages[@]}"; do
        for tool in ${package#* }; do
            if hash "$tool" 2>/dev/null; then
                [[ $package != util-linux* && ${BASH_CMDS[$tool]} -ef ${BASH_CMDS[busybox]} ]] || continue
                busybox=", or has only BusyBox's"
            fi
            lacking+=" $tool"
            [[ $wanted == *" ${package%% *}" ]] || wanted+=" ${package%% *}"
        done
    done
    [[ -z $lacking ]] || refuse "the sandbox lacks$lacking$busybox; install$wanted there"
}

# hello TOKEN [SCAN_ARGUMENT...]
hello() {
    local token=$1 parent
    shift
    ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) ||
        refuse "the sandbox needs bash 4.4 or later; install it there"
    check_tools
    find / -maxdepth 0 -printf '' 2>/dev/null ||
        refuse "the sandbox lacks GNU find; install findutils there"
    enter_root
    # /var/tmp comes first because it outlives a restart, and so does the ledger in it.
    for parent in /var/tmp /tmp; do
        work=$parent/islofs-$token
        make_work "$work" 2>/dev/null || continue
        printf '%s\0' "$parent" "$(fingerprint)" "$(fingerprint_of /workspace)" "$PWD"
        # No blob can be fetched before the work directory is known, so the rest must stay small.
        (($#)) && scan "$@" | gzip -1 | head -c "$largest_first_reply" | gzip -d 2>/dev/null
        return 0
    done
    refuse "cannot write in /var/tmp or /tmp in the sandbox; free some space there"
}

# wake [FINGERPRINT WORK]: any call resumes a sandbox. After a wipe, makes WORK, and after a
# restart, takes it up again.
wake() {
    (($#)) || return 0
    [[ $(fingerprint) == "$1" ]] || report_lost
    make_work "$2" || refuse "cannot make $2 in the sandbox"
}

# last_batch WORK: prints the highest batch that has a ledger there, or nothing if WORK is gone.
last_batch() {
    local file last=0
    [[ -O $1/clock ]] || return 0
    make_work "$1" 2>/dev/null
    for file in "$1"/ledger.*; do
        ((${file##*.} > last)) && last=${file##*.}
    done
    printf %s "$last"
}

# goodbye WORK FINGERPRINT. The rename keeps a call that is late, or still running, from adding files.
goodbye() {
    [[ -e $1 || $(fingerprint) == "$2" ]] || report_lost
    mv -T -- "$1" "$1.spent" 2>/dev/null
    rm -rf -- "$root/.${1##*/}-"* "$1"*
    return 0
}
