/* Moves blobs to and from the work directory, in parts: as files, or inside commands. */
#pragma once

#include "fs/carrier/queue.h"

typedef struct {
    const char *name;
    GBytes *bytes; /* to send. Else it is fetched, checked against these, and removed afterwards: */
    guint64 size;
    const char *md5;
    bool is_loggable; /* it holds no file bytes, so it may come in replies if `cp` has a limit */
    /* For an upload, may be NULL: what is left of it will soon have arrived, so a command can set
     * out and wait for it. This may run before transfer_start returns. */
    void (*nearly_there)(gpointer data);
} Blob;

/* A blob is sent as the files NAME.000000, NAME.000001 and so on, for `receiving` in blob.sh. Use a
 * new name for each try. `call` has the flags, and is told of progress. */
void transfer_start(Queue *queue, const Blob *blob, const Call *call, RequestDone done,
                    gpointer data);
