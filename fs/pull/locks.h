/* Keeps the mount's hands off files that a program in the sandbox has locked.
 *
 * Locks do not cross the link. Local SQLite would take a database for unused, and remove its log.
 * Where it may not write, it reads and leaves the files alone. fs/push/compile.c has the same
 * rule, for a lock that is newer than the last look. */
#pragma once

#include "fs/pull/pull.h"

/* Takes the body of an L record from a call that began at `tick`. */
void locks_take(Pull *pull, const char *record, guint64 tick);

/* Whether the last look forbids a change to `name`, which need not exist. A locked file takes
 * appends, and the log of a locked database takes nothing. */
bool locks_forbid(const Pull *pull, const Node *directory, const char *name, bool appends);
