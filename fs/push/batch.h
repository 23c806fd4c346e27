/* Carries one batch to the sandbox, and tries until the ledger there gives an outcome on it. */
#pragma once

#include "fs/pull/pull.h"
#include "fs/push/ledger.h"

typedef struct Batch Batch;

typedef struct {
    /* The lowest number among the batches that still need their ledgers. */
    guint64 (*floor)(gpointer data);
    /* `ledger` is NULL if the ledger is lost. The changes are settled after this, and then `ended`
     * runs. The batch is freed when that returns. */
    void (*judged)(Batch *batch, const Ledger *ledger, gpointer data);
    void (*ended)(Batch *batch, gpointer data);
} BatchEvents;

/* Cuts `changes` down to what fits in one command. */
void batch_fit(GPtrArray *changes);

/* `changes` are marked as sent. `replayed` says that an earlier mount may have sent them. */
Batch *batch_new(Sync *sync, const GPtrArray *changes, bool replayed, const BatchEvents *events,
                 gpointer data);
void batch_start(Batch *batch);

/* Whether it is between tries, with no call under way. */
bool batch_is_resting(const Batch *batch);

/* Cuts a pause between tries short. */
void batch_hurry(Batch *batch);

/* Tries no more. Close the link, then free it. */
void batch_stop(Batch *batch);
void batch_free(Batch *batch);

guint64 batch_number(const Batch *batch);
guint64 batch_bytes(const Batch *batch);
