# shellcheck shell=bash disable=SC2154 # call.sh and exec.sh set the context.
# Starts the supervisor: a detached shell that runs the user's command once and spools its output.

# The command waits while a stream has this many segments that have not been fetched.
segment_bytes=$((7 << 20))
most_segments=3
# A command that nobody has asked about for a day is hung up on. These are seconds of naps, so a
# pause of the sandbox is free.
abandon_time=86400
# Seconds from TERM or HUP to KILL.
kill_grace=2
# After the command's end its children may still write: any child for this many naps of 50 ms, and
# one that has input left to work on for this many seconds.
child_grace=6
filter_seconds=10

# take_terminal SPOOL ERROR_STREAM SIZE: runs under script(1), as the leader of its session. Its end
# hangs up on the command's children, so it stays until they have written.
take_terminal() {
    local islofs_words islofs_tty islofs_status
    mapfile -d '' islofs_words <"$1/command"
    SHELL=${islofs_words[0]} islofs_tty=$(tty)
    stty echo iutf8 rows "${3%x*}" cols "${3#*x}"
    trap : HUP INT QUIT TERM PIPE
    exec 3>&1 >/dev/null 2>&1
    (
        echo "$$ $BASHPID $islofs_tty" >|"$1/terminal"
        exec >&3 2>&3 3>&-
        (($2 == 1)) || exec 2>|"$1/pipe.2"
        exec -- "${islofs_words[@]:1}"
    )
    islofs_status=$?
    cd -- "$1" && await_children "$islofs_tty" "$islofs_tty" 8<> <(:)
    exit "$islofs_status"
}

# lend_identity SPOOL TEXT: git reads the system's settings first, so any that the sandbox has win.
lend_identity() {
    local islofs_file=${1%/*}/gitconfig islofs_old=''
    set -- "$1" "$2[include]path=\"${GIT_CONFIG_SYSTEM:-/etc/gitconfig}\""
    IFS= read -rd '' islofs_old <"$islofs_file"
    [[ $islofs_old == "$2" ]] ||
        { printf %s "$2" >|"$1/gitconfig" && command -p mv -f -- "$1/gitconfig" "$islofs_file"; } || return
    export GIT_CONFIG_SYSTEM=$islofs_file
}

# restore_path PATH: Debian's /etc/profile replaces the PATH that the sandbox's image has set. The
# lost entries go before the first that was kept, so what the user's profile puts first stays first.
restore_path() {
    local IFS=: islofs_entry islofs_lost='' islofs_path='' -
    set -f
    for islofs_entry in $1; do
        [[ :$PATH: == *:"$islofs_entry":* ]] || islofs_lost+=:$islofs_entry
    done
    for islofs_entry in $PATH; do
        [[ :$1: == *:"$islofs_entry":* ]] && islofs_path+=$islofs_lost islofs_lost=''
        islofs_path+=:$islofs_entry
    done
    PATH=${islofs_path#:}$islofs_lost
}

# become SPOOL ERROR_STREAM TERMINAL_SCRIPT IDENTITY PATH: runs in the login shell after its profile,
# with stdin on descriptor 73. The request is DIRECTORY NAME=VALUE... -- COMMAND..., and is emptied
# since values may be secret.
become() {
    local islofs_words islofs_spool=$1 islofs_terminal=$3 islofs_script
    set +eu
    mapfile -d '' islofs_words <"$1/request"
    true >|"$1/request"
    restore_path "$5"
    [[ $4 ]] && lend_identity "$1" "$4"
    if ! builtin cd -- "${islofs_words[0]}"; then
        islofs_words[1]=$(LC_ALL=C builtin cd -- "${islofs_words[0]}" 2>&1 || exit)
        echo "cannot enter ${islofs_words[0]} in the sandbox: ${islofs_words[1]##*: }" >"$1/problem"
        exit
    fi
    if [[ $islofs_terminal ]] && ! islofs_script=$(builtin type -P script); then
        echo 'a terminal needs script(1) in the sandbox: install bsdutils or util-linux there,' \
            'or pass -T' >"$1/problem"
        exit
    fi
    exec <&73 73<&- >|"$1/pipe.1" 2>|"$1/pipe.$2"
    set -- "${islofs_words[@]:1}"
    while [[ $1 != -- ]]; do
        export "${1?}"
        shift
    done
    if [[ $2 != */* ]] && ! builtin type -P -- "$2" >/dev/null; then
        echo "islofs-exec: $2: command not found; for shell syntax, use -c${islofs_terminal:+$'\r'}" >&2
        exit 127
    fi
    [[ $islofs_terminal ]] || exec "$@"
    printf '%s\0' "$SHELL" "${@:2}" >|"$islofs_spool/command"
    SHELL=$BASH exec "$islofs_script" -qefc "$islofs_terminal" /dev/null
}

