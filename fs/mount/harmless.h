/* Judges where a symlink leads on this machine: following it must neither reveal a private file nor
 * change one. Nothing here touches a FUSE mount. */
#pragma once

#include <glib.h>

/* As many as the kernel follows. */
#define HARMLESS_MOST_LINKS 40

/* NULL if following the absolute `path` is harmless for this process's user, and else the reason.
 */
const char *harmless_check_path(const char *path);

/* The same for a relative `target`, wherever below `mountpoint` its link may come to lie. */
const char *harmless_check_relative(const char *target, const char *mountpoint);
