# shellcheck shell=bash disable=SC2154,SC2034 # The scripts of a batch share their variables.
# Applies a batch of changes once, however often and however late it is called.
#
# The changes come in steps, within which none depends on another. The ledger records each step's
# start and its results, and is itself the reply. A step with a failure is the last to run.

field_count=16
# Holds a message that names two paths.
longest_cause=8192
# Room for the ledger of a large batch.
ballast_bytes=262144
# How long a repeated call waits for an earlier one that is still at work.
lock_seconds=60

load_change() {
    local i=$1
    number=${changes[i++]} step=${changes[i++]} kind=${changes[i++]} flags=${changes[i++]}
    path=${changes[i++]} source=${changes[i++]} key=${changes[i++]} version=${changes[i++]}
    victim_key=${changes[i++]} victim=${changes[i++]} mode=${changes[i++]} mtime=${changes[i++]}
    size=${changes[i++]} bytes=${changes[i++]} slot=${changes[i++]} ranges=${changes[i]}
    staged=$stage/$slot/${path##*/}
}

# On a full disk the ballast makes room, so that a removal can still be recorded.
note() {
    printf '%s\0' "$@" >&8 2>/dev/null && return
    rm -f -- "$work/ballast"
    printf '\0' >&8 && printf '%s\0' "$@" >&8 || exit "$broken"
}

read_ledger() {
    local records record words
    mapfile -d '' records <"$ledger"
    for record in "${records[@]}"; do
        read -ra words <<<"${record:0:64}"
        case ${words[0]} in
        B) begun_step=${words[1]} ;;
        E) ended_step=${words[1]} stopped=${words[2]} ;;
        G) has_staged=1 ;;
        K) kept[${words[1]}]=1 ;;
        P) started[${words[1]}]=${words[2]} ;;
        R) [[ ${words[3]} == differed ]] && tainted[${words[2]}]=1 ;;
        U) unstaged[${words[1]}]=${record#U * } ;;
        Z) finished=1 ;;
        esac
    done
}

