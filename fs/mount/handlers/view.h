/* How a node looks to the kernel, and for how long the kernel may remember that. */
#pragma once

#include "fs/mount/handlers/request.h"

struct stat view_stat(Mount *mount, Node *node);

/* The caller adds to the node's lookups once the kernel has taken it. */
struct fuse_entry_param view_entry(Mount *mount, Node *node);

/* Reply with `result`, and with `node`. */
int view_reply_entry(Request *request);
int view_reply_attributes(Request *request);
