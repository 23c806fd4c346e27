# shellcheck shell=bash
# Starts each call by the CLI. The text of a call holds the user's command and the names of folders,
# which `pgrep -f` and `pkill -f` would match. So bash starts again, with that text out of its
# command line.
# shellcheck disable=SC2016 # For that shell.
[[ $islofs_call ]] || islofs_call=$BASH_EXECUTION_STRING exec bash -c 'eval "$islofs_call"'
unset islofs_call
