/* Turns the writes to an open file into changes.
 *
 * Writes collect in a draft: a change that does not leave yet. A close journals it, which gives it
 * its place in the order, after every change that is complete by then. The last close finishes it.
 *
 * Functions return a negative errno. */
#pragma once

#include "cache/write/open_state.h"

/* Begins the draft that creates `node`, which is open, under the free name `entry`. */
void draft_create(Cache *cache, Node *node, Entry *entry, ChangeFlags flags);

/* Has the sandbox get the open, local file under `entry`, with the bytes that it has so far. */
int draft_publish(Cache *cache, Entry *entry, ChangeFlags flags);

/* `flags` may hold CHANGE_APPENDS, CHANGE_OVER_UNSEEN and CHANGE_OVER_UNSEEN_AFTER_READ. */
int draft_write(Cache *cache, Node *node, const void *bytes, gsize size, guint64 offset,
                ChangeFlags flags);
int draft_truncate(Cache *cache, Node *node, guint64 size, ChangeFlags flags);

/* A write has failed with `error`. If that leaves a save incomplete, the old file stays. */
void draft_fail(Cache *cache, Node *node, int error);

/* Puts what was written in the journal. */
int draft_flush(Cache *cache, Node *node);

/* Also lets it leave. */
int draft_finish(Cache *cache, Node *node);

/* Lets the bytes so far leave, without putting half a save in place where that can be avoided. */
int draft_end_piece(Cache *cache, OpenFile *file);
