/* Finds the inotify watches that programs have on a mount. Setting one makes no request of it. */
#pragma once

#include <glib.h>
#include <sys/types.h>

/* The set of their node ids, as far as /proc shows them. It may block, so call it in a thread. */
GHashTable *watches_find(dev_t device);
