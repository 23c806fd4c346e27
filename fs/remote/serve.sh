# shellcheck shell=bash disable=SC2154,SC2034 # Descriptors are opened by name; other scripts read the rest.
# The sandbox's end of a channel: takes requests on stdin and answers on stdout, in any order.
# docs/internals/protocol.md has the format. Anything on stderr is a sign of life.

# A command's payload comes along with its reply up to this size. fs/carrier/stream/channel.h has the same.
largest_along=$((256 << 10))

# reply ID TEXT [SIZE COMMAND...]: COMMAND prints SIZE bytes. The lock is a pipe that holds one byte,
# which costs no fork. When the connection is gone, SIGPIPE must not end the shell that holds it, or
# the others would wait for ever.
reply() {
    trap '' PIPE
    read -rN 1 -u "$lock"
    printf '=%s %s %d %d\n%s' "$token" "$1" "${#2}" "${3:-0}" "$2"
    (($# < 4)) || "${@:4}"
    printf '=%s\n' "$token"
    printf . >&"$lock"
    trap - PIPE
} 2>/dev/null

# serve_run ID OUTBOX LINE
serve_run() {
    local text size
    text=$(
        exec {lock}>&-
        eval "$3"
    )
    if [[ -s $2 ]] && size=$(stat -Lc %s -- "$2") && ((size <= largest_along)); then
        reply "$1" "$text" "$size" head -c "$size" -- "$2"
        rm -f -- "$2"
    else
        reply "$1" "$text"
    fi
}

# serve_get ID FILE OFFSET SIZE
serve_get() {
    local size
    if size=$(stat -Lc %s -- "$2") && (($3 + $4 <= size)); then
        reply "$1" '' "$4" print_range "${@:2}"
    else
        reply "$1" ''
    fi
} 2>/dev/null

# serve_put ID FILE SIZE: what cannot be stored is still read. A late copy changes no byte.
# dd reports only between blocks, so they are small enough to show life on a slow link.
serve_put() {
    dd iflag=fullblock,count_bytes count="$3" bs=32K status=progress <&"$requests" |
        { cat 1<>"$2" || cat >/dev/null; } 2>/dev/null
    reply "$1" ''
}

# serve TOKEN [WORK]
serve() {
    local token=$1 is_channel=1 mark verb id size offset file line requests lock
    exec {requests}<&0 </dev/null {lock}<> <(:)
    printf . >&"$lock"
    if [[ $2 && ! -O $2/clock ]]; then
        reply 0 'it leads to another sandbox, or another user, than the CLI does'
        return
    fi
    [[ $2 ]] && find_boot_mark "$2" && [[ -e $boot_mark ]] && checked_work=$2
    reply 0 ''
    # Without job control, what runs in the background would ignore INT and QUIT.
    set -m
    while read -ru "$requests" mark verb id size offset file && [[ $mark == "?$token" ]]; do
        case $verb in
        ping) echo >&2 ;;
        put) serve_put "$id" "$file" "$size" ;;
        get) serve_get "$id" "$file" "$offset" "$size" ;;
        run)
            IFS= read -ru "$requests" -N "$size" line || return
            (
                exec {requests}<&- 2>/dev/null
                serve_run "$id" "$file" "$line"
            ) &
            disown
            ;;
        esac
    done
}
