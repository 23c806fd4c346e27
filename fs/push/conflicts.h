/* Remembers the conflict copies that mounts have made, for as long as they exist. */
#pragma once

#include "fs/pull/listings/scanner.h"

typedef struct {
    char *path, *copy;
    guint64 tick;
    bool is_told;
} Conflict;

typedef struct Conflicts Conflicts;

/* Takes up those of earlier mounts. */
Conflicts *conflicts_new(Cache *cache);
void conflicts_free(Conflicts *conflicts);

/* Also logs it. */
void conflicts_add(Conflicts *conflicts, const char *path, const char *copy);

/* The sandbox has moved a folder, of its own accord or for us. */
void conflicts_follow(Conflicts *conflicts, const char *from, const char *to);

/* MUST_WAIT until the listings that show the copies are fresh, or newer than `tick`. */
int conflicts_need_listings(Conflicts *conflicts, Scanner *scanner, guint64 tick);

/* The Conflicts whose copies are not known to be gone. */
const GPtrArray *conflicts_list(Conflicts *conflicts);

/* One line about those that nobody has been told of, which then count as told. NULL for none. */
char *conflicts_tell(Conflicts *conflicts, const char *mountpoint);
