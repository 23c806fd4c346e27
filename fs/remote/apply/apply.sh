# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context, and read the settings.
# Hands a batch to an executor: to the helper if it is here and runs, and otherwise to steps.sh.
# Whatever the helper has begun is in the ledger, so it is always safe to try the shell after it.

print_tar() {
    if [[ $packed ]]; then print_payload | gzip -d; else print_payload; fi
} 2>/dev/null

unpack_helper() {
    print_tar | tar -xO --occurrence=1 -f - helper | install_helper
} 2>/dev/null

# On failure it prints an X record: "missing", or the exit status.
run_helper() {
    if ! is_our_helper "$work/helper" && ! { [[ $brings_helper ]] && unpack_helper; }; then
        printf 'X missing\0'
        return 1
    fi
    print_tar | is_overriding=$is_overriding "$work/helper" "$work" "$root" "$batch" "$floor" \
        "$earlier" "$seconds" "$mode" 2>/dev/null && return
    printf '\0X %d\0' $?
    return 1
}

execute() {
    { [[ $helper_sum ]] && run_helper; } || (run_batch) || exit "$broken"
}

# apply SETTINGS [SCAN_ARGUMENT...]: the settings are a list of assignments. fs/helper/main.c
# explains most of them.
apply() {
    local batch floor earlier seconds mode packed original meets_closed helper_sum brings_helper
    eval "$1"
    check_boot
    if [[ $meets_closed ]] && can_override; then
        overriding apply "$@"
        return
    fi
    with_whole_payload execute
    (($# == 1)) || ! cd -P -- "$root" 2>/dev/null || { printf 'J\0' && scan "${@:2}"; }
    return 0
}
