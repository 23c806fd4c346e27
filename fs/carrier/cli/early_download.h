/* By the CLI, a command and the `cp` of its payload would be two calls in sequence. So the `cp`
 * sets out when the payload is likely to be ready. If it comes too early, that costs one call. */
#pragma once

#include "fs/carrier/queue.h"

typedef struct EarlyDownload EarlyDownload;

/* For a call whose command has just been queued. NULL if nothing would be gained. */
EarlyDownload *early_download_new(Queue *queue, const Call *call, const char *name);

/* Runs `done` with what has come, which may be anything or NULL, and frees the head start. */
void early_download_finish(EarlyDownload *start, void (*done)(GBytes *bytes, gpointer data),
                           gpointer data);
