/* Takes what the sandbox reports into the tree.
 *
 * A reply may be older than a change that was made here while it travelled. So each merge is given
 * the tick at which its call began, and leaves alone any name or node that has a pending change, or
 * whose change has settled since then. What it does alter is added to a list of differences, from
 * which inotify events are made. */
#pragma once

#include "cache/tree/differences.h"

typedef struct {
    const char *name, *target;
    Attr attr;
} Found;

typedef struct {
    Attr self;
    const Found *found;
    guint count;
    bool complete; /* every entry, as opposed to those that changed */
    guint64 tick;  /* at which the call began */
    gint64 clock;  /* the sandbox's, in seconds, before it looked */
    gint64 now;
} Listing;

/* Adds what differed to `differences`, which may be NULL. */
void merge_listing(Tree *tree, Node *directory, const Listing *listing, GArray *differences);

/* The sandbox has another regular file under `entry`. Returns its node, or NULL if a change of ours
 * outranks that news. */
Node *merge_replacement(Tree *tree, Entry *entry, const Attr *attr, guint64 tick,
                        GArray *differences);

/* `attr` is a later look at the same file. Returns false if a change of ours outranks it. */
bool merge_attributes(Tree *tree, Node *node, const Attr *attr, guint64 tick, GArray *differences);
