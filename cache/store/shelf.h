/* The bytes that earlier mounts have left: one file for each, named for the sandbox's file, its
 * version, and a checksum. Nothing else describes them, so nothing can fall out of step. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Shelf Shelf;

/* Hashes of which file it is, in which sandbox, and of all that tells its versions apart. */
typedef struct {
    guint64 file, version;
} ShelfLabel;

Shelf *shelf_open(const char *directory);
void shelf_close(Shelf *shelf);

/* What it takes of the disk. */
guint64 shelf_cost(const Shelf *shelf);
/* Removes the bytes that were put there first. Returns false if there are none. */
bool shelf_evict(Shelf *shelf);

bool shelf_has(const Shelf *shelf, ShelfLabel label);
/* Moves the first `size` bytes of the file at `path` there, for a later mount. */
void shelf_put(Shelf *shelf, ShelfLabel label, const char *path, guint64 size);
/* Moves the bytes of any version of the file to `path`, and sets the label to that version. Returns
 * how many there are: zero if they are missing or damaged. */
guint64 shelf_take(Shelf *shelf, ShelfLabel *label, const char *path);

/* Removes the shelves in `parent` that no mount has opened for a month. */
void shelf_remove_forgotten(const char *parent);
