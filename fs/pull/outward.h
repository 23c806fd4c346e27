/* Walks the cached tree outward from one place, in the order in which programs tend to read. */
#pragma once

#include "cache/tree/tree.h"

typedef enum {
    OUTWARD_GO_ON,
    OUTWARD_SKIP, /* not into this directory */
    OUTWARD_STOP,
} OutwardStep;

typedef OutwardStep (*OutwardVisit)(Entry *entry, gpointer data);

/* Visits what is in `directory`, from `name` on and then the rest, files before directories; then
 * likewise in its parent, and so on up. `visit` must leave the tree as it is. */
void outward_walk(Node *directory, const char *name, OutwardVisit visit, gpointer data);
/* The same, but only what is below `directory`. */
void outward_walk_below(Node *directory, OutwardVisit visit, gpointer data);
