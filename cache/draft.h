/* Turns the writes to an open file into changes.
 *
 * Writes collect in a draft: a change that holds its place in the backlog but does not leave. A
 * close journals it, and the last close finishes it. A whole file too large to keep back is spilled
 * in pieces under a hidden name, and renamed into place at the end.
 *
 * Functions return a negative errno. */
#pragma once

#include "cache/cache.h"

struct OpenFile {
    Node *node;
    guint handles, writers;
    bool is_read; /* by any of the handles that it has had */
    GList link;
    Change *draft;
    bool unflushed;     /* the draft is ahead of its row in the journal */
    bool reopened;      /* the draft had been finished, and holds an earlier save */
    guint64 vacated_by; /* the change that freed the name which the draft creates */
    Attr before;        /* the node's attributes when the draft began */
    gint64 began_at, written_at;
    int failure;    /* why the save was given up; later writes fail with it too */
    Layer *scratch; /* the writes to a file that has no name */
    Entry *hidden;  /* where the sandbox has a spilled file, or one that lost its last name */
    guint64 litter_row;
    Entry *spill_to;
    Base *spill_victim;
    ChangeFlags spill_flags;
    /* Where the file was when it was opened for writing, in case the sandbox replaces it. */
    guint64 home_id;
    char *home_name;
};

void open_file_acquire(Cache *cache, Node *node, bool writes);

/* Closing the last writer finishes the draft. */
void open_file_release(Cache *cache, Node *node, bool writes);

/* For a mount that has ended under its writers. A save that is under way will never be whole. */
void open_file_close_all(Cache *cache);

void open_file_free(Cache *cache, OpenFile *file);

/* Call before an open file loses its last name: keeps its uncached bytes within reach. */
int open_file_shelter(Cache *cache, Node *node);

/* Begins the draft that creates `node`, which is open, under the free name `entry`. */
void draft_create(Cache *cache, Node *node, Entry *entry, ChangeFlags flags);

/* `flags` may hold CHANGE_APPENDS and CHANGE_STALE. */
int draft_write(Cache *cache, Node *node, const void *bytes, gsize size, guint64 offset,
                ChangeFlags flags);
int draft_truncate(Cache *cache, Node *node, guint64 size, ChangeFlags flags);

/* A write has failed with `error`. If that leaves a save incomplete, the old file stays. */
void draft_fail(Cache *cache, Node *node, int error);

/* Puts what was written in the journal. */
int draft_flush(Cache *cache, Node *node);

/* Also lets it leave. */
int draft_finish(Cache *cache, Node *node);
int draft_finish_all(Cache *cache);

/* Lets the bytes of every draft leave, without putting half a save in place where that can be
 * avoided. For when the drafts together hold too much. */
void draft_end_pieces(Cache *cache);

/* Finishes drafts that have waited long enough. Returns whether any is left. */
bool draft_finish_overdue(Cache *cache);
