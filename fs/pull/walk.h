/* Walks the cached tree outward from one place, in the order in which programs tend to read. */
#pragma once

#include "cache/tree/tree.h"

typedef enum {
    WALK_GO_ON,
    WALK_SKIP, /* not into this directory */
    WALK_STOP,
} WalkStep;

/* Through the sorted names. */
typedef enum {
    WALK_FORWARD,
    WALK_BACKWARD,
} WalkDirection;

typedef WalkStep (*WalkVisit)(Entry *entry, gpointer data);

/* Visits what is in `directory`, from `name` on and then the rest, files before directories; then
 * likewise in its parent, and so on up. `visit` must leave the tree as it is. */
void walk_outward(Node *directory, const char *name, WalkDirection direction, WalkVisit visit,
                  gpointer data);
/* The same, but only what is below `directory`. */
void walk_below(Node *directory, WalkVisit visit, gpointer data);
