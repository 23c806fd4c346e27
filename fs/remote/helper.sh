# shellcheck shell=bash disable=SC2154 # Other scripts set the context.
# Keeps the helper in the work directory, and checks it against $helper_sum before each run.

is_our_helper() {
    local sum
    [[ -f $1 ]] && sum=$(exec md5sum <"$1") && [[ $sum == "$helper_sum "* ]]
} 2>/dev/null

# Reads the helper from stdin. Another call may be doing the same.
install_helper() {
    local new=$work/$nonce.helper
    cat >"$new"
    is_our_helper "$new" && chmod 700 -- "$new" && mv -fT -- "$new" "$work/helper" && return
    rm -f -- "$new"
    return 1
} 2>/dev/null

# print_report HELPER_SUM EPOCH CURSOR SECONDS: which folders the watcher has seen change. An epoch
# of zero says that there is no watcher.
print_report() {
    local helper_sum=$1 said
    is_our_helper "$work/helper" && said=$(exec "$work/helper" report "$work" "${@:2}") || said='0 0'
    printf 'R %s\0' "$said"
} 2>/dev/null
