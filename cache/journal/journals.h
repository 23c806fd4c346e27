/* Chooses among the user's journals. Each mount has one to itself, and takes over an abandoned one
 * only if that was written for the same directory of the same sandbox. */
#pragma once

#include "cache/journal/journal.h"

typedef struct {
    const char *sandbox, *directory, *mountpoint;
    const char *id; /* may be NULL */
    const char *fingerprint;
    const char *former_fingerprint; /* as 0.2.1 took it, which differs on overlayfs */
} JournalOwner;

/* A journal that has orphans; or one that no mount is using, and that holds changes or cannot be
 * read. */
typedef struct {
    char *path;
    char *sandbox, *directory, *mountpoint; /* NULL if that is not known */
    char *problem;                          /* why it cannot be read */
    bool is_damaged;
    GPtrArray *orphans;
    guint64 changes;
    GStrv paths; /* the first few */
} Leftover;

/* One whose mount point is not known counts as being at any. */
static inline bool leftover_is_at(const Leftover *leftover, const char *mountpoint)
{
    return leftover->mountpoint ? g_str_equal(leftover->mountpoint, mountpoint)
                                : leftover->is_damaged || leftover->orphans->len;
}

/* Whoever opens a journal only to look at it holds this meanwhile, or a new mount would take the
 * journal for another mount's, and pass it over. The functions below take it themselves. */
typedef int JournalsLock;
JournalsLock journals_lock(void);
void journals_unlock(JournalsLock lock);
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(JournalsLock, journals_unlock, -1)

/* Fails if a journal for this name and directory has a newer format, or cannot be opened. */
bool journals_check(const char *sandbox, const char *directory, GError **error);

Journal *journals_claim(const JournalOwner *owner, GError **error);

/* The items are Leftovers. */
GPtrArray *journals_list_leftovers(void);

/* Where the mount that uses `journal` keeps cached bytes. */
char *journals_cache_directory(const Journal *journal);
