/* The environment of the local programs that islofs starts. They must look for nothing in the mount
 * that they serve, and run nothing through the remote shell of `islofs --run`. */
#pragma once

/* Takes out of every variable, such as PATH, the entries that lead into `mountpoint`. It does not
 * touch the mount. Call it before there are threads. */
void environment_avoid(const char *mountpoint);

/* Holds the user's real shell while $SHELL is the remote one. */
#define ENVIRONMENT_LOCAL_SHELL "ISLOFS_LOCAL_SHELL"

char *environment_local_shell(void);
/* Gives $SHELL back its real value. If this process is the remote shell of a program that needs a
 * local one, it becomes that. */
void environment_leave_remote_shell(char **argv);
