/* Programs also take a lock by making a name: with O_EXCL, mkdir, link or symlink.
 *
 * Asking the sandbox about every such call would make `cp -r` crawl. So only a name that looks like
 * a lock's is made there first, and its call fails with EEXIST if the sandbox has that name. */
#pragma once

#include "fs/mount/handlers/request.h"

/* CHANGE_EXCLUSIVE if making the request's name takes a lock, and otherwise zero. */
ChangeFlags lock_names_flags(const Request *request);
/* Call when such a name has been made, as the request's result. Runs `then` once the sandbox has
 * it. The request's `on_failure` must remove it again. */
int lock_names_confirm(Request *request, Handler then);
/* For `then`: MUST_WAIT until the kernel has forgotten what the lock may read pass. */
int lock_names_await_kernel(Request *request);
/* Whether the name may be a lock that the sandbox has released since the last look. */
bool lock_names_may_linger(const Mount *mount, const Entry *entry);
/* The paths of the lock names that were made here, and are still there. */
GPtrArray *lock_names_list(Mount *mount);
