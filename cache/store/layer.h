/* The writes and truncations of one change to a file, over whatever the file held before.
 * The bytes lie at their own offsets in a sparse file beside the journal. */
#pragma once

#include "cache/store/ranges.h"

/* The extended attribute that holds "OFFSET PATH": where a layer's first byte belongs. */
#define LAYER_LABEL "user.islofs"

typedef struct {
    guint references;
    char *path;
    Ranges written;
    guint64 keep; /* below this the earlier content shows through; above it, zeros do */
    guint64 size;
    Ranges sealed; /* what `checksum` covers. These bytes are never written again. */
    guint64 checksum;
    bool preserved;  /* a journal row still needs the file */
    bool is_flushed; /* the local disk has all of it */
    guint label_hash;
} Layer;

/* Takes over `path`. `keep` is also the first size. */
Layer *layer_new(char *path, guint64 keep);
Layer *layer_ref(Layer *layer);

/* The last reference removes the file, unless it is preserved. */
void layer_unref(Layer *layer);

/* Waits until the local disk has its bytes. Returns a negative errno. */
int layer_flush(Layer *layer);

/* A write that fails leaves none of its bytes. */
int layer_write(Layer *layer, const void *bytes, gsize size, guint64 offset);
void layer_truncate(Layer *layer, guint64 size);

/* Notes on the file itself whose bytes it holds, in case its row is lost. */
void layer_label(Layer *layer, const char *path);
/* Extends the checksum over everything written. */
int layer_seal(Layer *layer);
/* Where the last written byte ends. */
guint64 layer_end(const Layer *layer);
/* Cuts the file there. Anything beyond would pass for bytes that the journal has lost track of. */
void layer_trim(const Layer *layer);

/* Whether the file still holds the sealed bytes, which a power cut can undo. */
bool layer_is_intact(const Layer *layer);
