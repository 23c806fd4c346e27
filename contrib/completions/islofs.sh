# shellcheck shell=bash disable=SC2154 # bash-completion sets cur, prev, words and cword.
# Bash completion for islofs and islofs-exec.

# Offers the lines of stdin that begin with the current word. compgen would expand them.
_islofs_offer() {
    local line
    while IFS= read -r line; do
        [[ $line != "$cur"* ]] || COMPREPLY+=("$line")
    done
}

_islofs_mounts() {
    compopt -o filenames 2>/dev/null
    _islofs_offer < <(findmnt -lnt fuse.islofs -o TARGET)
    ((${#COMPREPLY[@]})) || _filedir -d
}

_islofs_options() {
    local option
    _islofs_offer < <(
        for option in cli= carrier= via= ttl= timeout= cache_size= attr_cache_size= sync create \
            inline nohelper unsafe_links nonempty offline watch= linger= uid= gid= debug ro \
            allow_other; do
            printf '%s\n' "${cur%"${cur##*,}"}$option"
        done
    )
    # Bash replaces only what follows the last equals sign.
    [[ $cur != *=* ]] || COMPREPLY=("${COMPREPLY[@]#"${cur%=*}="}")
    compopt -o nospace 2>/dev/null
}

_islofs() {
    local cur prev words cword i wanted=sandbox
    _init_completion -n := || return
    for ((i = 1; i < cword; i++)); do
        case ${words[i]} in
        -o | --options) ((i++)) ;;
        --salvage) ((i++)) && wanted=mount ;;
        --sync | --unmount | -u | --status | --offline | --online) wanted=mount ;;
        --) _command_offset $((i + 1)) && return ;;
        --fetch) wanted='file' && break ;;
        -*) ;;
        *) wanted=directory ;;
        esac
    done
    case $prev/$wanted/$cur in
    -o/* | --options/*) _islofs_options ;;
    --salvage/*) _filedir -d ;;
    */"$wanted"/-*)
        _islofs_offer < <(printf '%s\n' -f -o -u \
            --{foreground,options,sync,unmount,status,json,salvage,fetch,check,help,version} \
            --{run,remote-shell,offline,online,all,list})
        ;;
    */file/"$cur") _filedir ;;
    */mount/"$cur") _islofs_mounts ;;
    */sandbox/"$cur") _islofs_offer < <('@helpers@/sandbox-names') ;;
    *) _filedir -d ;;
    esac
}

_islofs_exec() {
    local cur prev words cword i
    _init_completion || return
    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        -[mCetc]) ((i++)) ;;
        =) ((i++)) ;;
        -*) ;;
        *) _filedir; return ;;
        esac
    done
    case $prev/$cur in
    -m/*) _islofs_mounts ;;
    -C/*) _filedir -d ;;
    -e/*) _islofs_offer < <(compgen -e) ;;
    -[tc]/*) ;;
    "$prev"/-*) _islofs_offer < <(printf '%s\n' -m -C -e -t -n -T -c --no-sync --help --version) ;;
    *) _islofs_offer < <(compgen -c -- "$cur") ;;
    esac
}

complete -F _islofs islofs
complete -F _islofs_exec islofs-exec
