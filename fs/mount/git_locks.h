/* git in the sandbox fails rather than wait for a lock. So git's locks are granted here at once,
 * and taken in the sandbox only when their process is about to change something. All that it holds
 * are then taken in one call, and the change fails with EBUSY unless their files are as they were.
 */
#pragma once

#include "fs/mount/request.h"

/* Makes the lock that the request creates, as an open local file. NULL if it is not one of git's.
 */
Node *git_locks_grant(Request *request, bool writes);

/* Zero once the caller may make, replace or remove `name`. */
int git_locks_admit(Request *request, Node *parent, const char *name);

/* Zero once the sandbox has the lock under `entry`, if that was granted here and guards a file. */
int git_locks_take(Request *request, const Entry *entry);

/* Makes an ordinary file of a lock that was granted here, and that is about to get another name. */
int git_locks_make_plain(Mount *mount, const Entry *entry);

/* If the rename would only refresh an index, does that without the sandbox, and sets `is_done`. */
int git_locks_refresh(Request *request, Entry *from, Entry *to, bool *is_done);

/* Call when `entry` has been removed. */
void git_locks_release(Mount *mount, const Entry *entry);
void git_locks_release_all(Mount *mount);
/* Call when a scan has ended. A lock that was left must not keep a removed repository in sight. */
void git_locks_drop_homeless(Mount *mount);
