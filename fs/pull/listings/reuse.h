/* Notices that an open file was removed and made again under the same inode number, which a listing
 * would show as a rewrite in place. */
#pragma once

#include "cache/cache.h"

/* The paths of the open files to ask about. The caller frees the strings. */
GPtrArray *reuse_list_paths(const Cache *cache);

/* Takes the C records of a reply. Call it before merging the rest. */
void reuse_take(Cache *cache, GBytes *reply);