# Batches below the floor have been answered. Their ledgers go, and a late call for one does nothing.
raise_floor() {
    local file old=()
    : >"$work/floor.$1"
    for file in "$work"/{floor,ledger}.*; do
        ((${file##*.} >= $1)) || old+=("$file")
    done
    ((${#old[@]} == 0)) || rm -f -- "${old[@]}"
}

is_below_floor() {
    local file
    for file in "$work"/floor.*; do
        ((${file##*.} > batch)) && return
    done
    [[ ! -e $work/clock ]]
}

# defer ITEM COMMAND...: a fork for each file would cost more than the call, so neighbours share one.
defer() {
    if [[ $alone ]]; then
        attempt "${@:2}" -- "$1"
        return
    fi
    [[ ${*:2} == "${shared_command[*]}" ]] || run_deferred
    shared_command=("${@:2}") deferred=1
    shared_items+=("$1") shared_changes+=("$index $number $key $outcome")
}

# Whatever the shared command left undone is tried alone, for its own error.
run_deferred() {
    ((${#shared_items[@]})) || return 0
    local i entry status
    "${shared_command[@]}" -- "${shared_items[@]}" 2>/dev/null
    status=$?
    for i in "${!shared_items[@]}"; do
        entry=${shared_changes[i]}
        case ${shared_command[0]} in
        chmod) ((status == 0)) ;;
        mkdir) [[ -d ${shared_items[i]} ]] ;;
        *) [[ ! -e ${shared_items[i]} && ! -L ${shared_items[i]} ]] ;;
        esac && results+=("R ${entry#* }") || undone+=("${entry%% *}")
    done
    shared_items=() shared_changes=()
}

run_change() {
    index=$1 outcome=ok said='' deferred=''
    load_change "$index"
    [[ $resumed && $restaged ]] && flags+=D
    if [[ $alone ]]; then
        seen[$path]=
        look "$path"
    fi
    if ! { [[ $flags != *V* || ${seen[$path]} ]] || may_proceed; } || ! "change_$kind"; then
        [[ $resumed || $flags == *D* ]] && outcome=unsure || outcome=failed
        stopped=1
    fi
    [[ $outcome == differed ]] && tainted[$key]=1
    [[ $outcome == ok && $kind == put ]] && tainted[$key]=
    [[ $deferred ]] || results+=("R $number $key $outcome ${said:0:longest_cause}")
    [[ $kind == unlink || $kind == rmdir ]] || touched+=("$path")
    [[ $flags == *Y* ]] && durable+=("${path%/*}") && [[ -f $path ]] && durable+=("$path")
}

# run_step FIRST END: the changes at these indexes.
run_step() {
    local i paths=() results=() touched=() durable=() undone=() after alone=''
    seen=()
    for ((i = $1; i < $2; i += field_count)); do
        [[ -e ${changes[i + 4]} || -L ${changes[i + 4]} ]] && paths+=("${changes[i + 4]}")
        [[ ${changes[i + 2]} == link || ${changes[i + 2]} == rename ]] && paths+=("${changes[i + 5]}")
    done
    ((${#paths[@]} == 0)) || look "${paths[@]}"
    for ((i = $1; i < $2; i += field_count)); do
        run_change "$i"
    done
    run_deferred
    alone=1
    for i in "${undone[@]}"; do
        run_change "$i"
    done
    ((${#durable[@]} == 0)) || sync -- "${durable[@]}" 2>/dev/null
    ((${#touched[@]} == 0)) ||
        find_each touched -maxdepth 0 -printf 'S ' "${attributes[@]}" -printf '%p\0' >&8 2>/dev/null
    note '' "${results[@]}" "E $step $stopped"
}

run_steps() {
    local first end
    for ((first = 0; first < ${#changes[@]}; first = end)); do
        step=${changes[first + 1]} resumed=''
        for ((end = first; end < ${#changes[@]}; end += field_count)); do
            [[ ${changes[end + 1]} == "$step" ]] || break
        done
        ((step > ended_step)) || continue
        [[ $stopped ]] && break
        ((step == begun_step)) && resumed=1
        note "B $step"
        run_step "$first" "$end"
    done
}

# Fails if the batch needs a blob that is not here.
run_batch() {
    local said
    if ! said=$(cd -P -- "$root" 2>&1); then
        note "N ${said##*: }" Z
        return
    fi
    enter_root
    choose_stage
    if [[ $blob_size != none && ! ($has_staged && -d $stage) ]]; then
        [[ $has_blob || $inline || $no_blob ]] || return
        unstaged=() restaged=1
        stage_files
    fi
    run_steps
    remove_stage
    note Z
    [[ -e $work/ballast ]] || head -c "$ballast_bytes" /dev/zero >"$work/ballast" 2>/dev/null
    return 0
}

# apply BATCH FLOOR BLOB SIZE MD5 PACKED PATIENCE INLINE NO_BLOB SCAN_COUNT SCAN_ARGUMENT... FIELD...
# NO_BLOB says why the bytes will never come. The scan, if any, follows the changes.
apply() {
    batch=$1 blob_size=$4 packed=$6 inline=$8 no_blob=$9 changes=("${@:11+${10}}")
    ledger=$work/ledger.$batch begun_step=0 ended_step=0
    declare -gA seen=() tainted=() started=() kept=() unstaged=()
    umask 022
    raise_floor "$2"
    [[ $3 ]] && await_blob "$3" "$4" "$5" "$7" && has_blob=1
    exec 8>>"$ledger" && flock -w "$lock_seconds" 8 || exit "$broken"
    if is_below_floor; then
        printf 'O\0'
        return
    fi
    read_ledger
    if [[ -z $finished ]] && ! run_batch; then
        stat -f --printf 'W %S %a\0' -- "$work"
        return
    fi
    [[ -z $3 ]] || rm -f -- "$work/$3".*
    cd -P -- "$root" 2>/dev/null && print_volume
    cat -- "$ledger" || exit "$broken"
    exec 8>&-
    [[ ${10} == 0 || $PWD != "$root" ]] || scan "${@:11:${10}}"
    return 0
}
