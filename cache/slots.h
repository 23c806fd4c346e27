/* Chooses among the user's journals. Each mount has one to itself, and takes over an abandoned one
 * only if that was written for the same directory of the same sandbox. */
#pragma once

#include "cache/journal.h"

typedef struct {
    const char *sandbox, *directory, *mountpoint;
    const char *id; /* may be NULL */
    const char *fingerprint;
} SlotOwner;

/* A journal that no mount is using, and that holds changes or cannot be read. */
typedef struct {
    char *path;
    char *sandbox, *directory, *mountpoint; /* NULL if it cannot be read */
    char *problem;                          /* why not */
    guint64 changes;
    GStrv paths; /* the first few */
} Leftover;

/* Fails if a journal for this name and directory has a newer format, or cannot be opened. */
bool slots_check(const char *sandbox, const char *directory, GError **error);

Journal *slots_claim(const SlotOwner *owner, GError **error);

/* The items are Leftovers. */
GPtrArray *slots_list_leftovers(void);

/* Where the mount that uses `journal` keeps cached bytes. */
char *slots_cache_directory(const Journal *journal);
