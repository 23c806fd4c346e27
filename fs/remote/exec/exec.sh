# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# The calls of islofs-exec. Each may be repeated or come late. docs/internals/exec.md describes the spool.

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
    if [[ ! -e $claim ]] && ! mkdir -p -- "$spool" "$work/ran" 2>/dev/null; then
        said=$(mkdir -p -- "$spool" "$work/ran" 2>&1) ||
            refuse "cannot write in $work in the sandbox: ${said##*: }"
    fi
    cd -- "$spool" 2>/dev/null || report_cut_off
    exec 8<> <(:)
}

# Output grows in the files out.STREAM.SEGMENT, and polls cut it into chunks. CHUNK.cut has a line
# "STEP SEGMENT SEGMENT FROM FROM SIZE SIZE", for stdout and stderr. If a repeated poll adds a second
# line, the first counts.

# release_chunks CHUNK: removes what only the chunks before it need.
release_chunks() {
    local file last spent=()
    read -ra last 2>/dev/null <"$(($1 - 1)).cut" || return 0
    for file in *.cut *.wanted; do
        ((${file%.*} < $1 - 1)) && spent+=("$file")
    done
    for file in out.*; do
        ((${file##*.} < last[${file:4:1}])) && spent+=("$file")
    done
    ((${#spent[@]} == 0)) || rm -f -- "${spent[@]}"
}

# Whether there may be more than at the last look. A write in the same tick of the clock counts.
has_new_output() {
    local stream file
    for stream in 1 2; do
        file=out.$stream.${segment[stream]}
        [[ -s $file && ! $chunk.wanted -nt $file ]] && return
        [[ -e out.$stream.$((segment[stream] + 1)) ]] && return
    done
    [[ -s ended ]]
}

# Finds how much each stream has in its segment, and whether another segment follows.
measure_output() {
    local stream file size follows
    true >"$chunk.wanted"
    read -r status 2>/dev/null <ended || status=''
    more=0
    for stream in 1 2; do
        while file=out.$stream.${segment[stream]} size=0 follows=0; do
            [[ -e out.$stream.$((segment[stream] + 1)) ]] && follows=1
            [[ ! -s $file ]] || size=$(stat -c %s "$file") || exit "$broken"
            ((follows && size <= from[stream])) || break
            ((segment[stream]++, from[stream] = 0))
        done
        ((held[stream] = size > from[stream] ? size - from[stream] : 0, more |= follows))
    done
}

make_cut() {
    local step=whole out=${held[1]} err=${held[2]}
    [[ $status ]] && ((!more && out + err <= longest_inline && out + err <= most)) && step=$status
    ((out + err > most && err > most / 2)) && err=$((out < most / 2 ? most - out : most / 2))
    ((out + err > most)) && out=$((most - err))
    echo "$step ${segment[*]} ${from[*]} $out $err" >>"$chunk.cut" || report_cut_off
}

# Leaves the chunk's line in $cut, or fails if there is none in time. Times are in milliseconds, and
# count naps.
await_cut() {
    local last=(whole 0 0 0 0 0 0) segment=() from held status more=0 waited=0 age=0 tick=10
    until read -ra cut 2>/dev/null <"$chunk.cut"; do
        if ((${#segment[@]})); then
            has_new_output && measure_output
        elif ((chunk == 0)) || read -ra last 2>/dev/null <"$((chunk - 1)).cut"; then
            if [[ ${last[0]} != whole ]]; then
                echo over >>"$chunk.cut"
                return 1
            fi
            segment=([1]=${last[1]} [2]=${last[2]})
            from=([1]=$((last[3] + last[5])) [2]=$((last[4] + last[6])))
            ((gather)) || tick=3
            measure_output
        fi
        if [[ $status ]] || ((held[1] + held[2] && (more || age >= gather || waited >= wait))); then
            make_cut
            continue
        fi
        ((waited < wait)) && [[ -e $chunk.wanted ]] || return
        nap "0.0$((tick / 10))$((tick % 10))"
        ((waited += tick, age += held[1] + held[2] ? tick : 0))
    done
    [[ ${cut[0]} != over ]]
}

report_quiet() {
    if [[ ! -e $claim ]]; then
        echo 'early 0 0 -'
        return
    fi
    if [[ ! -e alive ]] || flock -n alive true; then
        [[ -s ended ]] || report_cut_off
    fi
    echo 'idle 0 0 -'
}

# print_cut OUT ERR: so many bytes of each stream, from $offset in the chunk.
print_cut() {
    local skipped=$((offset > cut[5] ? offset - cut[5] : 0))
    (($1 == 0)) || print_part "${spool##*/}/out.1.${cut[1]}" $((cut[3] + offset)) "$1" || return
    (($2 == 0)) || print_part "${spool##*/}/out.2.${cut[2]}" $((cut[4] + skipped)) "$2"
}

# answer_poll ID CHUNK OFFSET MOST WAIT GATHER NEEDED [SCAN_ARGUMENT...]
# Prints at most MOST bytes of CHUNK, or sends them as the payload. Output waits for GATHER, in case
# the command ends. The chunks before NEEDED have arrived. fs/exec/reply.h describes the reply.
answer_poll() {
    local chunk=$2 offset=$3 most=$4 wait=$5 gather=$6 cut out step size
    release_chunks "$7"
    shift 7
    { true >asked && true >"$chunk.wanted"; } || report_cut_off
    if ! await_cut; then
        report_quiet
        return
    fi
    step=${cut[0]} size=$((cut[5] + cut[6] - offset))
    [[ $step == problem ]] && refuse "$(<problem)"

    ((size <= most)) || size=$most step=part
    out=$((cut[5] < offset ? 0 : cut[5] - offset < size ? cut[5] - offset : size))
    if ((size > longest_inline)); then
        print_cut "$out" $((size - out)) >"$outbox" ||
            refuse "cannot store the command's output in $work: No space left on device"
        echo "$step $out $((size - out)) +"
        return
    fi
    echo "$step $out $((size - out)) -"
    print_cut "$out" $((size - out)) || return
    [[ $step == [0-9]* ]] || return 0
    if (($#)) && (scan "$@" 9>/dev/null); then printf Y; else printf N; fi
}

exec_poll() {
    enter_spool "$1"
    answer_poll "$@"
}

# exec_signal ID NUMBER SIGNAL DETAIL: NUMBER tells a repeated call from a second signal. DETAIL is
# the stream that has lost its reader, the terminal's new size as ROWSxCOLUMNS, or 0.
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
        [[ -p bell ]] && echo 1<>bell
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
