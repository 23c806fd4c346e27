# shellcheck shell=bash disable=SC2154,SC2034 # steps.sh sets the context, and reads the results.
# The shell executor's steps for locks. fs/helper/locks.c does the same, and more: no standard tool
# can take an fcntl lock, or make another process's lock weaker.

eagain=11
enoent=2
enolck=37
estale=116

# open_and_flock OPTION...: leaves the locked file on descriptor 3, or the errno in $lock_error.
open_and_flock() {
    local kind=-s
    [[ $flags == *u* ]] && kind=-x
    [[ $flags == *c* && ! -e $path && ! -L $path ]] && : >>"$path"
    lock_error=$enolck
    [[ $flags == *l* ]] || return
    lock_error=$enoent
    [[ -f $path && ! -L $path ]] && { exec 3<"$path" || exec 3>>"$path"; } || return
    lock_error=$eagain
    flock "$kind" "$@" 3 && lock_error=0
} 2>/dev/null

# The guard matters only for a lock that has lapsed.
passes_lock_guard() {
    local file
    [[ $guard ]] || return 0
    describe file "$path"
    # shellcheck disable=SC2053 # Guards are patterns.
    [[ $file == $guard ]]
}

# take_lock OPTION...: for the lock whose token is $size, and which lapses after $keep seconds.
take_lock() {
    [[ $flags == *b* && $flags == *l* ]] && is_held "$size" &&
        [[ -L /proc/$holder/fd/3 && ! -e $work/held.$size.socket && ! /proc/$holder/fd/3 -ef $path ]] &&
        stop_holder "$size"
    if renew_holder "$size"; then
        was_held=1
        [[ $flags == *l* ]] || lock_error=$enolck
        return
    fi
    drop_retaken
    if open_and_flock "$@"; then
        if ! passes_lock_guard; then
            lock_error=$estale
        elif ! start_holder "$size" "$keep" 0.05; then
            lock_error=$enolck
        fi
    fi
    exec 3<&-
}

drop_retaken() {
    local fd=${retaken[$size]}
    [[ -z $fd ]] || exec {fd}<&-
    retaken[$size]=''
}

relock() {
    local fd
    renew_holder "$size" && was_held=1 && return
    if [[ -z ${retaken[$size]} ]] && open_and_flock -n; then
        exec {fd}<&3
        retaken[$size]=$fd
    fi
    exec 3<&-
    [[ ${retaken[$size]} ]] && passes_lock_guard
}

is_lock_step() {
    [[ $operation == *lock || $operation == share ]]
}

# A refused lock is an answer, and stops nothing. Only `relock` can fail.
run_lock_step() {
    local was_held=0 lock_error=0 holder result=-
    note "B $label -"
    case $operation in
    lock) take_lock -n; describe result "$path" ;;
    unlock) drop_retaken; stop_holder "$size" ;;
    relock) relock || { note "U $size 0 $enolck 0 0 0" "C $enolck"; return 1; } ;;
    *) lock_error=$enolck ;;
    esac
    note "U $size $was_held $lock_error 0 0 0" "R $result"
}

# await_lock HELPER_SUM TOKEN FLAGS PATH LAPSE_SECONDS SECONDS: waits for a lock outside any batch,
# takes it, and prints the errno.
await_lock() {
    local helper_sum=$1 size=$2 flags=$3 path=$4 keep=$5 guard='' was_held lock_error=0 holder
    local -A retaken=()
    enter_root
    [[ $helper_sum ]] && is_our_helper "$work/helper" && "$work/helper" "$work" "${@:2}" && return
    take_lock -w "$6"
    printf %s "$lock_error"
}
