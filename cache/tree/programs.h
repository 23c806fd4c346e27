/* All that the mount knows of the habits of particular programs. Their counterparts in the sandbox
 * are in fs/remote/programs.sh. */
#pragma once

#include "cache/tree/tree.h"

/* An exclusive create of this name takes a lock. */
bool programs_is_lock(const char *name);
/* Whether it is a lock inside a git repository. */
bool programs_is_git_lock(const Entry *entry);
/* The path that a change to `path` is ordered against. git writes objects and then publishes them
 * through a lock, and counts on that order. So a lock stands for its whole repository. */
char *programs_order_scope(const char *path);

/* Editors rename a file to such a name when they begin to save it. */
bool programs_is_backup(const char *name);
/* A name such as f.lock or .f.x1Yz that becomes f is the end of a save, not its start. */
bool programs_ends_save(const char *from, const char *to);

/* A directory that is large, and seldom read along with what is around it. */
bool programs_is_set_apart(const Entry *entry);

/* The name of the SQLite database whose log is called `name`, or NULL. */
char *programs_database_of(const char *name);
