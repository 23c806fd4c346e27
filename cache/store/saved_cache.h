/* The bytes that earlier mounts have left: one file for each, named for the sandbox's file, its
 * version, and a checksum. Nothing else describes them, so nothing can fall out of step. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct SavedCache SavedCache;

/* Hashes of which file it is, in which sandbox, and of all that tells its versions apart. */
typedef struct {
    guint64 file, version;
} SavedLabel;

SavedCache *saved_cache_open(const char *directory);
void saved_cache_close(SavedCache *saved_cache);

/* What it takes of the disk. */
guint64 saved_cache_cost(const SavedCache *saved_cache);
/* Removes the bytes that were put there first. Returns false if there are none. */
bool saved_cache_evict(SavedCache *saved_cache);

bool saved_cache_has(const SavedCache *saved_cache, SavedLabel label);
/* Moves the first `size` bytes of the file at `path` there, for a later mount. */
void saved_cache_put(SavedCache *saved_cache, SavedLabel label, const char *path, guint64 size);
/* Moves the bytes of any version of the file to `path`, and sets the label to that version. Returns
 * how many there are: zero if they are missing or damaged. */
guint64 saved_cache_take(SavedCache *saved_cache, SavedLabel *label, const char *path);

/* Removes the shelves in `parent` that no mount has opened for a month. */
void saved_cache_remove_forgotten(const char *parent);
