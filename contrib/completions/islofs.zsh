#compdef islofs islofs-exec

_islofs_sandboxes() {
    local expl
    _wanted sandboxes expl sandbox compadd -- ${(f)"$('@helpers@/sandbox-names')"}
}

_islofs_mounts() {
    local expl
    _wanted mounts expl 'mount point' compadd -- ${(f)"$(findmnt -lnt fuse.islofs -o TARGET)"} ||
        _directories
}

_islofs_options() {
    _values -s , 'mount option' \
        'cli[the CLI to run]:program:_files' \
        'carrier[whether to use SSH]:carrier:(auto cli ssh)' \
        'via[a command that reaches the sandbox]:command' \
        'ttl[how old what the mount shows may be]:seconds' \
        'timeout[longest wait without progress]:seconds' \
        'cache_size[cap on cached file bytes]:size' \
        'attr_cache_size[cap on cached attributes]:size' \
        'sync[every change waits for the sandbox]' \
        'create[let the CLI create a missing sandbox]' \
        'inline[use no islo cp]' \
        'nohelper[apply changes with shell commands]' \
        'unsafe_links[show symlinks that leave the mount]' \
        'offline[show what was last known while the link is down]' \
        'watch[how long a quiet watch keeps the sandbox awake]:seconds' \
        'linger[how long after the last use a lock is kept up]:seconds' \
        'nonempty[mount although the mount point holds files]' \
        'uid[the owner to show]:number' \
        'gid[the group to show]:number' \
        'debug[log each call]' \
        'ro[read only]' \
        'allow_other[let other users in]'
}

if [[ $service == islofs-exec ]]; then
    _arguments -S -A '-*' \
        '-m[the mount to use]:mount point:_islofs_mounts' \
        '-C[the directory to run in]:directory:_directories' \
        '*-e[pass a variable]:variable:_parameters -g "*export*"' \
        '-t[time limit]:seconds' \
        '-n[pass no stdin]' \
        '-T[give the command no terminal]' \
        '--no-sync[run despite unsent or held changes]' \
        '(*)-c[run a shell command]:command' \
        '(- *)--help' '(- *)--version' \
        '*::command:_normal'
    return
fi

local actions='--sync --unmount --status --salvage --fetch --check --run --offline --online --list'
local -a operands=(':sandbox:_islofs_sandboxes' ':mount point:_directories')
(( $words[(I)(--sync|--unmount|-u|--status|--salvage|--offline|--online)] )) &&
    operands=('*:mount point:_islofs_mounts')
(( $words[(I)--check] )) && operands=(':sandbox:_islofs_sandboxes')
(( $words[(I)--run] )) && operands=(':sandbox:_islofs_sandboxes' '*::command:_normal')
(( $words[(I)--fetch] )) && operands=('*:file:_files')
_arguments -S \
    {-f,--foreground}'[stay in the foreground]' \
    '*'{-o,--options}'[mount options]:option:_islofs_options' \
    "($actions)--sync[wait until the sandbox has every change]" \
    "($actions)"{-u,--unmount}'[send every change, then unmount]' \
    "($actions)--status[show mounts and unsent journals]" \
    "($actions)--salvage[move held changes to a local folder]:folder:_directories" \
    "($actions)--fetch[fill the cache with files and folders]" \
    "($actions)--check[test the CLI and the sandbox]" \
    "($actions)--run[run a program with the mount at the sandbox's own path]" \
    "($actions)--offline[work from the cache, with no calls]" \
    "($actions)--online[connect again, and send every change]" \
    "($actions)--list[print one line for each mount]" \
    '--all[act on all your mounts]' \
    '--remote-shell[with --run: shell commands run in the sandbox]' \
    '--json[print the status as JSON]' \
    '(- *)--help' '(- *)--version' \
    $operands
