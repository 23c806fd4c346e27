/* Keeps the sandbox's locks from lapsing, for as long as the mount is in use.
 *
 * A lock lapses there when it has not been renewed for the mount's timeout, so that a crash, a cut
 * connection or a sleeping laptop frees it. One call renews them all. Those calls keep the sandbox
 * awake, so they end `linger` after the last use of the mount, and begin again with the next. */
#pragma once

#include "fs/push/push.h"

typedef struct Renewal Renewal;

/* `locks` lists the Locks. Those that the sandbox is thought to hold are renewed. */
Renewal *renewal_new(Session *session, const Pusher *pusher, const GQueue *locks, gint64 linger);
/* Makes no more calls. Free it after closing the carrier. */
void renewal_stop(Renewal *renewal);
void renewal_free(Renewal *renewal);

/* Call for each request, and when a lock has been taken. */
void renewal_note_use(Renewal *renewal);
bool renewal_is_active(const Renewal *renewal);
/* Whether the sandbox has confirmed the lock so recently that it cannot have lapsed. */
bool renewal_is_current(const Renewal *renewal, const Lock *lock);
/* The longest time that may pass between two calls. */
gint64 renewal_interval(const Renewal *renewal);
