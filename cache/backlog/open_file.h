/* The files that are open, and when their drafts leave. Functions return a negative errno. */
#pragma once

#include "cache/cache.h"

struct OpenFile {
    Node *node;
    guint handles, writers;
    pid_t writer; /* the last to open it for writing */
    bool is_read; /* by any of the handles that it has had */
    GList queued;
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
};

void open_file_acquire(Cache *cache, Node *node, bool writes);

/* Closing the last writer finishes the draft. */
void open_file_release(Cache *cache, Node *node, bool writes);

/* For a mount that has ended under its writers. A save that is under way will never be whole. */
void open_file_close_all(Cache *cache);

void open_file_free(Cache *cache, OpenFile *file);

int open_file_finish_all(Cache *cache);

/* Ends a piece of every draft, for when together they hold too much. */
void open_file_end_pieces(Cache *cache);

/* The mount is keeping `process` waiting, so its drafts are not overdue for that time. */
void open_file_excuse(Cache *cache, pid_t process);

/* Finishes drafts that have waited long enough. Returns whether any is left. */
bool open_file_finish_overdue(Cache *cache);
