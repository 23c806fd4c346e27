# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context.
# Passes the modes of this user's own files, as the root of a user namespace may. Unlike a chmod,
# that leaves no trace.

can_override() {
    ((EUID)) && unshare -r true 2>/dev/null
}

is_open_to_us() {
    [[ -r $1 && (-x $1 || ! -d $1) ]]
}

# needs_override PATH...: whether such a mode is in the way to any, and the sandbox can pass it.
needs_override() {
    local path
    for path; do
        is_open_to_us "$path" && continue
        while [[ $path == */* && ! -e $path ]]; do
            path=${path%/*}
        done
        if [[ -O $path ]] && ! is_open_to_us "$path"; then
            can_override
            return
        fi
    done
    return 1
}

# overriding FUNCTION ARGUMENT...: the new shell gets our functions and our lower-case variables.
# shellcheck disable=SC2016 # For eval, and for that shell.
overriding() {
    local names is_overriding=1 overridden=("$@")
    eval "names=($(printf '${!%s@} ' {a..z}))"
    BASH_ENV='' unshare -r bash <(
        declare -f
        declare -p "${names[@]}"
        echo 'shopt -s nullglob; choose_attributes 0 \( -gid 0 -printf a -o -true \); "${overridden[@]}"'
    )
}
