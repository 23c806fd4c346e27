/* One step of a batch: a system call's worth of work, and the guards under which it may run.
 * docs/internals/protocol.md describes the operations, and fs/helper/format.h the flags. */
#pragma once

#include "cache/backlog/change.h"
#include "fs/helper/format.h"

#define STEP_MOST_FLAGS 16

typedef struct {
    const Change *change;
    const char *operation;
    bool is_preparation; /* it comes before the step that carries out its change */
    char flags[STEP_MOST_FLAGS];
    guint32 mode;
    struct timespec mtime;
    guint64 size, keep, digest_limit; /* for a lock, the first two are its token and its seconds */
    /* The strings belong to the list, and NULL stands for an empty one. */
    const char *path, *guard, *source, *source_guard, *copy, *ranges;
    /* Its member in the payload has `length` bytes: those of the change's layer after the first
     * `skip`. Unless it `fills_holes`, they are only the written ranges, one after another. */
    bool has_member, fills_holes;
    guint64 skip, length;
} Step;

typedef struct {
    GArray *steps;
    GStringChunk *strings;
} StepList;

static inline void step_list_clear(StepList *list)
{
    g_clear_pointer(&list->steps, g_array_unref);
    g_clear_pointer(&list->strings, g_string_chunk_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StepList, step_list_clear)
