/* Turns changes in the sandbox into inotify events, for as long as a program watches the mount.
 *
 * The kernel does not tell a FUSE filesystem of watches, so a thread looks for them in /proc, most
 * often just after a use of the mount. Watched folders are kept up to date by the follower. Each
 * difference that a merge then finds in them is queued in replay.h, where a second process raises
 * its event. */
#pragma once

#include "fs/mount/mount.h"

typedef struct Events Events;

/* The filesystem is mounted. Free it before it is unmounted. */
Events *events_new(Mount *mount);
void events_free(Events *events);
