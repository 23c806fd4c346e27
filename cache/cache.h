/* All that one mount knows and owes. */
#pragma once

#include "cache/backlog/backlog.h"
#include "cache/write/shown.h"

typedef struct {
    Journal *journal;
    Store *store;
    Tree *tree;
    Backlog *backlog;
    Shown *shown;
    char *sandbox;             /* which one it is, if the cache is to last */
    GHashTable *symlink_names; /* for own_symlinks.c, which makes it */
    GQueue open_files;
    guint64 unsent_limit; /* writers wait while more bytes than this are unsent */
    gint64 clock_offset;  /* seconds by which the sandbox's clock is ahead */
    bool serves_root;     /* so the modes of the sandbox user's own files may be overridden */
} Cache;

/* Takes over `journal`. Empties `directory`, where cached bytes go. */
Cache *cache_new(Journal *journal, const char *directory, guint64 byte_capacity,
                 guint64 attribute_capacity);

/* For a mount that root may use. */
void cache_serve_root(Cache *cache);

/* Takes up the bytes and times that earlier mounts have left. The bytes lie in a folder of
 * `saved_folder`. `sandbox` tells this one from any other of its name. */
void cache_make_lasting(Cache *cache, const char *saved_folder, const char *name,
                        const char *sandbox);

/* Leaves its own for the next. No bytes are cached afterwards. */
void cache_leave(Cache *cache);

/* No file may be open: see open_file_free_all. */
void cache_free(Cache *cache);

/* The time to give a change: the sandbox's, so that `make` there sees it as new. */
struct timespec cache_time(const Cache *cache);

Content *cache_content(Cache *cache, Node *file);
/* All of a file's bytes, or NULL if some must be fetched first. */
GBytes *cache_bytes(Cache *cache, Node *file);
/* Whether an earlier mount has left this version, so that cache_content will have it. */
bool cache_has_saved(const Cache *cache, const Node *file);
