# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# Holders: detached processes that each keep one descriptor open, for the sake of the lock on it or
# so that a removed file stays readable. fs/helper/detached/holder.h says how they are renewed and ended.

# be_holder WORK TOKEN SECONDS NAP: holds descriptor 3. A call does not end while anything has its
# output open, so all others are closed. Reading from a pipe that nobody writes is a nap with no fork.
# Two calls at once may each start one for the same token. The one that the file names then stays.
be_holder() {
    local fd named deadline=$((SECONDS + $3 + 1))
    cd -- "$1" && echo $$ >"held.$2" && exec 4<"held.$2" 5<> <(:) || return
    for fd in "/proc/$$"/fd/*; do
        fd=${fd##*/}
        ((fd <= 5)) || exec {fd}>&-
    done
    exec >/dev/null
    while read -r named <"held.$2" && ((named == $$)); do
        while read -ru 4; do deadline=$((SECONDS + $3 + 1)); done
        ((SECONDS < deadline)) || exec rm -f -- "held.$2" 3<&-
        read -rt "$4" -u 5
    done
}

# is_held TOKEN: sets $holder to the pid. A process of the same pid is not likely to be in our work
# directory too, but from a user namespace that cannot be seen.
is_held() {
    read -r holder <"$work/held.$1" &&
        [[ /proc/$holder/cwd -ef $work || ($is_overriding && -d /proc/$holder/fd) ]]
} 2>/dev/null

# start_holder TOKEN SECONDS NAP: the substitution ends when the holder has closed its output.
start_holder() {
    : "$(BASH_ENV='' setsid bash -c "$(declare -f be_holder)"$'\nbe_holder "$@"' islofs-holder \
        "$work" "$@" </dev/null 2>/dev/null &)"
    is_held "$1"
}

renew_holder() {
    is_held "$1" && echo >>"$work/held.$1"
} 2>/dev/null

# Returns once the holder has ended.
stop_holder() {
    local naps=0
    is_held "$1" || holder=none
    rm -f -- "$work/held.$1" "$work/held.$1.socket"
    [[ /proc/$holder/cwd -ef $work ]] && kill -KILL "$holder"
    while [[ -e /proc/$holder/cwd ]] && ((naps++ < 500)); do
        command sleep 0.01
    done
}

# renew_locks TOKEN...: prints those that are still held.
renew_locks() {
    local token holder
    for token; do
        renew_holder "$token" && printf 'H %s\0' "$token"
    done
    return 0
}

# Ends the holders that a crashed mount has left.
drop_holders() {
    rm -f -- "$work"/held.*
}
