# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context, and read the sum.
# The calls that keep a lease. fs/pull/listings/lease.h says how they work together.

# print_folders IDS ITEM...: the id and the absolute path of each directory among a scan's items.
print_folders() {
    local ids item i=0
    read -ra ids <<<"$1"
    for item in "${@:2}"; do
        [[ $item == [kw]* ]] && printf '%s\0%s\0' "${ids[i++]}" "$root/${item:1}"
    done
    return 0
}

# lease_scan HELPER_SUM IDS SCAN_ARGUMENT...: has the watcher look after the directories of a scan,
# and then runs that. The payload, if any, is the helper. An H record says why that did not answer.
lease_scan() {
    local helper_sum=$1 said
    [[ $has_payload ]] && print_payload | gzip -d | install_helper
    if ! is_our_helper "$work/helper"; then
        printf 'H missing\0'
    elif said=$(print_folders "${@:2}" | "$work/helper" add "$work" 2>/dev/null); then
        printf 'Y %s\0' "$said"
    else
        printf 'H %d\0' $?
    fi
    scan "${@:3}"
}

# lease_wait HELPER_SUM EPOCH CURSOR SECONDS
lease_wait() {
    print_report "$@"
    cd -P -- "$root" 2>/dev/null && print_volume
    return 0
}
