# shellcheck shell=bash disable=SC2154 # call.sh and exec.sh set the context.
# Starts the supervisor: a detached shell that runs the user's command once and spools its output.

# The command waits while this much of its output has not been asked for.
chunk_bytes=$((7 << 20))
# The times below are in hundredths of a second, and count naps, so a pause of the sandbox is free.
# Output waits this long for the command's end, so that a short command needs one call.
gather_time=30
# A command that nobody has asked about for a day is hung up on.
abandon_time=8640000
# Seconds from TERM or HUP to KILL.
kill_grace=2

# become SPOOL ERROR_STREAM: runs in the login shell after its profile, with stdin on descriptor 73.
# The request is DIRECTORY NAME=VALUE... -- COMMAND..., and is emptied since values may be secret.
become() {
    local islofs_words
    set +eu
    mapfile -d '' islofs_words <"$1/request"
    true >|"$1/request"
    if ! builtin cd -- "${islofs_words[0]}"; then
        islofs_words[1]=$(LC_ALL=C builtin cd -- "${islofs_words[0]}" 2>&1 || exit)
        echo "cannot enter ${islofs_words[0]} in the sandbox: ${islofs_words[1]##*: }" >"$1/problem"
        exit
    fi
    exec <&73 73<&- >|"$1/pipe.1" 2>|"$1/pipe.$2"
    set -- "${islofs_words[@]:1}"
    while [[ $1 != -- ]]; do
        export "${1?}"
        shift
    done
    if [[ $2 != */* ]] && ! builtin type -P -- "$2" >/dev/null; then
        echo "islofs-exec: $2: command not found; for shell syntax, use -c" >&2
        exit 127
    fi
    exec "$@"
}

# Copies the pieces of stdin to the command. Only the last piece may end its input.
feed() {
    local piece=0
    while kill -0 $$; do
        if [[ ! -e in.$piece ]]; then
            nap 0.02
            continue
        fi
        cat "in.$piece" || break
        [[ -e in.$piece.last ]] && break
        echo $((piece + 1)) >fed
        rm -f "in.$((piece++))"
    done >pipe.0
    true >deaf
}

end_group() {
    kill -"$1" -- "-$pid" && kill -CONT -- "-$pid" && sleep "$kill_grace" && kill -KILL -- "-$pid"
}

# Job control gives each a process group of its own, and leaves INT and QUIT as they were.
launch() {
    set -m
    exec 73</dev/null
    if ((has_input)); then
        feed 5>&- 6>&- 7>&- &
        feeder=$!
        # Opening /dev/stdin would block on a named pipe whose writer has ended.
        exec 73< <(exec cat pipe.0 5>&- 6>&- 7>&-)
        relay=$!
    fi
    (
        if [[ $outer_lc_all ]]; then LC_ALL=$outer_lc_all; else unset LC_ALL; fi
        cd -- "$root" || cd /
        exec bash -lc "$(declare -f become); become ${spool@Q} $error_stream" islofs-exec
    ) 5>&- 6>&- 7>&- 8>&- &
    pid=$!
    exec 73<&-
    if [[ $limit != 0 ]]; then
        { sleep "$limit" && true >expired && end_group TERM; } 5>&- 6>&- 7>&- &
        timer=$!
    fi
    set +m
}

pass_signals() {
    local file signal stream
    for file in signal.*; do
        [[ ${passed[$file]} ]] && continue
        passed[$file]=1
        IFS=. read -r _ _ signal stream <<<"$file"
        # For a command that ignores SIGPIPE, and waits for a write to fail.
        ((stream == 1)) && exec 5>&-
        ((stream == 2)) && exec 6>&-
        if [[ $status ]]; then
            continue
        elif [[ $pid ]]; then
            signalled=1
            kill -"$signal" -- "-$pid" && kill -CONT -- "-$pid"
        else
            status=$((128 + signal))
        fi
    done
}

# drain STREAM: moves what is in its pipe to the open chunk. One read takes all that a pipe holds,
# so a drain after the command's end misses nothing, whoever else keeps the pipe open.
drain() {
    local line size=
    read -rt 0 -u $((4 + $1)) || return 0
    dd if="pipe.$1" iflag=nonblock bs=1M count=16 >>"$chunk.$1" 2>said
    while read -r line; do
        [[ $line == *'error writing'* ]] && hang_up
        [[ $line == *' copied'* ]] && size=${line%% *}
    done <said
    [[ $size ]] || hang_up
    sizes[$1]=$((sizes[$1] + size)) moved=$((moved + size))
}

# seal STEP: closes the chunk, as one file of stdout and then stderr.
seal() {
    if ((sizes[2])); then
        cat "$chunk.2" >>"$chunk.1" || hang_up
        rm "$chunk.2"
    fi
    echo "${sizes[1]} ${sizes[2]} $1" >"$chunk.sealed" || hang_up
    chunk=$((chunk + 1)) sizes=(0 0 0) age=0 wanted=0 unasked=0
}

end_helpers() {
    [[ $timer && ! -e expired ]] && kill -- "-$timer"
    [[ $feeder ]] && kill -- "-$feeder" "$relay"
    timer='' feeder=''
}

hang_up() {
    [[ $pid && ! $status ]] && end_group HUP
    end_helpers
    rm -rf -- "$spool"*
    exit
}

reap() {
    wait "$pid"
    status=$?
    drain 1
    drain 2
    if [[ -e expired ]]; then
        status=124
    elif [[ -s request ]] && ((!signalled)); then
        echo "the sandbox's login shell ended before the command ran; check its profile" >problem
    fi
    [[ -e problem ]] && status=problem
    end_helpers
}

# Returns when the last chunk is sealed.
spool_output() {
    local quiet=0 held tick
    while [[ -e alive ]] && ((unasked < abandon_time)); do
        pass_signals
        [[ ! $pid && ! $status && -e request ]] && launch
        moved=0
        if [[ $pid && ! $status ]]; then
            # A command that has become another user takes no signal.
            if ! kill -0 "$pid" && [[ ! -e /proc/$pid ]]; then
                reap
            elif ((sizes[1] + sizes[2] < chunk_bytes)); then
                drain 1
                drain 2
            fi
        fi
        if ((!wanted)) && [[ -e $chunk.wanted ]]; then
            wanted=1 quiet=0
            ((chunk)) && rm -f -- "$((chunk - 1))".*
        fi
        held=$((sizes[1] + sizes[2]))
        if ((wanted)) && [[ $status ]] && ((held <= longest_inline)); then
            seal "$status"
            return
        elif ((wanted && held)) && [[ $status || $age -ge $gather_time || $held -ge $chunk_bytes ]]; then
            seal whole
        fi
        # A pipe that was half full has a writer that is about to wait.
        ((moved >= 32768)) && continue
        quiet=$((moved ? 0 : quiet + 1))
        tick=$((quiet < 100 ? 1 : 5))
        nap "0.0$tick"
        ((held)) && age=$((age + tick))
        [[ -e asked ]] && unasked=0 && rm asked
        unasked=$((unasked + tick))
    done
    hang_up
}

# The last reply may be lost, so the spool stays until islofs-exec must have given up asking.
linger() {
    local left=$((abandon_time / 100))
    while [[ -e alive ]] && ((left-- > 0)); do
        [[ -e told ]] && rm told && left=$1
        nap 1
    done
}

# supervise LIMIT LINGER HAS_INPUT ERROR_STREAM [REQUEST_WORD...]
supervise() {
    local -A passed
    local limit=$1 has_input=$3 error_stream=$4 pid='' feeder='' relay='' timer='' status=''
    local chunk=0 sizes=(0 0 0) age=0 wanted=0 unasked=0 moved=0 signalled=0
    shopt -s nullglob
    exec 7>>alive 8<> <(:)
    flock -w 5 7 || exit
    # The claim outlives the spool, so that a start that comes late does nothing.
    set -C
    true >"$claim" || exit
    set +C
    mkfifo pipe.0 pipe.1 pipe.2 && exec 5<>pipe.1 6<>pipe.2 || exit
    (($# == 4)) || printf '%s\0' "${@:5}" >request || exit
    spool_output
    # Whatever the command left running may go on writing.
    exec 5<>pipe.1 6<>pipe.2
    exec 3<pipe.1 4<pipe.2 5>&- 6>&-
    cat <&3 4<&- 7>&- &
    cat <&4 3<&- 7>&- &
    exec 3<&- 4<&-
    linger "$2"
    rm -rf -- "$spool"*
}

# exec_start COUNT SUPERVISE_ARGUMENT... POLL_ARGUMENT...
exec_start() {
    enter_spool "${*:$1+2:1}"
    [[ -e $claim ]] || (
        # These were the sandbox's own until call.sh took them out.
        export TAR_OPTIONS GZIP POSIXLY_CORRECT CDPATH
        exec setsid -f bash -c "$(
            declare -p spool claim root outer_lc_all longest_inline chunk_bytes gather_time \
                abandon_time kill_grace
            declare -f nap become feed end_group launch pass_signals drain seal end_helpers \
                hang_up reap spool_output linger supervise
        )"$'\nsupervise "$@"' islofs-supervisor "${@:2:$1}" </dev/null &>/dev/null 8>&- 9>&-
    ) || refuse "cannot start a process in the sandbox"
    answer_poll "${@:$1+2}"
}
