/* Moves changes that cannot be sent out of the journal, into a local folder. */
#pragma once

#include "cache/cache.h"

/* Writes the bytes of `changes` under `folder`, with a list of them all, and then discards them.
 * Overwrites nothing. Returns the paths written. */
GPtrArray *salvage_changes(Cache *cache, GPtrArray *changes, const char *folder, GError **error);