# overwrite_number FILE NUMBER: a reader never finds it empty. declare -f would turn 1<> into 0<>.
overwrite_number() {
    printf '%10d\n' "$2" 4<>"$1" >&4
}

# Prints the pieces of stdin. Only the last piece may end the command's input.
feed() {
    local piece=0
    exec 3<>bell 7>&-
    while kill -0 $$; do
        while read -rt 0 -u 3; do read -ru 3; done
        if [[ ! -e in.$piece ]]; then
            read -rt 1 -u 3
            continue
        fi
        cat "in.$piece" || break
        [[ -e in.$piece.last ]] && break
        overwrite_number fed $((piece + 1))
        rm -f "in.$((piece++))"
    done
    true >deaf
}

# pump STREAM: moves its pipe into segments. dd writes what each read brings at once, and ends after
# so many reads, so a trickle costs few forks and a flood stays bounded. reader.STREAM has the pid of
# the dd that may hold bytes, or 0.
pump() {
    local segment=0 size=0
    exec <>"pipe.$1" 7>&-
    while :; do
        while [[ -e out.$1.$((segment - most_segments)) ]]; do nap 0.01; done
        (
            overwrite_number "reader.$1" "$BASHPID" &&
                exec dd bs=65536 count=$(((segment_bytes - size) >> 16)) >>"out.$1.$segment"
        ) || break
        overwrite_number "reader.$1" 0
        size=$(stat -c %s "out.$1.$segment") || break
        ((segment_bytes - size < 1 << 20)) && ((segment++, size = 0))
    done
    rm -f alive
}

# settle STREAM: returns once all that the command wrote is in a segment. Something that it left
# running may keep the pipe open, so no end of file tells. Either the pipe is empty and then dd is
# asleep, or a dd that began after the command's end has ended.
settle() {
    local is_empty reader state seen='' readers=0 naps=0
    while [[ -e alive ]] && ((naps++ < abandon_time * 200)); do
        is_empty=1 reader=0 state=''
        read -rt 0 -u $((4 + $1)) && is_empty=0
        read -r reader <"reader.$1"
        ((reader)) && read -r _ _ state _ <"/proc/$reader/stat"
        ((is_empty)) && [[ $state == S || $reader -eq 0 ]] && return
        ((reader && reader != seen)) && seen=$reader && ((++readers > 2)) && return
        nap 0.005
    done
    return 1
}

# await_children STDOUT STDERR: waits for children of the command that hold its output, such as the
# filter in `exec > >(tee log)`. A filter's stdin is a pipe that has data or is at its end, and is not
# the command's own $input. That is seldom true of a server.
await_children() {
    local process source is_held=1 began=$SECONDS idle=0
    while ((is_held && idle++ < child_grace && SECONDS - began < filter_seconds)) && [[ -e alive ]]; do
        is_held=0
        for process in /proc/[0-9]*/fd; do
            [[ $process/1 -ef $1 || $process/2 -ef $2 ]] || continue
            is_held=1
            # The opening of a named pipe would block.
            [[ -p $process/0 ]] && source=$(readlink "$process/0") &&
                [[ $source == pipe:* && $source != "$input" ]] && read -rt 0 <"$process/0" &&
                idle=0 && break
        done
        ((is_held)) && nap 0.05
    done
}

