/* What the names in a git repository mean. */
#pragma once

#include "cache/tree/tree.h"

/* The innermost git directory that is `directory` or above it, or NULL. */
Node *git_directory(const Node *directory);
/* The file in that directory where a ref may be instead of its own. */
#define GIT_PACKED_REFS "packed-refs"
bool git_is_index(const Entry *entry);

typedef enum {
    GIT_LOCK_NONE,    /* the general rule for lock names applies */
    GIT_LOCK_SCRATCH, /* a means of writing a file whole, which no other git competes for */
    GIT_LOCK_SHARED,  /* its file must not have changed when the lock takes its place */
} GitLockKind;

bool git_is_lock(const char *name);
GitLockKind git_lock_kind(const Node *parent, const char *name);
/* The name of the lock for the file called `name`, and the reverse. */
char *git_lock_for(const char *name);
char *git_locked_by(const char *lock);

/* For a file that joins a worktree and its repository: what comes before the path. Else NULL. */
const char *git_pointer_prefix(const Entry *entry);
/* Whether a change to this name must not show beside older listings. git writes its files in an
 * order, and must not find a new ref beside an old index. */
bool git_needs_order(const Node *parent, const char *name);

/* The path after which a conflict copy of `path` is named. git would take a stray file among its
 * refs or objects for corruption, so those go beside the repository. `entry` may be NULL. */
char *git_conflict_place(const char *path, const Entry *entry);
/* Every commit, merge or fetch overwrites these, so their versions get no conflict copies. */
bool git_is_expendable(const char *path, const Entry *entry);

/* Whether it is `.git`, or the folder of objects in that. */
bool git_is_store(const Entry *entry);
/* The folder of objects into which `file` points, or NULL. What was written there along with `file`
 * is read along with it: a ref or an index leads to the objects of the last commit. */
Node *git_pointed_into(const Entry *file);
