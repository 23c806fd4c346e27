/* Packs the files of a batch as a tar stream, which sets their modes and times without a fork. */
#pragma once

#include "fs/push/delta.h"
#include "fs/push/manifest.h"

typedef struct {
    Payload *payload;
    bool is_delta;
    bool packed; /* with gzip */
} Archive;

/* Reads only what cannot change while the batch is under way, so it may run in another thread.
 * `source` may be NULL. Returns a negative errno. */
int archive_build(const GArray *tasks, DeltaSource *source, Archive *archive);
void archive_clear(Archive *archive);
