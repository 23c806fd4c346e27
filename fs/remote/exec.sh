# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# The calls of islofs-exec. Each may be repeated or come late. docs/exec.md describes the spool.

# More than this goes as a payload, which keeps it out of `islo logs`.
longest_inline=65536

# A pause without a fork: descriptor 8 is a pipe that nothing writes to.
nap() {
    read -rt "$1" -u 8
    return 0
}

report_cut_off() {
    refuse "the command was cut off in the sandbox: by a restart, a kill, or no space in $work"
}

# enter_spool ID. Whichever call comes first makes the spool, and none makes it a second time.
enter_spool() {
    local said
    spool=$work/$1 claim=$work/ran/$1
    if [[ ! -e $claim ]]; then
        said=$(mkdir -p -- "$spool" "$work/ran" 2>&1) ||
            refuse "cannot write in $work in the sandbox: ${said##*: }"
    fi
    cd -- "$spool" 2>/dev/null || report_cut_off
    exec 8<> <(:)
}

# answer_poll ID CHUNK OFFSET MOST WAIT [SCAN_ARGUMENT...]
# Prints at most MOST bytes of CHUNK, or sends them as the payload. WAIT is in hundredths of a second.
# Asking for a chunk acknowledges those before it. fs/exec/reply.h describes the reply.
answer_poll() {
    local chunk=$2 offset=$3 most=$4 wait=$5 waited=0 out err step size
    shift 5
    true >"$chunk.wanted"
    until read -r out err step 2>/dev/null <"$chunk.sealed"; do
        if ((waited >= wait)); then
            step=idle
            true >asked
            if [[ ! -e $claim ]]; then
                step=early
            elif [[ ! -e alive ]] || flock -n alive true; then
                [[ -s $chunk.sealed ]] || report_cut_off
            fi
            echo "$step 0 0 -"
            return
        fi
        if ((waited < 100)); then
            nap 0.01
            waited=$((waited + 1))
        else
            nap 0.05
            waited=$((waited + 5))
        fi
    done
    [[ $step == problem ]] && refuse "$(<problem)"

    size=$((out + err - offset))
    ((size <= most)) || size=$most step=part
    out=$((out < offset ? 0 : out - offset < size ? out - offset : size))
    if ((size > longest_inline)); then
        print_part "${spool##*/}/$chunk.1" "$offset" "$size" >"$outbox" ||
            refuse "cannot store the command's output in $work: No space left on device"
        echo "$step $out $((size - out)) +"
        return
    fi
    echo "$step $out $((size - out)) -"
    ((size == 0)) || print_part "${spool##*/}/$chunk.1" "$offset" "$size" || return
    [[ $step == [0-9]* ]] || return 0
    true >told
    if (($#)) && (scan "$@" 9>/dev/null); then printf Y; else printf N; fi
}

exec_poll() {
    enter_spool "$1"
    answer_poll "$@"
}

# exec_signal ID NUMBER SIGNAL STREAM: NUMBER tells a repeated call from a second signal.
# STREAM, unless it is 0, has lost its reader.
exec_signal() {
    enter_spool "$1"
    true >"signal.$2.$3.$4"
}

# exec_accept ID FILE PIECE LAST: moves the payload into the spool as FILE.
# PIECE numbers the pieces of stdin. Says whether it is missing, or else whether more may follow.
exec_accept() {
    local file=$2 piece=$3 reading=0 waited
    enter_spool "$1"
    if [[ ! -e $file ]] && ! { read -r reading 2>/dev/null <fed && ((reading > piece)); }; then
        if [[ -z $has_payload ]]; then
            printf missing
            return
        fi
        (($4)) && true >"$file.last"
        if ! print_payload >"$nonce" || ! mv -f -- "$nonce" "$file"; then
            rm -f -- "$nonce"
            printf missing
            return
        fi
    fi
    for ((waited = 0; waited < 25; waited++)); do
        [[ -e deaf ]] && printf closed && return
        read -r reading 2>/dev/null <fed
        ((reading >= piece || $4)) && printf taken && return
        nap 0.01
    done
    printf full
}

# exec_forget ID: ends the command, or keeps it from ever starting.
exec_forget() {
    mkdir -p -- "$work/ran" && true >>"$work/ran/$1"
    rm -rf -- "${work:?}/$1"*
    return 0
}
