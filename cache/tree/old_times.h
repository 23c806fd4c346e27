/* The times that were shown for nodes which have left the tree, by eviction or unmounting. */
#pragma once

#include "cache/tree/attr.h"

typedef struct OldTimes OldTimes;

typedef struct {
    guint64 inode, device;
    struct timespec ctime; /* the sandbox's, for which the rest stands */
    struct timespec changed_at, mtime;
    gint64 own_change_until;
} TimesRecord;

OldTimes *old_times_new(void);
void old_times_free(OldTimes *times);

/* Copies a TimesRecord, which need not be aligned. */
void old_times_put(OldTimes *times, const void *bytes);
/* Removes the record with the inode and device of `key`. The caller frees it. */
TimesRecord *old_times_take(OldTimes *times, const TimesRecord *key);

/* A file that is missing or damaged only has those times move once. */
void old_times_load(OldTimes *times, const char *path);
void old_times_save(const OldTimes *times, const char *path);
