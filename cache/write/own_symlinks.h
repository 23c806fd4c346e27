/* Remembers, across mounts, the symlinks that were made through the mount: each by its path. */
#pragma once

#include "cache/cache.h"

/* `target` is as the user gave it, or NULL to forget the symlink. */
void own_symlinks_set(Cache *cache, const Entry *entry, const char *target);
char *own_symlinks_get(Cache *cache, const Entry *entry);

/* Call when the symlink or directory under `from` moves to `to`. */
void own_symlinks_move(Cache *cache, const Entry *from, const Entry *to);

/* False only if no such symlink, in any folder, is called `name`. */
bool own_symlinks_has_name(Cache *cache, const char *name);
