/* Packs a batch as a tar stream: the list of its steps, and then the bytes that they need. The
 * shell executor unpacks that with one process, which also sets each file's mode and mtime. */
#pragma once

#include "fs/carrier/call.h"
#include "fs/push/payload/delta.h"
#include "fs/push/step.h"

typedef struct {
    Payload *payload;
    bool is_delta;
    bool packed; /* with gzip */
} Archive;

/* Reads only what cannot change while the batch is under way, so it may run in another thread.
 * `helper` and `source` may be NULL. Returns a negative errno. */
int archive_build(const StepList *list, GBytes *helper, DeltaSource *source, Archive *archive);
void archive_clear(Archive *archive);