# Under a terminal the command has a session of its own. An interactive shell then also makes a group.
signal_group() {
    [[ $leader ]] || read -r leader child _ <terminal
    local group=${leader:-$pid}
    [[ $child ]] && kill -0 -- "-$child" && group=$child
    kill -"$1" -- "-$group" && kill -CONT -- "-$group"
}

end_group() {
    signal_group "$1" && nap "$kill_grace" && signal_group KILL
}

pass_signals() {
    local file signal detail device
    for file in signal.*; do
        [[ ${passed[$file]} ]] && continue
        IFS=. read -r _ _ signal detail <<<"$file"
        if [[ $detail == *x* ]]; then
            read -r _ _ device <terminal || continue
            stty -F "$device" rows "${detail%x*}" cols "${detail#*x}"
        else
            # For a command that ignores SIGPIPE, and waits for a write to fail.
            ((detail)) && true >"closed.$detail" && kill -- "-${pumps[detail]}"
            signal_group "$signal"
        fi
        passed[$file]=1
    done
}

end_helpers() {
    local helper
    [[ $timer && ! -e expired ]] && kill -- "-$timer"
    [[ $feeder ]] && kill "$feeder"
    for helper in 1 2; do
        [[ ${pumps[helper]} && ! -e closed.$helper ]] && kill -- "-${pumps[helper]}"
    done
}

# Runs beside the command, and hangs up on it once nobody wants it.
attend() {
    local -A passed
    local naps=0 unasked=0
    exec 7>&-
    while [[ -e alive ]] && kill -0 $$ && ((unasked < abandon_time)); do
        [[ ! $leader && -s terminal ]] && read -r leader child _ <terminal
        pass_signals
        nap 0.05
        ((++naps % 1200)) || { rm asked && unasked=0; } || ((unasked += 60))
    done
    rm -f alive
    end_group HUP
    kill -0 $$ || end_helpers
}

# log_in SCRIPT: starts the login shell in the environment of `islo use`. Over the stream, that is in
# the file $environment, and takes the place of ours.
log_in() {
    local islofs_ours islofs_kept
    if [[ $outer_lc_all ]]; then LC_ALL=$outer_lc_all; else unset LC_ALL; fi
    if [[ -s $environment ]]; then
        mapfile -d '' islofs_ours <"/proc/$$/environ"
        mapfile -d '' islofs_kept <"$environment"
        export -n -- "${islofs_ours[@]%%=*}"
        export -- "${islofs_kept[@]}"
    fi
    exec -a bash "$BASH" -lc "$1 ${PATH@Q}" islofs-exec
}

# Job control gives each a process group of its own, and leaves INT and QUIT as they were.
launch() {
    local stream inner=''
    [[ $terminal == 0 ]] ||
        inner=". ${spool@Q}/login; take_terminal ${spool@Q} $error_stream $terminal"
    exec 73</dev/null
    if ((has_input)); then
        exec 73< <(feed)
        feeder=$!
    fi
    set -m
    (
        {
            declare -p child_grace filter_seconds
            declare -f nap await_children take_terminal lend_identity restore_path become
        } >login || exit
        cd -- "$root" || cd /
        log_in ". ${spool@Q}/login; become ${spool@Q} $error_stream ${inner@Q} ${identity@Q}"
    ) 7>&- 8>&- &
    pid=$!
    ((has_input)) && input=$(readlink /proc/$$/fd/73)
    exec 73<&-
    for ((stream = 1; stream <= error_stream; stream++)); do
        pump "$stream" &
        pumps[stream]=$!
    done
    if [[ $limit != 0 ]]; then
        { nap "$limit" && true >expired && end_group TERM; } 7>&- &
        timer=$!
    fi
    attend &
    watcher=$!
    set +m
}

