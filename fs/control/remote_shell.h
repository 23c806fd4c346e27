/* The shell of `islofs --run --remote-shell`: a symlink named bash that leads to islofs-exec.
 *
 * It is $SHELL, and it is first on PATH for agents that call `bash -c` by name, such as Qwen Code.
 * What must stay on this machine is handed back to the real shell. */
#pragma once

#include <stdbool.h>

/* The name of a view's private folder. The symlink is bin/bash in it. */
#define REMOTE_SHELL_SCRATCH ".islofs-view"

/* Sets the environment so that the symlink at `path` is the shell. */
void remote_shell_announce(const char *path);
/* Undoes that, for the sake of the programs that islofs starts. If this process was started as that
 * shell for something that must run here, it becomes a local shell. */
void remote_shell_withdraw(char **argv);
/* The user's real shell, once the remote one is withdrawn. */
const char *remote_shell_local(void);
