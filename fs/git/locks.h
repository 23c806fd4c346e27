/* git's lock files, which must not follow the general rule for lock names.
 *
 * Even `git status` makes index.lock, and git in the sandbox fails rather than wait for a lock. So
 * git's locks are granted here at once, as local files, and taken in the sandbox only when their
 * process is about to change something. All that it holds are then taken in one call, and the
 * change fails with EBUSY unless the files that they guard are as they were.
 *
 * Functions return zero, MUST_WAIT or a negative errno. */
#pragma once

#include "fs/pull/bytes/fetch.h"
#include "fs/push/push.h"

typedef struct GitLocks GitLocks;

typedef struct {
    GitLocks *git;
    pid_t thread;
    const void *request; /* tells one wait from another */
} GitCaller;

GitLocks *git_locks_new(Session *session, Scanner *scanner, Fetcher *fetcher, Pusher *pusher);
void git_locks_free(GitLocks *git);

/* Makes the lock called `name` as a local file. NULL if it is not one of git's. */
Node *git_locks_grant(GitCaller caller, Node *parent, const char *name, guint32 mode);
/* Zero once the caller may make, replace or remove `name`. */
int git_locks_admit(GitCaller caller, Node *parent, const char *name);
/* Zero once the sandbox has the lock under `entry`, if that was granted here and guards a file. */
int git_locks_take(GitCaller caller, const Entry *entry);
/* Zero once the sandbox has, or is owed, every lock of the caller's ancestors. A hook is given the
 * path of such a lock as its index. */
int git_locks_take_for_hook(GitCaller caller);
/* Call when a request has failed. The locks that it waited for are refused. */
void git_locks_give_up(GitCaller caller);

/* Makes an ordinary file of a lock that was granted here, and that is about to get another name. */
int git_locks_make_plain(GitLocks *git, const Entry *entry);
/* If the rename would only refresh an index, does that without the sandbox, and sets `is_done`. */
int git_locks_refresh(GitLocks *git, Entry *from, Entry *to, bool *is_done);
/* Call when `entry` has been removed. */
void git_locks_release(GitLocks *git, const Entry *entry);
/* Call when a scan has ended. A lock that was left must not keep a removed repository in sight. */
void git_locks_drop_homeless(GitLocks *git);
