/* Chooses among the user's journals. Each mount has one to itself, and takes over an abandoned one
 * only if that was written for the same directory of the same sandbox. */
#pragma once

#include "cache/journal.h"

typedef struct {
    const char *sandbox, *directory, *mountpoint;
    const char *id; /* may be NULL */
    const char *fingerprint;
} SlotOwner;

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
typedef int SlotsLock;
SlotsLock slots_lock(void);
void slots_unlock(SlotsLock lock);
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(SlotsLock, slots_unlock, -1)

/* Fails if a journal for this name and directory has a newer format, or cannot be opened. */
bool slots_check(const char *sandbox, const char *directory, GError **error);

Journal *slots_claim(const SlotOwner *owner, GError **error);

/* The items are Leftovers. */
GPtrArray *slots_list_leftovers(void);

/* Where the mount that uses `journal` keeps cached bytes. */
char *slots_cache_directory(const Journal *journal);
