/* Keeps output that is redirected into the mount out of it until the command has ended. Otherwise
 * `tar c . > x.tar` would archive its own output. */
#pragma once

#include "fs/control/mounts.h"

#include <stdbool.h>

typedef struct {
    int files[3];   /* what stdout and stderr were, or 0 for one that is left alone */
    char *paths[3]; /* of the temporary files */
} DeferredOutput;

/* Puts a temporary file in the place of stdout and of stderr, if they are files in `mount`. */
bool deferred_output_begin(DeferredOutput *deferred, const MountInfo *mount, GError **error);

/* Puts them back, and writes to them what has gathered. */
bool deferred_output_release(DeferredOutput *deferred, GError **error);
