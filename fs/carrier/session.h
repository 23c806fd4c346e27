/* Opens and ends our stay in a sandbox. Each function runs the main loop until it is done. */
#pragma once

#include "fs/carrier/link.h"

/* Finds the sandbox, checks its tools and the directory, and makes the work directory.
 * `scan` holds the arguments of a scan, or is NULL. That runs in the same call, and
 * its output is returned; that is empty if it would not fit in one reply. */
GBytes *session_open(Link *link, const char *const *scan, GError **error);
/* The same. It also gives the fingerprint that a journal of 0.2.1 would have for this sandbox. */
GBytes *session_open_for_mount(Link *link, const char *const *scan, char **former_fingerprint,
                               GError **error);

/* Moves into the work directory of an earlier mount, whose ledger is there, if it still exists.
 * Then sets `last_batch` to the highest batch that it has seen. */
bool session_resume(Link *link, const char *work, guint64 *last_batch, GError **error);

/* Removes everything of ours from the sandbox. Returns whether it could be reached. */
bool session_end(Link *link);
/* Ends the processes that hold the locks and open files of a mount that has crashed. */
void session_drop_holders(Link *link);
