# shellcheck shell=bash disable=SC2154,SC2034 # A change's fields, and a batch's settings, go by name.
# Applies a batch of changes once, however often and however late it is called.
#
# The changes come in steps, within which none depends on another. The ledger records each step's
# start and its results, and is itself the reply. A step with a failure is the last to run.

# Raise it with any change to the records, or to how manifest.c lays a batch out in steps.
ledger_format=3
# Holds a message that names two paths.
longest_cause=8192
# Room for the ledger of a large batch.
ballast_bytes=262144
# How long a repeated call waits for an earlier one that is still at work.
lock_seconds=60

# with_change CHANGE COMMAND...: runs COMMAND with the change's fields, which docs/protocol.md lists.
with_change() {
    local number kind path source keep key version digest victim_key victim victim_digest mode \
        mtime size bytes arrived inode slot ranges successor appends backup copies doubtful durable \
        exclusive fleeting forced from_hidden hidden overrides sets_mode sets_mtime sheltered sparse stale
    eval "$1"
    local change=$1 staged=$stage/$slot/${path##*/} data=$stage/$number.data
    "${@:2}"
}

# On a full disk the ballast makes room, so that a removal can still be recorded.
note() {
    printf '%s\0' "$@" >&8 2>/dev/null && return
    rm -f -- "$work/ballast"
    printf '\0' >&8 && printf '%s\0' "$@" >&8 || exit "$broken"
}

# A ledger that another build began is closed as it stands, and the rest of its batch is in doubt.
read_ledger() {
    local records record words format
    mapfile -d '' records <"$ledger" || exit "$broken"
    for record in "${records[@]}"; do
        read -ra words <<<"${record:0:64}"
        case ${words[0]} in
        B) begun_step=${words[1]} ;;
        E) ended_step=${words[1]} stopped=${words[2]} loans=() ;;
        G) has_staged=1 ;;
        H) format=${words[1]} ;;
        K) kept[${words[1]}]=${record#K * } ;;
        L) loans+=("${record#L }") ;;
        M) moving[${words[1]}]=${record#M * } ;;
        P) started[${words[1]}]=${words[2]} vetted[${words[1]}]=${vetted[${words[1]}]:-${words[3]}} ;;
        R) [[ ${words[3]} == differed ]] && differing[${words[2]}]=1 ;;
        U) unstaged[${words[1]}]=${record#U * } ;;
        Z) finished=1 ;;
        esac
    done
    [[ $finished || $format == "$ledger_format" ]] && return
    if ((begun_step)); then
        note '' X Z
        finished=1
    else
        note '' "H $ledger_format"
        has_staged=
    fi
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
    shared_items+=("$1") shared_changes+=("$change") shared_results+=("R $number $key $outcome")
}