# Sets $signal to one that has come, other than for a new size.
is_signalled() {
    local file
    for file in signal.*; do
        [[ $file == *x* ]] || { IFS=. read -r _ _ signal _ <<<"$file" && return; }
    done
    return 1
}

# Sets $status, or fails if nobody wants it.
run_command() {
    local signal stream naps=0
    until is_signalled || [[ -e request ]]; do
        [[ -e alive ]] && ((naps++ < abandon_time * 100)) || return
        nap 0.01
    done
    if [[ $signal ]]; then
        status=$((128 + signal))
        return
    fi
    launch
    wait "$pid"
    status=$?
    [[ $timer && ! -e expired ]] && kill -- "-$timer" && timer=''
    kill -0 -- "-$pid" && await_children pipe.1 "pipe.$error_stream"
    [[ -e alive ]] || return
    kill -- "-$watcher"
    if [[ -e expired ]]; then
        status=124
    elif [[ -s request ]] && ! is_signalled; then
        echo "the sandbox's login shell ended before the command ran; check its profile" >problem
    fi
    [[ -e problem ]] && status=problem
    exec 5<>pipe.1 6<>pipe.2
    for stream in "${!pumps[@]}"; do
        [[ -e closed.$stream ]] || settle "$stream" || return
    done
}

# supervise LIMIT TERMINAL HAS_INPUT ERROR_STREAM IDENTITY [REQUEST_WORD...]
# The spool outlives it, since the last reply may be lost, and be asked for again much later.
supervise() {
    local limit=$1 terminal=$2 has_input=$3 error_stream=$4 identity=$5
    local pid='' input='' leader='' child='' feeder='' timer='' watcher='' pumps=() status=''
    shopt -s nullglob
    exec 7>>alive
    flock -w 5 7 || exit
    # The claim outlives the spool, so that a start that comes late does nothing.
    set -C
    true >"$claim" || exit
    set +C
    mkfifo bell pipe.1 pipe.2 || exit
    (($# == 5)) || printf '%s\0' "${@:6}" >request || exit
    run_command || status=''
    end_helpers
    if [[ ! $status ]] || ! echo "$status" >ended; then
        rm -rf -- "$spool"*
        exit
    fi
    # Whatever the command left running may go on writing.
    [[ $pid ]] || exit
    exec 3<pipe.1 4<pipe.2 5>&- 6>&- 7>&-
    # The last poll needs the processors first.
    nap 0.1
    cat <&3 4<&- &
    exec cat <&4 3<&-
}

# exec_start COUNT SUPERVISE_ARGUMENT... POLL_ARGUMENT...
# The supervisor reads its script and its arguments from stdin, so that `pkill -f` finds no word of
# the user's in its command line.
exec_start() {
    enter_spool "${*:$1+2:1}"
    [[ -e $claim ]] || (
        settings=("${@:2:$1}") environment=${is_channel:+$work/environment}
        # These were the sandbox's own until call.sh took them out.
        export TAR_OPTIONS GZIP POSIXLY_CORRECT CDPATH
        {
            declare -p spool claim root environment outer_lc_all segment_bytes most_segments \
                abandon_time kill_grace child_grace filter_seconds
            declare -f nap take_terminal lend_identity restore_path become overwrite_number feed pump \
                settle await_children signal_group end_group pass_signals end_helpers attend log_in \
                launch is_signalled run_command supervise
            echo "supervise ${settings[*]@Q} </dev/null"
        } 2>/dev/null >"supervisor.$nonce" || exit
        exec setsid -f bash <"supervisor.$nonce" &>/dev/null 9>&-
    ) || refuse "cannot start a process in the sandbox, or write in $work there"
    answer_poll "${@:$1+2}"
}
