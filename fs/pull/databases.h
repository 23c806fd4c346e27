/* Knows which SQLite databases a program in the sandbox has open in WAL mode.
 *
 * Their users share memory, which cannot cross the connection. So such a database and its -wal and
 * -shm files are read-only here. Where SQLite may not write, it reads the log by itself. */
#pragma once

#include "fs/pull/session.h"

/* Takes the body of an L record from a call that began at `tick`. */
void databases_take_locks(Session *session, const char *record, guint64 tick);
/* The -shm file that goes with `name`, if the last look found it locked. Otherwise NULL. `name`
 * need not exist. */
const Node *databases_find_locked(const Session *session, const Node *directory, const char *name);
