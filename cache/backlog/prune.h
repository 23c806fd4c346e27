/* Clears the backlog of changes that nobody wants any more, and that were too far along to fold. */
#pragma once

#include "cache/cache.h"

/* For a journal just opened. The callers of its exclusive creates never got their locks, and will
 * not remove them, so that is added. */
void prune_stale_locks(Cache *cache);

/* Drops the held changes of files that have since been removed or replaced. */
void prune_held(Cache *cache);
