/* The folders that the watcher looks after, and the log of those that have changed.
 *
 * A folder is reported once, and is then left alone until the mount adds it again. So a busy folder
 * costs nothing between two looks of the mount's. inotify misses writes through a mapping or
 * another hard link, so a sweep also compares each folder with a digest of its entries' attributes.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Forgets everything, and takes a new epoch. */
void watches_reset(void);
/* Has an event when a folder may have changed. */
int watches_descriptor(void);
unsigned long long watches_epoch(void);

/* Returns whether changes in the folder will be reported at once. */
bool watches_add(unsigned long long id, const char *path);
/* Logs the folders that inotify has named so far. */
void watches_drain(void);
void watches_sweep(void);

/* Drops the log before `cursor`, which counts reports. Returns whether any is left. */
bool watches_acknowledge(unsigned long long cursor);
/* Prints the epoch, the number of the first report in the log, and the ids. */
void watches_print(FILE *out);
