/* After ESTALE the kernel repeats a system call from its lookups on, but only once. A file that the
 * sandbox keeps replacing would be stale both times, so the last try has to be told from a first.
 */
#pragma once

#include "fs/mount/mount.h"

/* `caller` is getting ESTALE. */
void retry_expect(Mount *mount, pid_t caller);

/* When it got that, or zero if it has not. */
gint64 retry_since(const Mount *mount, pid_t caller);
/* `found` is NULL if the name is missing. */
void retry_note_lookup(Mount *mount, pid_t caller, const Node *parent, const Entry *found);

/* Whether this request for `node` is the last try, so that its name has just been looked up. */
bool retry_is_last(Mount *mount, pid_t caller, const Node *node);
