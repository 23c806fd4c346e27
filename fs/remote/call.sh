# shellcheck shell=bash
# The frame around every call: checks the sandbox, runs one function, and prints its reply.

# Messages are mapped to errno, and names are bytes.
# shellcheck disable=SC2034 # islofs-exec gives the user's command the original back.
outer_lc_all=${LC_ALL-}
export LC_ALL=C
# Settings of the sandbox that would change what its tools do.
export -n TAR_OPTIONS GZIP POSIXLY_CORRECT CDPATH
shopt -s nullglob
# A channel ends with its sandbox, so it checks the boot mark only once.
checked_work=''

# The service keeps the last 1,048,576 bytes of a stream; the rest is room for noise.
longest_reply=1000000
# Exit statuses of a function that has printed its own frame, and of one that must not be believed.
answered=90
broken=91

frame() {
    printf '\n<<%s %s %d %s %s>>\n' "$nonce" "$2" "${#2}" "$1" "$nonce" >&9
}

# Ends the call with an error that a retry cannot cure.
refuse() {
    frame refused "${1//[^ -~]/?}"
    exit "$answered"
}

fingerprint_of() {
    stat -c "%i %.9W $HOSTNAME" "$1" 2>/dev/null || echo "$HOSTNAME"
}

# In a container, the first write below /workspace has overlayfs copy it up, which gives it another
# birth. The root is the container's own from the start.
fingerprint() {
    local overlayfs=794c7630 place=/workspace
    [[ $(exec stat -f --printf %t / /workspace 2>/dev/null) == "$overlayfs$overlayfs" ]] && place=/
    fingerprint_of "$place"
}

# find_boot_mark WORK: sets $boot_mark to the file that says that the mount has met this very
# sandbox since it started. A snapshot brings WORK along, but to another kernel or to other inodes.
find_boot_mark() {
    local boot=''
    read -r boot </proc/sys/kernel/random/boot_id
    boot_mark=$1/boot.$boot.$(exec stat -c %i.%.9W -- "$1/clock")
} 2>/dev/null

report_lost() {
    frame lost "$1$(fingerprint)"
    exit "$answered"
}

# Only the mount can tell a restart from a snapshot, by the list of sandboxes.
check_boot() {
    [[ -z $is_new_boot ]] || report_lost 'restarted '
}

enter_root() {
    local said
    check_boot
    cd -P -- "$root" 2>/dev/null && return
    said=$(cd -P -- "$root" 2>&1) || refuse "cannot enter $root: ${said##*: }"
    exit "$broken"
}

# print_range FILE OFFSET SIZE [DD_OPERAND...]. A FIFO in its place does not block it. Without
# fullblock, the dd of uutils can drop bytes that it writes to a pipe.
print_range() {
    dd if="$1" iflag=fullblock,nonblock,skip_bytes,count_bytes skip="$2" count="$3" bs=1M status=none "${@:4}"
}

# keep_scripts FILE TEXT: runs TEXT, and prints FILE if that has a whole copy for later calls.
keep_scripts() {
    eval "$2"
    [[ -O ${1%/*}/clock ]] && printf %s "$2" 2>/dev/null >"$1" && echo "$1"
}

load_scripts() {
    # shellcheck disable=SC1090 # Scripts of this directory.
    [[ -O $1 ]] && . "$1"
}

# unpacked FUNCTION BASE64: runs FUNCTION on a compressed list of quoted words.
unpacked() {
    local words
    words=$(printf %s "$2" | base64 -d | gzip -d) || exit "$broken"
    eval "$1 $words"
}

# call NONCE WORK ROOT SPENT FUNCTION ARGUMENT...
# The reply travels on descriptor 9: whatever is left running must close that too.
call() {
    nonce=$1 work=$2 root=$3
    local name spent=() payload status tool has_payload='' boot_mark is_new_boot=''
    exec 9>&1
    for tool in gzip base64; do
        hash "$tool" 2>/dev/null || refuse "the sandbox lacks $tool; install it there"
    done
    if [[ $work ]]; then
        [[ -O $work/clock ]] || report_lost
        [[ $work == "$checked_work" ]] || { find_boot_mark "$work" && [[ -e $boot_mark ]]; } || is_new_boot=1
        for name in $4; do
            spent+=("$work/$name"*)
        done
        ((${#spent[@]})) && rm -rf -- "${spent[@]}"
    fi
    shift 4

    payload=$(
        "$@" | gzip -1 | base64 -w0
        printf %3d "${PIPESTATUS[@]}"
    )
    # By offset: bash takes quadratic time to cut a long string by pattern.
    status=${payload: -9} payload=${payload:0:-9}
    [[ $status == " $answered"* ]] && return
    [[ $status == '  0  0  0' ]] || return
    if ((${#payload} <= longest_reply)); then
        frame ok "$payload"
    else
        printf %s "$payload" | base64 -d >"$work/$nonce.reply" ||
            refuse "cannot store a long reply in $work: No space left on device"
        status=$(md5sum <"$work/$nonce.reply")
        frame blob "$(stat -c %s "$work/$nonce.reply") ${status%% *}"
    fi
}
