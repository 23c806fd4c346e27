# shellcheck shell=sh
# Starts the first call, in an image that may have no bash. $0 is the call's nonce, and $1 its text.
command -v bash >/dev/null && exec bash -c "$1"
cause='the sandbox lacks bash; install bash, coreutils, findutils, gzip, tar and util-linux there'
printf '\n<<%s %s %d refused %s>>\n' "$0" "$cause" "${#cause}" "$0"
