/* `islofs --run`: finds or makes a mount, runs a local command in a view of it, and lets it go.
 *
 * The run keeps a connection to the mount's daemon, which counts its users and ends a mount that
 * was made for runs. So a run that is killed leaves nothing behind. Mounting happens out here,
 * since fusermount3 does not work inside the view's user namespace. */
#pragma once

#include "fs/mount/settings.h"

/* Returns the exit status. If a signal has ended the command, it ends this process too. */
int run_in_view(const Options *options, GError **error);
