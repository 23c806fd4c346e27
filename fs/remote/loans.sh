# shellcheck shell=bash disable=SC2154,SC2034 # Fields and maps are those of apply.sh.
# Lets a change pass the modes of this user's own folders where override.sh cannot. A folder is lent
# what it lacks for the length of one step. It gets the sticky bit too, which tells afterwards that no
# chmod of the sandbox's has come between.
#
# Each of $loans is "BITS PATH", and the ledger has them too. With a > before it, it is the place to
# which the folder of the previous loan is being moved.

# lend FOLDER w|x|wx
lend() {
    local lacking=''
    [[ $2 != *w* || -w $1 ]] || lacking=w
    [[ $2 != *x* || -x $1 ]] || lacking+=x
    [[ $lacking && -d $1 && -O $1 && ! -L $1 ]] || return 0
    [[ -k $1 ]] || lacking+=,o+t
    note_loan "$lacking $1"
    [[ $kind == rename && $1 == "$source" ]] && note_loan ">$lacking $path"
    chmod "u+$lacking" -- "$1" 2>/dev/null
}

note_loan() {
    loans+=("$1")
    note "L $1"
}

lend_way() {
    local folder=. rest=${1%/"$nest_inside"/*} rights=wx
    for ((;;)); do
        rest=${rest#*/}
        [[ $rest == */* ]] || break
        lend "$folder" x
        folder+=/${rest%%/*}
    done
    [[ $kind == attr ]] && rights=x
    lend "$folder" "$rights"
}

# The lock keeps another batch from counting on a loan that is about to end.
lend_for_change() {
    [[ $has_loan_lock ]] || { exec 6<"$work" && flock -w "$lock_seconds" 6; } || exit "$broken"
    has_loan_lock=1
    lend_way "$path"
    [[ -z $source ]] || lend_way "$source"
    [[ $kind != rename ]] || lend "$source" w
}

# Fails if there were none.
end_loans() {
    local i=${#loans[@]} folder rights
    while ((i--)); do
        rights=${loans[i]%% *} folder=${loans[i]#* }
        [[ $rights == '>'* && -d ${loans[i - 1]#* } ]] && continue
        rights=u+${rights#>}
        [[ -d $folder && -k $folder && ! -L $folder ]] && chmod "${rights//+/-}" -- "$folder" 2>/dev/null
    done
    exec 6<&-
    i=${#loans[@]} loans=()
    ((i))
}
