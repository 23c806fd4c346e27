/* What the mount knows of the names that programs use. fs/git has the same for git. */
#pragma once

#include <stdbool.h>

/* Whether making this name may be a way of taking a lock, as index.lock or wlock is. */
bool programs_is_lock(const char *name);
/* The same without words such as "clock", for rules that would do harm to an ordinary file. */
bool programs_is_surely_lock(const char *name);

/* Editors rename a file to such a name when they begin to save it. */
bool programs_is_backup(const char *name);
/* A name such as f.lock or .f.x1Yz that becomes f is the end of a save, not its start. */
bool programs_ends_save(const char *from, const char *to);

/* SQLite's WAL mode maps DATABASE-shm as memory that all users of the database share. */
bool programs_is_shared_memory(const char *name);
/* The name or path of the -wal file, which has a database's latest commits. */
char *programs_log_of(const char *database);
char *programs_database_of(const char *shared_memory);
/* The name of that file, given the name of a database, of its -wal file, or its own. */
char *programs_shared_memory_of(const char *name);
