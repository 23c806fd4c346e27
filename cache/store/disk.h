/* Whole reads and writes at an offset of a local file. Each returns 0 or a negative errno. */
#pragma once

#include <glib.h>

/* A file that ends early gives EIO. */
int disk_read(const char *path, void *buffer, gsize size, guint64 offset);

/* Creates the file, private to the user, if it is missing. */
int disk_write(const char *path, const void *buffer, gsize size, guint64 offset);

int disk_copy(const char *from, guint64 from_offset, const char *to, guint64 to_offset,
              guint64 size);

/* Copies all from `from_offset` on, and leaves its holes as holes. */
int disk_copy_sparse(const char *from, guint64 from_offset, const char *to, guint64 to_offset);
/* The MD5 of the first `size` bytes, or NULL if they cannot be read. Any thread may call it. */
char *disk_digest(int fd, guint64 size);
/* Waits until the disk has the file or folder. */
int disk_flush(const char *path);
/* Removes a tree of ours. */
void disk_remove_tree(const char *path);
