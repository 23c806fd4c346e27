/* Keeps the listings of watched directories up to date, with nobody asking for them.
 *
 * The lease does most of that: see lease.h. For the directories that its watcher cannot take, one
 * call polls in the sandbox and names those that have changed. A scan of those finds the
 * differences, and the next wait goes on from where the last one looked. */
#pragma once

#include "fs/pull/session.h"

typedef struct Follower Follower;

/* It rests once `patience` has passed with no use of the mount and no difference. */
Follower *follower_new(Session *session, gint64 patience);
/* Makes no more calls. Free it after closing the carrier. */
void follower_stop(Follower *follower);
void follower_free(Follower *follower);

/* `ids` is the set of nodes that programs watch. Call it every few seconds. */
void follower_set_watched(Follower *follower, GHashTable *ids);
bool follower_has(const Follower *follower, guint64 directory);
guint follower_count(const Follower *follower);
bool follower_is_awake(const Follower *follower);

/* The mount was used, or the sandbox has changed. */
void follower_note_activity(Follower *follower);
gint64 follower_idle_time(const Follower *follower);
/* Call when any call has ended. */
void follower_advance(Follower *follower);

/* Looks at each directory that has not been seen since the cache was invalidated. */
void follower_catch_up(Follower *follower);
/* The same for each directory, after a rest. */
void follower_wake(Follower *follower);
bool follower_is_catching_up(const Follower *follower);
