/* The times that the mount shows. They move when either side changes a file, and not again when the
 * change reaches the sandbox, whose own times move only then. */
#pragma once

#include "cache/tree/tree.h"

/* Gives the node `attr`, from a call that began at `tick`, but for times that only our own changes
 * have moved. It `is_busy` while such a change is under way. */
void times_merge(Node *node, const Attr *attr, guint64 tick, bool is_busy);

/* The sandbox has changed the directory's names, so its own times count. */
void times_yield(Node *directory, const Attr *attr);
