/* One call that brings a range of one file, and whole small neighbours.
 *
 * Each piece comes with the version that it was read from. A piece of another version than the
 * cached one replaces all that is cached, and a piece of another file makes a new node, so bytes of
 * two versions are never mixed. A piece that a change of ours has overtaken is dropped, and its
 * reader asks again. */
#pragma once

#include "fs/pull/session.h"

typedef struct Download Download;

/* The download is freed when this returns. */
typedef void (*DownloadDone)(Download *download, gpointer data);

/* NULL if the file has no name in the sandbox. One that was replaced before it could be opened
 * becomes a copy of whatever is at its home now. */
Download *download_new(Session *session, Node *file, Range range);

/* Returns the length of its path. */
gsize download_add_neighbour(Download *download, Node *file);

/* Also asks whether the file still starts with the bytes that its content has set aside, which end
 * where the range begins. */
void download_confirm_former(Download *download, Node *file);

/* What the download brings of `file`; empty for nothing. */
Range download_range_of(const Download *download, const Node *file);

/* The bytes go into the cache, and a failure to those who wait on the first file. */
void download_start(Download *download, CallFlags flags, DownloadDone done, gpointer data);

/* As opposed to fetched ahead of a reader. */
bool download_is_awaited(const Download *download);
/* How many bytes of its payload have come. */
guint64 download_arrived(const Download *download);
