# shellcheck shell=bash
# The sandbox's end of each trial of islofs --check. Answers are bare, with no frame to hide a fault.

# Brackets set an answer apart from the CLI's noise.
answer() {
    printf '<<%s>>\n' "$*"
}

# digest TEXT
digest() {
    local sum
    sum=$(printf %s "$1" | md5sum) && answer "${sum%% *}"
}

# streams TEXT STATUS
streams() {
    answer "$1"
    answer "$1" >&2
    exit "$2"
}

# long_answer LENGTH
long_answer() {
    answer "$(printf "%0$1d" 0)"
}

# inspect_upload FILE: its digest and its owner, if we can read it and move it.
inspect_upload() {
    local sum
    sum=$(md5sum <"$1") && mv -- "$1" "$1.moved" &&
        answer "${sum%% *} $(stat -c 'owner %U, mode %a' -- "$1.moved")"
}

# make_download FILE SIZE
make_download() {
    local sum
    head -c "$2" /dev/urandom >"$1" && sum=$(md5sum <"$1") && answer "${sum%% *}"
}

# await SECONDS FILE...: gives up early once the check has removed its folder.
await() {
    local deadline=$((SECONDS + $1)) file
    for file in "${@:2}"; do
        until [[ -e $file ]]; do
            [[ -d ${file%/*} ]] && ((SECONDS < deadline)) || return
            sleep 0.05
        done
    done
}

# leave_process FOLDER SECONDS: starts a process that responds only to a later call.
leave_process() {
    # shellcheck disable=SC2016 # The new shell expands these.
    setsid bash -c "$(declare -f await)"'; await "$2" "$1/ping" && : >"$1/pong"' islofs-check "$@" \
        </dev/null >/dev/null 2>&1 &
    answer started
}

# ping_process FOLDER SECONDS
ping_process() {
    : >"$1/ping" || return
    if await "$2" "$1/pong"; then answer alive; else answer gone; fi
}

# meet FOLDER SECONDS COUNT NUMBER: waits for the calls with the other numbers below COUNT.
meet() {
    local number others=()
    : >"$1/call$4" || return
    for ((number = 0; number < $3; number++)); do
        others+=("$1/call$number")
    done
    if await "$2" "${others[@]}"; then answer met; else answer alone; fi
}
