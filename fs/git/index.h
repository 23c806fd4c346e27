/* Keeps a git index that local git has only refreshed. Its stat data is right only on this side, so
 * it stays here, and is shown for as long as the sandbox's index is the version that it came from.
 */
#pragma once

#include "cache/cache.h"

/* What an entry remembers of its file, in the order in which it is stored. */
typedef struct {
    guint32 ctime[2], mtime[2]; /* seconds and nanoseconds */
    guint32 device, inode, mode, uid, gid, size;
} GitStat;

typedef void (*GitIndexVisit)(const char *path, GitStat *data, gpointer user);

/* A copy of the index with the stat data that `visit` has left in each entry. NULL if the index is
 * damaged, or of an unknown version. */
GBytes *git_index_map(GBytes *index, GitIndexVisit visit, gpointer user);
/* Makes `bytes`, which have its size, the cached bytes of `index`. */
void git_index_cache(Cache *cache, Node *index, const void *bytes);

/* Whether two indexes differ at most in what they remember of each file's stat. */
bool git_index_is_same(GBytes *one, GBytes *other);
/* `index` has no pending changes, and `bytes` have its size. */
void git_index_keep(Cache *cache, Node *index, GBytes *bytes);
/* Makes the bytes that are kept for this version of `index` its cached ones. Returns whether there
 * are any. */
bool git_index_show(Cache *cache, Node *index);
