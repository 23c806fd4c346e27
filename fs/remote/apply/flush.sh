# shellcheck shell=bash disable=SC2154 # call.sh sets the context.
# Flushes a file, and its name, to the sandbox's disk.

# flush PATH [INODE]: prints "ok", or why not. For a file that cannot be opened, or that has moved
# on, the whole filesystem is flushed.
flush() {
    local said=': No such file or directory' paths=("${1%/*}") scope=''
    [[ -L $1 || -p $1 ]] || paths+=("$1")
    # Given files, the sync of uutils flushes every filesystem, and reports no error. All its tools are
    # one program.
    hash sync stat && [[ ${BASH_CMDS[sync]} -ef ${BASH_CMDS[stat]} ]] && scope=-f
    if [[ -z $2 || $(stat -c %i -- "$1" 2>/dev/null) == "$2" ]] &&
        said=$(exec 2>&1; sync ${scope:+"$scope"} -- "${paths[@]}"); then
        said=ok
    elif [[ $said == *': No such file or directory'* || $said == *': Permission denied'* ]]; then
        said=$(exec 2>&1; sync -f .) && said=ok
    fi
    said=${said%%$'\n'*}
    printf %s "${said:-sync failed}"
}

flush_file() {
    enter_root
    flush "$@"
}
