/* Packs the files of a batch as a tar stream, which sets their modes and times without a fork. */
#pragma once

#include "fs/push/manifest.h"

typedef struct {
    Payload *payload;
    bool packed; /* with gzip */
} Archive;

/* Reads only what cannot change while the batch is under way, so it may run in another thread.
 * Returns a negative errno. */
int archive_build(const GArray *tasks, Archive *archive);
void archive_clear(Archive *archive);
