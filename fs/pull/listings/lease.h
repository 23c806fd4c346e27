/* Keeps the cached listings fresh without asking, for as long as the mount is in use.
 *
 * The helper's watcher looks after each listed directory, and one call waits for its report. While
 * that call is healthy, every directory that it has not reported is as it was listed. A reported
 * one is scanned again, by a call that first hands it back to the watcher. Until then it has its
 * ttl, like any directory that the watcher cannot take.
 *
 * The lease ends `linger` after the last use of the mount, or later if programs watch folders. */
#pragma once

#include "fs/pull/listings/follower.h"

typedef struct Lease Lease;

Lease *lease_new(Session *session, const Follower *follower, gint64 linger);
/* Makes no more calls. Free it after closing the carrier. */
void lease_stop(Lease *lease);
void lease_free(Lease *lease);

void lease_note_use(Lease *lease);
/* Call when any call has ended. */
void lease_advance(Lease *lease);

/* Whether it is making calls, which keeps the sandbox awake. */
bool lease_is_awake(const Lease *lease);
bool lease_is_scanning(const Lease *lease);
/* Whether the directory is likely to stay fresh: it is leased, or is about to be. */
bool lease_will_cover(const Lease *lease, const Node *directory);
