/* The handlers of the kernel's requests. Each file adds its own to the table. */
#pragma once

#include "fs/mount/handlers/request.h"

void attributes_register(struct fuse_lowlevel_ops *operations);
void directories_register(struct fuse_lowlevel_ops *operations);
void files_register(struct fuse_lowlevel_ops *operations);
void locking_register(struct fuse_lowlevel_ops *operations);
void names_register(struct fuse_lowlevel_ops *operations);

/* Zero if `name` is free in `parent`, and may be made there. */
int names_check_free(Request *request, Node *parent, const char *name);

/* Truncates the request's node, through its descriptor if it has one. */
int files_truncate(Request *request, guint64 size);
/* ESTALE if the size that the kernel is about to learn would cut the request's reader short. */
int files_check_end(Request *request);
