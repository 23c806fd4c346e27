/* Lends a read-only directory's owner the right to write, for the length of one edit. The sandbox
 * gets a chmod before the edit and one after it, and a run of edits shares the two. */
#pragma once

#include "cache/cache.h"

typedef struct {
    Node *directory; /* NULL if nothing had to be lent */
    guint64 closing; /* the unsent chmod that the one after the edit replaces, or zero */
} Loan;

/* Does nothing unless `node`, which may be NULL, is such a directory. Returns a negative errno. */
int loan_begin(Cache *cache, Node *node, Loan *loan);
void loan_end(Cache *cache, const Loan *loan);
