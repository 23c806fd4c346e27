# shellcheck shell=bash disable=SC2154,SC2034 # Other scripts set the context; arrays go by name.
# Polls until something changes in a list of directories that the helper's watcher cannot take.

# find gets this part of the time.
polling_share=25

# print_changed STAMP END: prints the index of each of $folders that is missing, or has changed since.
# A time after END is from before the clock was set back, and would count again and again.
print_changed() {
    local path i
    for i in "${!folders[@]}"; do
        [[ -d ${folders[i]} && ! -L ${folders[i]} ]] || printf 'M %d\n' "$i"
    done
    while IFS= read -rd '' path; do
        printf 'D %d\n' "${index_of[$path]}"
    done < <(find_each folders -maxdepth 1 -newerct "@$1" ! -newerct "@$2" -printf '%H\0' \
        2>/dev/null | uniq -z)
}

# watch_folders SECONDS STAMP PATH...: ends early if a later wait takes its place.
watch_folders() {
    local end=$((SECONDS + $1)) since=$2 folders=("${@:3}") turn=$work/watch
    local i stamp changed began pause
    local -A index_of=()
    for i in "${!folders[@]}"; do
        index_of[${folders[i]}]=$i
    done
    enter_root
    if needs_override "${folders[@]}"; then
        overriding watch_folders "$@"
        return
    fi
    echo "$nonce" >"$turn"
    while :; do
        # The kernel's own stamp. What changes in its clock tick must count as later.
        : >"$work/clock" && stamp=$(find "$work/clock" -printf %C@) || exit "$broken"
        # find prints ten digits of the fraction.
        stamp=${stamp%?} stamp=$((${stamp/./} - 1)) began=${EPOCHREALTIME:-0}
        changed=$(print_changed "$since" $((${stamp:0:-9} + 2)))
        [[ $changed || $SECONDS -ge $end || $(<"$turn") != "$nonce" ]] && break
        pause=${EPOCHREALTIME:-500000}
        pause=$(((${pause/./} - ${began/./}) * polling_share / 1000))
        pause=$((pause < 200 ? 200 : pause > 4000 ? 4000 : pause))
        sleep "$((pause / 1000)).$((pause / 100 % 10))"
    done 2>/dev/null
    [[ $changed ]] && mapfile -t changed <<<"$changed" && printf '%s\0' "${changed[@]}"
    printf 'A %d\0T %s.%s\0' "${#folders[@]}" "${stamp:0:-9}" "${stamp: -9}"
}
