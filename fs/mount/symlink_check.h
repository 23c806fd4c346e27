/* Judges where a symlink leads on this machine: following it must neither reveal a private file nor
 * change one. Nothing here touches a FUSE mount. */
#pragma once

#include <glib.h>

/* As many as the kernel follows. */
#define MOST_SYMLINKS_FOLLOWED 40

/* NULL if following `target` is harmless for this process's user, and else the reason. `places` are
 * the paths at which the symlink's reader has the mount. A relative target is judged wherever below
 * them its symlink may come to lie. */
const char *symlink_check(const char *target, const char *const *places);
