/* What a merge found to have changed in the sandbox, in directories that were listed before. */
#pragma once

#include "cache/tree/tree.h"

typedef enum {
    DIFFERENCE_MADE,
    DIFFERENCE_REMOVED, /* of a directory: with all that was in it */
    DIFFERENCE_CHANGED, /* the same file, with other bytes or attributes */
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
} Difference;

/* An array of Differences, in the order in which they were found. */
GArray *differences_new(void);
/* Describes `entry` as it stands. `differences` may be NULL. */
void differences_add(GArray *differences, DifferenceKind kind, const Entry *entry);

/* Makes one move of each removal and making of the same file. Call it after the last merge of a
 * reply, since the two names may be in different directories. */
void differences_find_moves(GArray *differences);
