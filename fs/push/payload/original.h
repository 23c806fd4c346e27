/* The large file that was opened last. A large save is most often an edit of it, even when it is
 * written under another name, so batches are sent as deltas against it. */
#pragma once

#include "cache/cache.h"
#include "fs/push/payload/delta.h"

/* Smaller files and batches travel whole. */
#define ORIGINAL_LEAST_BYTES (256 << 10)

typedef struct {
    guint64 node, tick;
    char *path;         /* in the sandbox; NULL if there is no such file */
    DeltaSource source; /* its size is zero until its cached bytes are open */
} Original;

void original_note_open(Original *original, Cache *cache, const Node *file);
/* Gives `copy` a descriptor of its own. It stays empty unless the file's bytes are at hand. */
void original_copy(Original *original, const Cache *cache, Original *copy);
/* Lets go of the cached bytes, which a save may have replaced meanwhile. */
void original_close(Original *original);
void original_clear(Original *original);
