/* Finds the inotify watches that programs have on a mount. Setting one makes no request of it. */
#pragma once

#include <glib.h>
#include <sys/types.h>

typedef struct {
    GHashTable *ids,
        *pids; /* sets of the nodes that are watched, and of the processes that watch */
} Watches;

/* As far as /proc shows them. It may block, so call it in a thread. */
Watches watches_find(dev_t device);
