# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # Fields and maps are those of apply.sh.
# Puts files in place and takes them away. What that displaces is kept until it has been looked at
# again, since the sandbox may have written it after its version was checked.
#
# A move starts with four words: add, replace, swap or remove; FROM; TO; and KEEP, where the
# displaced file goes. A swap misses nothing, but a watcher takes it for a removal. So it is for
# files that the sandbox is known to be writing, and others get a second name just before they are
# replaced.
#
# KEEP is in a folder of ours, which can vanish. So three more words follow: how TO's
# "INODE SIZE SECONDS " should begin, just before and after; the conflict copy that TO becomes
# otherwise; and the number of the change.
move_words=7

# coreutils cannot swap two names before 9.5, nor say of each name what became of it. Prints an empty
# record for each move that it made, "kept" if that made the copy, and else the cause. Writeback
# starts as it does for a rename over a file, or a crash of the sandbox could leave an empty one.
# shellcheck disable=SC2016 # This is perl.
mover='$/ = $\ = "\0"; $| = 1; ($rename, $write) = map { 0 + $_ } @ARGV; chomp(@words = <STDIN>);
sub move { my ($from, $to, $flags) = @_; !syscall($rename, -100, $from, -100, $to, $flags) }
sub differs { $expected && (@found = lstat $_[0]) && index("@found[1, 7, 9] ", $expected) }
while (($how, $from, $to, $keep, $expected, $copy) = splice @words, 0, 7) {
    $changed = differs($to);
    if ($changed) { $keep = $copy; $how = "swap" if $from }
    if ($how eq "add") { $done = move($from, $to, 1) }
    elsif ($how eq "remove" && $changed) { $done = move($to, $keep, 1) }
    elsif ($how eq "remove") { $done = $keep && rename($to, $keep) || (!$keep || $! == 28) && unlink $to }
    elsif (!lstat $from) { $done = 0 }
    elsif (!$keep) { $done = rename $from, $to }
    elsif ($how eq "replace" && link $to, $keep) { $done = rename $from, $to; local $!; $done or unlink $keep }
    else {
        $keep = $from if $keep =~ /\.staged$/;
        lstat $from and -f _ and sysopen(F, $from, 2048) and syscall($write, fileno F, 0, 0, 2);
        $done = move($to, $from, 2);
        if ($done && $keep ne $from && !move($from, $keep, $changed ? 1 : 0)) { local $!; $done = !move($to, $from, 2) }
    }
    $changed ||= $done && $keep && differs($keep) && move($keep, $copy, 1);
    print !$done ? "$!" : $changed ? "kept" : "";
}'

# Without perl, or on a filesystem that cannot swap. mv will not put a symlink in the place of its
# own target, as rename(2) does.
move_with_tools() {
    local found
    if [[ $5 ]] && found=$(stat -c '%i %s %Y ' -- "$3" 2>/dev/null) && [[ $found != "$5"* ]]; then
        { [[ $2 ]] && attempt ln -PT -- "$3" "$6"; } || attempt mv -T -- "$3" "$6" || return
        note "K $7 $6"
        [[ $2 ]] || return 0
        set -- "$1" "$2" "$3" ''
    fi
    if [[ $1 == remove ]]; then
        { [[ $4 ]] && attempt mv -T -- "$3" "$4"; } || attempt rm -f -- "$3"
    elif [[ $1 == add ]]; then
        present "$3" && { fail 'File exists' || return; }
        attempt mv -nvT -- "$2" "$3" && { [[ $said ]] || fail 'File exists'; }
    else
        present "$2" || fail 'No such file or directory' || return
        [[ -z $4 ]] || ln -PfT -- "$3" "$4" 2>/dev/null
        if [[ -L $2 && ! -L $3 && $2 -ef $3 ]]; then
            attempt ln -PfT -- "$2" "$3" && attempt rm -f -- "$2"
        else
            attempt mv -fT -- "$2" "$3"
        fi
    fi
}

