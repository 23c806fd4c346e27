/* Remembers, across mounts, the symlinks that were made through the mount: each by its path. */
#pragma once

#include "cache/cache.h"

/* `target` is as the user gave it, or NULL to forget the link. */
void own_links_set(Cache *cache, const Entry *entry, const char *target);
char *own_links_get(Cache *cache, const Entry *entry);

/* Call when the link or directory under `from` moves to `to`. */
void own_links_move(Cache *cache, const Entry *from, const Entry *to);

/* False only if no such link, in any folder, is called `name`. */
bool own_links_has_name(Cache *cache, const char *name);
