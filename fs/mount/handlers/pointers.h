/* The small files that join a git worktree and its repository hold absolute paths. They are
 * translated both ways, like the target of a symlink. */
#pragma once

#include "fs/mount/handlers/request.h"

bool pointers_is_one(const Node *node);

/* Zero if the request's node is no pointer, or its bytes are cached, so that its size is known. */
int pointers_need(Request *request);

/* The bytes to show. NULL if they are not cached, or are the sandbox's own. */
GString *pointers_shown(const Mount *mount, Node *node);

/* Gives the request's node, a cached pointer that is open, this shown size. */
int pointers_truncate(Request *request, guint64 size, ChangeFlags flags);
/* Makes the request's write to such a node. `flags` are those of draft_write. */
int pointers_write(Request *request, ChangeFlags flags);

/* Whether a change that ends at `end` goes through those two. */
bool pointers_take(const Request *request, guint64 end);

/* Call when a file has been renamed. If that has made it a pointer, translates what it holds. */
int pointers_adopt(Mount *mount, Node *node);
