/* Lets the kernel keep names and attributes for minutes, and tells it when they stop being true.
 *
 * The kernel may keep an entry of a directory that the lease covers, if no change of ours is
 * pending on it. The tree says when such a name or its attributes change. All of a directory's
 * entries are expired when its listing is no longer fresh. Anything else is kept for a moment only.
 */
#pragma once

#include "fs/pull/listings/lease.h"

#include <fuse_lowlevel.h>

/* It is finite, since the kernel goes on using what it has if the daemon is killed. */
#define KERNEL_CACHE_SECONDS 300

typedef struct KernelCache KernelCache;

/* `protocol` is the kernel's minor version of FUSE. */
KernelCache *kernel_cache_new(Session *session, const Lease *lease, struct fuse_session *fuse,
                              unsigned protocol);
void kernel_cache_free(KernelCache *kernel);

/* Whether the kernel may keep the entry and its node's attributes. If so, it is taken to have them.
 */
bool kernel_cache_lend(KernelCache *kernel, Entry *entry);
/* Whether the kernel may answer reads of the directory by itself. `is_current` says whether what it
 * has from the last time will do. */
bool kernel_cache_lend_listing(KernelCache *kernel, Node *directory, bool *is_current);

/* For the tree's observer. */
void kernel_cache_expire_name(KernelCache *kernel, Entry *entry);
void kernel_cache_expire_attributes(KernelCache *kernel, Node *node);
void kernel_cache_expire_entries(KernelCache *kernel, Node *directory);
/* Has the kernel write the file's dirty pages, and drop them all. Returns whether it will. */
bool kernel_cache_drop_pages(KernelCache *kernel, const Node *file);

/* Expires what is no longer fresh. Call it when any call has ended. */
void kernel_cache_advance(KernelCache *kernel);
/* Whether the kernel has dropped all that it had been told to by `time`. */
bool kernel_cache_is_told(KernelCache *kernel, gint64 time);
/* Whether a request that began at `time` may have come by a name that was about to expire. */
bool kernel_cache_was_telling(const KernelCache *kernel, gint64 time);
