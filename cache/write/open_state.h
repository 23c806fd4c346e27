/* What the mount keeps of a file while it is open. */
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
    guint64 crash_removal_row;
    Entry *spill_to;
    Base *spill_victim;
    ChangeFlags spill_flags;
    guint32 first_generation; /* of the node */
    pid_t informed;           /* who has last had its attributes, and of which version */
    guint32 informed_edits;
};
