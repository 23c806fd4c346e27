/* Decides which symlinks a caller may read, and as what. */
#pragma once

#include "fs/mount/handlers/request.h"

/* The target to show, whether or not the caller may read it. */
char *links_target(const Mount *mount, const Node *link);

/* Makes a symlink to `other_name`, under the request's `name`. */
int links_make(Request *request, ChangeFlags flags, Node **made);

void links_register(struct fuse_lowlevel_ops *operations);
