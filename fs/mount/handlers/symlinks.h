/* Decides which symlinks a caller may read, and as what.
 *
 * The local kernel follows whatever readlink answers, so a symlink from the sandbox could lead a
 * local program to private files. One that stays inside the mount is shown, and so is one that the
 * user made. Any other is shown only if symlink_check.h finds that following it does no harm. */
#pragma once

#include "fs/mount/handlers/request.h"

/* The target to show, whether or not the caller may read it. */
char *symlinks_target(const Mount *mount, const Node *symlink);

/* Makes a symlink to `other_name`, under the request's `name`. */
int symlinks_make(Request *request, ChangeFlags flags, Node **made);

void symlinks_register(struct fuse_lowlevel_ops *operations);
