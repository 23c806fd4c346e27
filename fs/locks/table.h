/* The locks of one kind that local processes hold on one file.
 *
 * Once a filesystem answers lock requests, the kernel no longer keeps these. The rules are its own:
 * an owner's new lock replaces its older ones where they overlap, and joins those that it touches.
 * A flock is a lock on the whole file, whose owner is the open file description. */
#pragma once

#include "cache/backlog/lock.h"

#include <sys/types.h>

typedef struct {
    guint64 owner;
    Range range; /* it ends at G_MAXUINT64 if it reaches to the end of the file */
    LockMode mode;
    const void *handle; /* through which it was taken */
    pid_t process, opener, sid;
} LocalLock;

GArray *table_new(void);
/* Another owner's lock that is in the way of `wanted`, or NULL. */
const LocalLock *table_find_conflict(const GArray *table, const LocalLock *wanted);
/* With LOCK_MODE_NONE this unlocks the range. */
void table_set(GArray *table, const LocalLock *lock);
/* Removes the locks that were taken through `handle`. */
void table_close(GArray *table, const void *handle);
/* The strongest mode that anyone holds, or that `*owner` does if that is not NULL. */
LockMode table_mode(const GArray *table, const guint64 *owner);
