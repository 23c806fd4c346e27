/* Moves changes that cannot be sent out of the journal, into a local folder. */
#pragma once

#include "cache/cache.h"

/* Writes the bytes of `changes` under `folder`, with a list of them all, and then discards them.
 * Overwrites nothing. Returns the paths written.
 *
 * A large file may be in the sandbox already, and lack only its name. With a `mountpoint`, it gets
 * another name there, which is among the paths. */
GPtrArray *salvage_changes(Cache *cache, GPtrArray *changes, const char *folder,
                           const char *mountpoint, GError **error);
/* The same for the orphans beside the journal in `directory`, which may be in use. */
GPtrArray *salvage_orphans(const char *directory, const char *folder, GError **error);
