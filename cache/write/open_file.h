/* The files that are open, and when their drafts leave. Functions return a negative errno. */
#pragma once

#include "cache/write/open_state.h"

void open_file_acquire(Cache *cache, Node *node, bool writes);

/* Closing the last writer finishes the draft. */
void open_file_release(Cache *cache, Node *node, bool writes);

/* For a mount that has ended under its writers. A save that is under way will never be whole. */
void open_file_close_all(Cache *cache);

/* Leaves what is journalled for the next mount. */
void open_file_free_all(Cache *cache);

int open_file_finish_all(Cache *cache);
/* Only those of the files in `directory`, or further down. */
int open_file_finish_below(Cache *cache, const Node *directory);

/* A close has journalled a draft while another descriptor stays open. What was written is complete,
 * so the changes that follow it cannot pass it. This finishes such drafts, and they need not wait.
 */
void open_file_finish_followed(Cache *cache);

/* Ends a piece of every draft, for when together they hold too much. */
void open_file_end_pieces(Cache *cache);

/* The mount is keeping `process` waiting, so its drafts are not overdue for that time. */
void open_file_excuse(Cache *cache, pid_t process);

/* Finishes drafts that have waited long enough. Returns whether any is left. */
bool open_file_finish_overdue(Cache *cache);
