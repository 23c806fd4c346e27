/* Changes of names and attributes: each is journalled, and then shown in the tree.
 * The caller has checked them against the tree. Functions return a negative errno. */
#pragma once

#include "cache/cache.h"

/* An open, empty file, which the caller releases with open_file_release. */
Node *edit_create(Cache *cache, Node *parent, const char *name, guint32 mode, ChangeFlags flags,
                  bool writes);

/* A directory, a FIFO, or a symlink to `target`. `flags` may hold CHANGE_EXCLUSIVE. */
int edit_make(Cache *cache, Node *parent, const char *name, guint32 mode, const char *target,
              ChangeFlags flags, Node **made);

/* A file that only this mount has. Its names, bytes and attributes are never journalled. */
Node *edit_make_local(Cache *cache, Node *parent, const char *name, guint32 mode);

int edit_link(Cache *cache, Node *node, Node *parent, const char *name, ChangeFlags flags);
int edit_remove(Cache *cache, Entry *entry);
int edit_rename(Cache *cache, Entry *from, Node *parent, const char *name);
/* Swaps two names, as three renames. */
int edit_exchange(Cache *cache, Entry *one, Entry *other);

/* How long a file that is renamed to `name` waits for another to take its place. */
gint64 edit_successor_wait(const char *name);

/* `which` holds CHANGE_SETS_MODE, CHANGE_SETS_MTIME or both. */
int edit_set_attributes(Cache *cache, Node *node, ChangeFlags which, guint32 mode,
                        struct timespec mtime);
