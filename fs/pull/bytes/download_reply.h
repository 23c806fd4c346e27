/* Reads the reply of read.sh, and holds it to what was asked. */
#pragma once

#include "cache/store/ranges.h"
#include "cache/tree/attr.h"

/* With no room for a copy, the sandbox offers a whole file of up to this size. */
#define DOWNLOAD_LARGEST_IN_PLACE (16 << 20)

typedef struct {
    char *const *paths; /* the awaited file, then its neighbours */
    guint count;
    Range range;    /* of the awaited file */
    guint64 budget; /* for the neighbours together */
} DownloadAsk;

typedef struct {
    guint index; /* among the paths */
    Attr attr;
    Range range;
} DownloadPiece;

typedef struct {
    int error;             /* why the awaited file cannot be read: a positive errno, or zero */
    GArray *pieces;        /* in the order of the blob, the awaited file first */
    guint64 total;         /* of the pieces */
    struct timespec clock; /* the sandbox's, before it read */

    const char *looks;  /* the rest of the T record */
    const char *mapped; /* the inodes that programs have mapped for writing, between spaces */
    bool packed;        /* with gzip */
} DownloadReply;

/* False if the reply makes no sense. Clear `reply` either way. */
bool download_reply_read(GBytes *bytes, const DownloadAsk *ask, DownloadReply *reply);
void download_reply_clear(DownloadReply *reply);
