/* What a merge found to have changed in the sandbox, in directories that were listed before. */
#pragma once

#include "cache/tree/tree.h"

typedef enum {
    DIFFERENCE_MADE,
    DIFFERENCE_REMOVED,
    DIFFERENCE_CHANGED, /* the same file, perhaps with other bytes */
    DIFFERENCE_TOUCHED, /* with another mode, or number of names */
    DIFFERENCE_MOVED,
} DifferenceKind;

/* Nodes go by id, since they may be gone by the time that this is read. */
typedef struct {
    DifferenceKind kind;
    guint64 node, parent;
    char *name;
    guint64 former_parent; /* of a move */
    char *former_name;
    Attr attr;
    guint64 victim; /* the file that had the name, or zero */
    guint32 victim_mode;
    bool is_written;   /* besides being made or moved */
    bool is_touched;   /* a change kept the size, so it may have been to the times alone */
    guint64 merged_at; /* a tick, set by whoever queues it */
} Difference;

/* An array of Differences, in the order in which they were found. */
GArray *differences_new(void);
void difference_clear(Difference *difference);

/* Describes `entry` as it stands. `differences` may be NULL. Returns the new item, if any. */
Difference *differences_add(GArray *differences, DifferenceKind kind, const Entry *entry);
/* The removal of `entry`, after that of all below it. */
void differences_add_removal(GArray *differences, const Entry *entry);
/* The file has had `before` until now. Adds a change for each of its names. */
void differences_add_change(GArray *differences, const Node *node, const Attr *before);

/* Makes one move of each removal and making of the same file, and one replacement of those of the
 * same name. Call it after the last merge of a reply, since the two names may be in different
 * directories. */
void differences_find_moves(GArray *differences);
