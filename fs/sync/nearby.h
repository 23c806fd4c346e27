/* Walks the cached tree outward from one place, in the order in which programs tend to read. */
#pragma once

#include "cache/tree.h"

typedef enum {
    NEARBY_GO_ON,
    NEARBY_SKIP, /* not into this directory */
    NEARBY_STOP,
} NearbyStep;

typedef NearbyStep (*NearbyVisit)(Entry *entry, gpointer data);

/* Visits what is in `directory`, from `name` on and then the rest, files before directories; then
 * likewise in its parent, and so on up. `visit` must leave the tree as it is. */
void nearby_walk(Node *directory, const char *name, NearbyVisit visit, gpointer data);
