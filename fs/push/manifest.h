/* Lays a batch out for apply.sh: its steps, each change's fields, and its place in the blob.
 * The same changes always give the same layout, which a replay depends on. */
#pragma once

#include "cache/backlog/change.h"
#include "fs/carrier/call.h"

typedef struct {
    Change *change;
    const Change *successor; /* of a backup: the put in this batch that takes the old name */
    guint step;
    guint slot;    /* the staging directory of a file that is put in place, or zero */
    bool sparse;   /* built from its ranges, rather than sent whole */
    bool fleeting; /* in doubt, and a later change in doubt may have taken away what it made */
} Task;

/* The Tasks for `changes`, in the order in which they run. */
GArray *manifest_new(const GPtrArray *changes);

void manifest_add_fields(const GArray *tasks, Call *call);

/* Whether any task has something to unpack, and whether that includes a file's bytes. */
bool manifest_needs_blob(const GArray *tasks);
bool manifest_has_bytes(const GArray *tasks);

/* The length of the task's member in the blob. */
guint64 task_bytes(const Task *task);

/* A time as touch and tar read it. */
char *manifest_format_time(struct timespec time);
