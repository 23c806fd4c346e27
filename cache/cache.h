/* All that one mount knows and owes. */
#pragma once

#include "cache/backlog/backlog.h"
#include "cache/backlog/shown.h"

typedef struct {
    Journal *journal;
    Store *store;
    Tree *tree;
    Backlog *backlog;
    Shown *shown;
    GQueue open_files;
    guint64 unsent_limit; /* writers wait while more bytes than this are unsent */
    gint64 clock_offset;  /* seconds by which the sandbox's clock is ahead */
} Cache;

/* Takes over `journal`. Empties `directory`, where cached bytes go. */
Cache *cache_new(Journal *journal, const char *directory, guint64 byte_capacity,
                 guint64 attribute_capacity);

/* No file may be open: see open_file_free_all. */
void cache_free(Cache *cache);

/* The time to give a change: the sandbox's, so that `make` there sees it as new. */
struct timespec cache_time(const Cache *cache);

Content *cache_content(Cache *cache, Node *file);
/* All of a file's bytes, or NULL if some must be fetched first. */
GBytes *cache_bytes(Cache *cache, Node *file);
