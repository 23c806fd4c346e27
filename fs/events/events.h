/* Turns changes in the sandbox into inotify events, for as long as a program watches the mount. */
#pragma once

#include "fs/mount/mount.h"

typedef struct Events Events;

/* The filesystem is mounted. Free it before it is unmounted. */
Events *events_new(Mount *mount);
void events_free(Events *events);
