/* Finds islofs mounts in the kernel's table, without touching any of them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    char *point;  /* where it is mounted */
    char *source; /* SANDBOX:DIR */
    char *device; /* MAJOR:MINOR, which names its control socket */
    uid_t owner;
} MountInfo;

/* The folder that holds the mount points of `islofs --run`, resolved if it exists. */
char *mounts_run_folder(void);

/* Every islofs mount, in the order of mounting. */
GPtrArray *mounts_list(void);
GPtrArray *mounts_parse(const char *mountinfo);

/* The innermost mount that holds the resolved `path`, or NULL. */
const MountInfo *mounts_holding(const GPtrArray *mounts, const char *path);

/* The user's mounts of the sandbox `name`, or with NULL all of theirs, with one entry for each. */
GPtrArray *mounts_of_user(const GPtrArray *mounts, const char *name);

/* The mount that a user means by `name`: a path in it, or for a mount of their own SANDBOX or
 * SANDBOX:DIR. With a NULL `name`, their only mount. If several fit, the error lists them. */
const MountInfo *mounts_find(const GPtrArray *mounts, const char *name, GError **error);

/* Whether both are entries for one mount, as a bind mount makes them. Either may be NULL. */
bool mounts_are_same(const MountInfo *one, const MountInfo *other);

/* `path` made absolute and free of symlinks, also where it ends in a dead or stalled mount. */
char *mounts_resolve(const char *path);

/* The rest of `path` below `directory`: empty, or starting with a slash. NULL if it is outside. */
const char *mounts_path_below(const char *path, const char *directory);