# make_moves WORD...: leaves in $causes why each move failed, or nothing.
make_moves() {
    local i calls='' said words=("$@")
    case $HOSTTYPE in
    x86_64) calls='316 277' ;;
    aarch64 | riscv64) calls='276 84' ;;
    esac
    causes=()
    if [[ $calls ]] && hash perl 2>/dev/null; then
        # shellcheck disable=SC2086 # Two numbers.
        mapfile -d '' causes < <(
            unset "${!PERL@}"
            printf '%s\0' "$@" | perl -e "$mover" $calls
        )
        ((${#causes[@]} * move_words == $#)) || exit "$broken"
    fi
    for ((i = 0; i * move_words < $#; i++)); do
        case ${causes[i]-Function not implemented} in
        kept)
            note "K ${words[i * move_words + 6]} ${words[i * move_words + 5]}"
            causes[i]=
            ;;
        'Invalid argument' | 'Invalid cross-device link' | 'Function not implemented' | *' not '[sp]*ed)
            move_with_tools "${words[@]:i*move_words:move_words}" && causes[i]= ||
                causes[i]=${said:-it was not moved}
            ;;
        esac
    done
}

# Notes "INODE TYPE INODE SIZE MTIME|LENGTH|KEEP FROM" first: which file is ours, what it should
# displace, and the two places where that may be found, of which the first has this length.
queue_move() {
    local causes found_inode expected='' copy=''
    if [[ ${seen[$3]} == [!d]* ]]; then
        expected=${seen[$3]#? } expected="${expected%%.*} "
        # What is written to a file that has been kept already is kept too.
        [[ ${kept[$number]} -ef $3 ]] && expected="${expected%% *} "
        name_conflict
    fi
    set -- "$@" "$expected" "$copy" "$number"
    found_inode=0
    [[ -z $2 ]] || examine "$2"
    moving[$number]="$found_inode ${seen[$3]%|*}|${#4}|$4$2"
    note "M $number ${moving[$number]}"
    if [[ -z $alone ]]; then
        deferred=1
        moves+=("$@") move_changes+=("$change") move_results+=("R $number $key $outcome")
        return
    fi
    make_moves "$@"
    [[ ${causes[0]} ]] || return 0
    if [[ ${causes[0]} == *'File exists' || (${causes[0]} == *'No such file or directory' && -d ${3%/*}) ]]; then
        fail_for_now 'the sandbox keeps changing it, or removing the .islofs- folder that it comes from'
    else
        fail "${causes[0]}"
    fi
}

# A move that failed is tried alone, after a new look.
run_moves() {
    local i causes
    ((${#moves[@]})) || return 0
    make_moves "${moves[@]}"
    for i in "${!causes[@]}"; do
        [[ ${causes[i]} ]] && undone+=("${move_changes[i]}") || results+=("${move_results[i]}")
    done
}

# move_in FROM [staged]: gives FROM the name $path. A directory can displace only an empty one.
move_in() {
    local keep='' how=replace
    if [[ -z ${seen[$path]} ]]; then
        queue_move add "$1" "$path" ''
        return
    fi
    [[ ${seen[$path]} != d* ]] && choose_nest && keep=$nest/$number.${2:-displaced}
    [[ ${kept[$number]} || $alone ]] && how=swap
    queue_move "$how" "$1" "$path" "$keep"
}

# A kill can come between the second name and the rename. That name has moved the file's ctime.
undo_half_move() {
    local record=${moving[$number]#*|} keep
    keep=${record#*|} keep=${keep:0:${record%%|*}}
    [[ $keep -ef $path && ! -L $keep && ! -L $path ]] && rm -f -- "$keep" && relinked[number]=1
}

# On a disk too full for a folder of ours, a removal must still work.
move_out() {
    local keep=''
    choose_nest && keep=$nest/$number.displaced
    queue_move remove '' "$path" "$keep"
}

# Whether an earlier try, which was killed, has brought its file to $path.
has_moved_in() {
    examine "$path"
    [[ $resumed && $found_inode && ${moving[$number]} == "$found_inode "* ]]
}

review_displaced() {
    local number path record place copy places=() owners=() spent=() i ours expected
    for number in "${!path_of[@]}"; do
        record=${moving[$number]#*|}
        [[ $record && $record != 0\|* ]] || continue
        i=${record%%|*} record=${record#*|}
        place=${record:0:i}
        # Only a kill leaves it under the old name of a renamed file.
        present "$place" || { [[ $place == *.staged || $resumed ]] && place=${record:i}; }
        present "$place" && places+=("$place") owners+=("$number")
    done
    ((${#places[@]})) || return 0
    look "${places[@]}"
    for i in "${!places[@]}"; do
        place=${places[i]} number=${owners[i]} path=${path_of[number]}
        record=${moving[$number]%%|*}
        ours=${record%% *} expected=${record#* }
        examine "$place"
        if [[ $found_inode == "$ours" ]] || ! present "$place"; then
            continue
        elif [[ ${seen[$place]%|*} == "$expected" || $place -ef $path ||
            $place -ef ${kept[$number]} ]]; then
            spent+=("$place")
        else
            name_conflict
            attempt mv -T -- "$place" "$copy" && note "K $number $copy"
            present "$place" && exit "$broken"
        fi
    done
    # Now, since each counts among the links of a file that has other names.
    ((${#spent[@]} == 0)) || rm -f -- "${spent[@]}"
}
