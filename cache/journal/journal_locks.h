/* The journal's tables of locks, and of the changes that were made under each. Only journal.c uses
 * these functions, which return SQLite's status. */
#pragma once

#include "cache/backlog/change.h"

#include <sqlite3.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

#define JOURNAL_LOCK_TABLES                                                                        \
    "CREATE TABLE locks (token INTEGER PRIMARY KEY, is_flock, mode, path,"                         \
    " file_mode, device, inode, size, mtime, mtime_ns);"                                           \
    "CREATE TABLE locked (number INTEGER, token INTEGER, PRIMARY KEY (number, token));"

/* Stores the locks that the change is under. */
int journal_locks_store(sqlite3 *db, const Change *change);
/* Brings the rows of `locks` up to date, and deletes those that no change needs. */
int journal_locks_update(sqlite3 *db, const GQueue *locks);
/* Gives `changes`, which are in order, their locks. Those are added to `all`. */
void journal_locks_load(sqlite3 *db, const GPtrArray *changes, GQueue *all);