# What a shared command may have left undone is tried alone, for its own error.
run_deferred() {
    ((${#shared_items[@]})) || return 0
    local i status
    "${shared_command[@]}" -- "${shared_items[@]}" 2>/dev/null
    status=$?
    for i in "${!shared_items[@]}"; do
        if ((status == 0)) || [[ ${shared_command[0]} == mkdir && -d ${shared_items[i]} ]]; then
            results+=("${shared_results[i]}")
        else
            undone+=("${shared_changes[i]}")
        fi
    done
    shared_items=() shared_changes=() shared_results=()
}

run_change() {
    local outcome=ok said='' deferred='' vanished=''
    [[ $resumed && $restaged ]] && doubtful=1
    [[ ${relinked[number]} ]] && victim=${victim%|*}\|
    [[ -z $alone ]] || look "$path" ${source:+"$source"}
    if ! may_start || ! "change_$kind"; then
        [[ ${started[$number]} ]] && results+=("A $number ${arrived:-0} $outcome")
        if [[ $doubtful || ($resumed && ${started[$number]}${moving[$number]}) ]]; then
            outcome=unsure
        else
            outcome=${vanished:-failed}
        fi
        [[ $outcome == failed ]] && note_digest
        withdraw_linked_copy
        stopped=1
    fi
    [[ $outcome == differed ]] && differing[$key]=1
    [[ $outcome == ok && $kind == put ]] && differing[$key]=
    [[ $outcome == ok && ${started[$number]} && ${seen[$path]} == f* ]] && examine "$path" &&
        altered[${#results[@]}]="$number $key $found_inode"
    [[ $deferred ]] || results+=("R $number $key $outcome ${said:0:longest_cause}")
    if [[ $kind == unlink || $kind == rmdir ]]; then
        [[ $durable ]] && to_flush[number]=${path%/*}/.
    else
        touched+=("$path")
        [[ $durable ]] && to_flush[number]=$path
    fi
    [[ $from_hidden ]] && spent_nests+=("$source")
}

# A change in place goes by name, and may have reached a file that took the name after the look. With
# the same size and our mtime, that would pass for ours. $altered is indexed like $results.
review_altered() {
    local i number key inode places=()
    for i in "${!altered[@]}"; do
        places+=("${path_of[${altered[i]%% *}]}")
    done
    ((${#places[@]})) || return 0
    look "${places[@]}"
    for i in "${!altered[@]}"; do
        number=${altered[i]%% *} inode=${altered[i]##* } key=${altered[i]#* } key=${key% *}
        [[ ${seen[${path_of[number]}]} == "f $inode "* ]] && continue
        results[i]="R $number $key differed"
        differing[$key]=1
    done
}

gather_paths() {
    path_of[number]=$path
    [[ $overrides ]] && lend_for_change
    [[ $resumed && ${moving[$number]} ]] && undo_half_move
    present "$path" && paths+=("$path")
    [[ $source ]] && paths+=("$source")
    [[ $slot ]] && paths+=("$staged")
}

note_touched() {
    find_each touched -maxdepth 0 -printf 'S ' "${attributes[@]}" -printf '%p\0' >&8 2>/dev/null
}

# run_step STEP CHANGE...
run_step() {
    local -A seen=()
    local paths=() path_of=() results=() touched=() to_flush=() undone=() spent_nests=() alone=''
    local shared_command=() shared_items=() shared_changes=() shared_results=()
    local moves=() move_changes=() move_results=() relinked=() altered=() has_loan_lock='' each
    for each in "${@:2}"; do
        with_change "$each" gather_paths
    done
    ((${#paths[@]} == 0)) || look "${paths[@]}"
    for each in "${@:2}"; do
        with_change "$each" run_change
    done
    run_deferred
    run_moves
    alone=1
    for each in "${undone[@]}"; do
        with_change "$each" run_change
    done
    review_displaced
    review_altered
    remove_spent_nests
    for each in "${!to_flush[@]}"; do
        results+=("Y $each $(flush "${to_flush[each]}")")
    done
    note_touched
    end_loans && note_touched
    note '' "${results[@]}" "E $1 $stopped"
}

# Each step's changes are followed by an empty word.
run_steps() {
    local word step=0 members=() resumed
    for word in "${changes[@]}"; do
        if [[ $word ]]; then
            members+=("$word")
            continue
        fi
        if ((++step > ended_step)); then
            [[ $stopped ]] && break
            ((step == begun_step)) && resumed=1 || resumed=
            note "B $step"
            run_step "$step" "${members[@]}"
        fi
        members=()
    done
}

part_from_backups() {
    local each spent_nests=()
    for each in "${changes[@]}"; do
        [[ $each == *backup=* ]] && with_change "$each" part_from_backup
    done
    remove_spent_nests
}

# Fails if the batch needs a blob that is not here.
run_batch() {
    local said restaged=''
    if ! said=$(cd -P -- "$root" 2>&1); then
        note "N ${said##*: }" Z
        return
    fi
    enter_root
    choose_stage
    read_locks
    if [[ $needs_blob && ! ($has_staged && -d $stage) ]]; then
        [[ $has_payload || $no_blob ]] || return
        unstaged=() restaged=1
        with_whole_payload stage_files || return
    fi
    run_steps
    [[ $stopped ]] && part_from_backups
    remove_stage
    note Z
    [[ -e $work/ballast ]] || head -c "$ballast_bytes" /dev/zero >"$work/ballast" 2>/dev/null
    return 0
}

# apply SETTINGS CHANGE... [SCAN_ARGUMENT...]: the settings and each change are lists of assignments.
apply() {
    local batch floor words needs_blob packed original no_blob meets_closed
    eval "$1"
    if [[ $meets_closed ]] && can_override; then
        overriding apply "$@"
        return
    fi
    local changes=("${@:2:words}") scan=("${@:words+2}") ledger=$work/ledger.$batch
    local begun_step=0 ended_step=0 stopped='' finished='' has_staged='' loans=()
    local -A differing=() started=() vetted=() moving=() kept=() unstaged=()
    umask 022
    raise_floor "$floor"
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
    cd -P -- "$root" 2>/dev/null && print_volume
    cat -- "$ledger" || exit "$broken"
    exec 8>&-
    [[ ${#scan[@]} == 0 || $PWD != "$root" ]] || scan "${scan[@]}"
    return 0
}
