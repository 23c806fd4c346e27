/* Tells use of the mount from the polling of programs that watch it.
 *
 * A language server watches with inotify, and also repeats the same few stat calls for ever. Those
 * repeats are part of watching, and must not keep the sandbox awake. A program with no watch always
 * counts as a user, however much it repeats itself. */
#pragma once

#include "cache/tree/tree.h"

typedef struct Users Users;

Users *users_new(const Tree *tree);
void users_free(Users *users);

/* `pids` is the set of processes that have a watch in the mount. */
void users_set_watchers(Users *users, GHashTable *pids);
/* Whether the kernel's message is such a repeat. Otherwise its process is noted as a user. */
bool users_is_poll(Users *users, const void *message);

typedef struct {
    pid_t process;
    char name[16];
    gint64 used_at;
} User;

/* The programs that have used the mount last, and after `since`. The latest comes first. */
GArray *users_list(const Users *users, gint64 since);
