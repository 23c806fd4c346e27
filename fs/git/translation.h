/* Shows a git index with this side's stat data.
 *
 * An index that the sandbox wrote has that side's owners, inodes and ctimes, so local git would
 * take every file for changed, and download them all. When the index is opened, each entry that
 * matches its file's listing gets what a stat shows here. git then rereads just the files that git
 * in the sandbox would reread too. Those, and the files that git reads in every folder, are fetched
 * together, and so are the parts of the newest pack that git reads next. */
#pragma once

#include "fs/pull/bytes/fetch.h"
#include "fs/pull/listings/scanner.h"

typedef struct {
    Cache *cache;
    Scanner *scanner;
    Fetcher *fetcher;
    guint32 uid, gid; /* that the mount shows */
} GitTranslator;

/* Zero once the cached bytes of `index` are translated, or cannot be. Otherwise MUST_WAIT. */
int git_translation_need(GitTranslator translator, Node *index, guint64 tick);
