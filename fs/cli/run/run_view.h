/* The view of `islofs --run`: a mount namespace in which the mount is at the sandbox's own path.
 *
 * Everything else stays as it is, so this is no jail. An ordinary user needs a user namespace for
 * it, in which other users' files show as nobody's, and setuid programs gain nothing. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *mountpoint;
    const char *directory, *root; /* in the sandbox: as mounted, and with symlinks resolved */
    const char *working_directory;
    bool has_remote_shell;
} RunView;

/* Moves this process into a new view, and sets its directory and environment. It must have no
 * threads. */
bool run_view_enter(const RunView *view, GError **error);
/* Once it is inside: the MAJOR:MINOR of a filesystem that only this view has. */
char *run_view_device(void);
