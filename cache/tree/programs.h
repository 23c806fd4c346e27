/* What the mount knows of the names that programs use. fs/git has the same for git. */
#pragma once

#include <stdbool.h>

/* An exclusive create of this name takes a lock. */
bool programs_is_lock(const char *name);

/* Editors rename a file to such a name when they begin to save it. */
bool programs_is_backup(const char *name);
/* A name such as f.lock or .f.x1Yz that becomes f is the end of a save, not its start. */
bool programs_ends_save(const char *from, const char *to);

/* The name of the SQLite database whose log is called `name`, or NULL. A path gives a path. */
char *programs_database_of(const char *name);
