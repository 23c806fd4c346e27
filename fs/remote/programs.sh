# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set and read the variables.
# What the sandbox's side knows of particular programs. cache/tree/programs.h has the mount's side.

# SQLite locks a database, and not its log.
is_log_of_locked() {
    [[ $1 == *-wal || $1 == *-shm || $1 == *-journal ]] && look "${1%-*}" && is_locked "${1%-*}"
}

# git would take a stray file among its refs or objects for corruption. So this moves the $directory
# and $name of a conflict copy of $path out of a repository.
keep_out_of_repository() {
    if [[ $path == */.git/* ]]; then
        directory=${path%%/.git/*} name=git_${path#*/.git/}
    elif [[ $path == */refs/* && -f ${path%%/refs/*}/HEAD ]]; then
        directory=${path%%/refs/*} name=refs_${path#*/refs/}
    fi
    name=${name//\//_}
}

# Every commit, merge or fetch overwrites these, so a version of one is not worth a conflict copy.
is_expendable() {
    case ${path##*/} in
    COMMIT_EDITMSG | ORIG_HEAD | FETCH_HEAD | AUTO_MERGE) [[ ${seen[$path]} == f* && -f ${path%/*}/HEAD ]] ;;
    *) return 1 ;;
    esac
}
