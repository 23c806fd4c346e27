/* Exclusive creates whose callers were interrupted, or died with the daemon, before the verdict. */
#pragma once

#include "cache/cache.h"

/* For a journal just opened: nobody will remove these locks, so their removal is added. */
void locks_release_unclaimed(Cache *cache);

/* Drops each refused lock that is followed by its removal, since nobody waits to hear of it. */
void locks_drop_refused(Cache *cache);
