/* A mount's first call to a sandbox, and its last. Each function runs the main loop until it is
 * done. */
#pragma once

#include "fs/carrier/connection.h"

/* Finds the sandbox, checks its tools and the directory, and makes the work directory.
 * `scan` holds the arguments of a scan, or is NULL. That runs in the same call, and
 * its output is returned; that is empty if it would not fit in one reply. */
GBytes *handshake_open(Connection *connection, const char *const *scan, GError **error);
/* The same. It also gives the fingerprint that a journal of 0.2.1 would have for this sandbox. */
GBytes *handshake_open_for_mount(Connection *connection, const char *const *scan,
                                 char **former_fingerprint, GError **error);

/* Moves into the work directory of an earlier mount, whose ledger is there, if it still exists.
 * Then sets `last_batch` to the highest batch that it has seen. */
bool handshake_resume(Connection *connection, const char *work, guint64 *last_batch,
                      GError **error);

/* Removes everything of ours from the sandbox. Returns whether it could be reached. */
bool handshake_end(Connection *connection);
/* Ends the processes that hold the locks and open files of a mount that has crashed. */
void handshake_drop_holders(Connection *connection);
