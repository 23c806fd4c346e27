/* Recognises files and directories that the sandbox has renamed, so that they keep their nodes. */
#pragma once

#include "fs/pull/session.h"

/* Adds the items that have a scan search for open files and working directories that have left
 * their paths. */
void renames_add_items(const Cache *cache, GPtrArray *words);

/* Takes from their old names the nodes that a scan's reply has under new ones, where the merge
 * then puts them. `tick` is that of the merge. Pass the result to renames_end afterwards. */
GPtrArray *renames_begin(Session *session, GBytes *reply, guint64 tick);
void renames_end(Session *session, GPtrArray *moving);
