/* Describes a small tree in one line, the same way for a local folder and for the simulated mount.
 *
 * The line has a word for each file, symlink and empty folder, in sorted order: `d/f=text\n`,
 * `link->target`, `empty/`. The dates are taken out of the names of conflict copies. */
#pragma once

#include "tests/sim/kernel.h"

/* With `details`, each word also has the mode and, for a file, the number of links. Folders that
 * are not empty then get a word too. */
char *listing_of_folder(const char *folder, bool details);
char *listing_of_mount(World *world, bool details);

/* Sorts the words, and puts them in one line. */
char *listing_join(GPtrArray *words);
