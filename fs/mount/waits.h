/* Decides how long anything may wait: a request of the kernel's, or a command such as --sync.
 *
 * A wait lasts until the sandbox has made no progress for the whole timeout, so a slow transfer is
 * no failure. It ends sooner when the answer is known already: the mount is offline, the CLI has
 * denied a try, or another wait has just timed out on a silent sandbox (outage.h). */
#pragma once

#include "fs/mount/mount.h"

typedef enum {
    WAIT_FOR_DATA,  /* a listing, or bytes */
    WAIT_FOR_BATCH, /* or for the kernel to drop what it has cached */
    WAIT_FOR_LOCAL_LOCK,
    WAIT_OF_COMMAND, /* for batches, by someone who has asked for just that */
} WaitKind;

/* MUST_WAIT if a wait that began at `began_at` may go on, and otherwise the negative errno that
 * ends it. */
int waits_judge(const Mount *mount, gint64 began_at, WaitKind kind);
