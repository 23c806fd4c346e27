/* Remembers the conflict copies that this mount has made, for as long as they exist. */
#pragma once

#include "cache/tree/tree.h"

typedef struct {
    char *path, *copy;
    guint64 tick;
} Conflict;

GPtrArray *conflicts_new(void);

/* Also logs it. */
void conflicts_add(GPtrArray *conflicts, Tree *tree, const char *path, const char *copy);

/* Forgets those whose copies the tree knows to be gone. */
void conflicts_prune(GPtrArray *conflicts, const Tree *tree);
