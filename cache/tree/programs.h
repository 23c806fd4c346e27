/* All that the mount knows of the habits of particular programs. */
#pragma once

#include "cache/tree/tree.h"

/* An exclusive create of this name takes a lock. */
bool programs_is_lock(const char *name);
/* Whether it is a lock inside a git repository. */
bool programs_is_git_lock(const Entry *entry);

typedef enum {
    GIT_LOCK_NONE,    /* not one of git's own */
    GIT_LOCK_SCRATCH, /* a means of writing a file whole, which no other git competes for */
    GIT_LOCK_GUARD,   /* its file must not have changed when the lock takes its place */
} GitLockKind;

GitLockKind programs_git_lock_kind(const Node *parent, const char *name);
/* The name of the lock for the file called `name`, and the reverse. */
char *programs_lock_for(const char *name);
char *programs_locked_by(const char *lock);
/* The innermost git directory that is `directory` or above it, or NULL. */
Node *programs_git_directory(const Node *directory);
/* The file in that directory where a ref may be instead of its own. */
#define PROGRAMS_PACKED_REFS "packed-refs"
bool programs_is_git_index(const Entry *entry);
/* Whether two git indexes differ at most in what they remember of each file's stat. */
bool programs_same_git_index(GBytes *one, GBytes *other);
/* For a file that joins a worktree and its repository: what comes before the path. Else NULL. */
const char *programs_pointer_prefix(const Entry *entry);

/* The path after which a conflict copy of `path` is named. git would take a stray file among its
 * refs or objects for corruption, so those go beside the repository. `entry` may be NULL. */
char *programs_conflict_place(const char *path, const Entry *entry);
/* Every commit, merge or fetch overwrites these, so a version of one is not worth a conflict copy.
 */
bool programs_is_expendable(const char *path, const Entry *entry);

/* Editors rename a file to such a name when they begin to save it. */
bool programs_is_backup(const char *name);
/* A name such as f.lock or .f.x1Yz that becomes f is the end of a save, not its start. */
bool programs_ends_save(const char *from, const char *to);

/* A directory that is large, and seldom read along with what is around it. */
bool programs_is_set_apart(const Entry *entry);
/* Such a directory into which `file` points, or NULL. What was written there along with `file` is
 * read along with it: a ref or an index leads to the objects of the last commit. */
Node *programs_pointed_into(const Entry *file);

/* The name of the SQLite database whose log is called `name`, or NULL. A path gives a path. */
char *programs_database_of(const char *name);
