/* Describes a small tree in one line, the same way for a local folder and for the simulated mount.
 *
 * The line has a word for each file, symlink and empty folder, in sorted order: `d/f=text\n`,
 * `link->target`, `empty/`. The dates are taken out of the names of conflict copies. */
#pragma once

#include "tests/sim/kernel.h"

/* Each level includes the one before. */
typedef enum {
    LISTING_BYTES,
    LISTING_MODES, /* and the link counts of files. Folders that are not empty get a word too */
    LISTING_TIMES, /* the mtimes of regular files */
} ListingDetail;

char *listing_of_folder(const char *folder, ListingDetail detail);
char *listing_of_mount(World *world, ListingDetail detail);

/* Sorts the words, and puts them in one line. */
char *listing_join(GPtrArray *words);
