/* Decides which symlinks a caller may read, and as what. */
#pragma once

#include "fs/mount/handlers/request.h"

/* The target to show, whether or not the caller may read it. */
char *symlinks_target(const Mount *mount, const Node *symlink);

/* Makes a symlink to `other_name`, under the request's `name`. */
int symlinks_make(Request *request, ChangeFlags flags, Node **made);

void symlinks_register(struct fuse_lowlevel_ops *operations);
