/* Waits until changes made so far are in the sandbox, as fsync and --sync must.
 *
 * A barrier journals the drafts that it concerns, notes the number of the latest change, and marks
 * those changes urgent. It is passed when none of them is left. A held change fails it only after a
 * try that began since, because the user may just have cured the cause. */
#pragma once

#include "fs/push/push.h"

typedef struct {
    bool general;  /* for every change */
    guint64 file;  /* or for this node and the names that lead to it */
    guint64 after; /* and for the changes numbered above this, if it is set */
    bool durable;  /* the sandbox flushes the file to its disk too */
    pid_t sid;     /* of the caller of an fsync, which may pass the changes of other sessions */

    guint64 asked_at, upto; /* numbers of changes; the second is zero until it has begun */
    guint64 tried_at;       /* the last settling of a batch, as of its last try to begin */
} Barrier;

/* Finishes the drafts concerned, and gives held changes another try. Returns a negative errno.
 * While the journal lacks room for those drafts, it leaves that to barrier_check. */
int barrier_begin(Pusher *pusher, Barrier *barrier);

/* Begins it if need be. Returns zero, MUST_WAIT or a negative errno. `refused`, if set, gets the
 * held change that fails it. */
int barrier_check(Pusher *pusher, Barrier *barrier, const Change **refused);

/* Gives up the changes numbered above `after` that have failed, as if they had never been made. */
void barrier_take_back(Pusher *pusher, const Barrier *barrier);

/* Stands in for a barrier while the mount is offline: its changes are journalled, and if it is
 * durable, the local disk has them. Returns zero or a negative errno. */
int barrier_keep_locally(Pusher *pusher, const Barrier *barrier);
