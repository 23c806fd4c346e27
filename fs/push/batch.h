/* Carries one batch to the sandbox, and tries until the ledger there gives an outcome on it. */
#pragma once

#include "fs/pull/scanner.h"
#include "fs/push/ledger.h"
#include "fs/push/original.h"

typedef struct Batch Batch;

/* What the batches of one mount share. */
typedef struct {
    Pull *pull;
    Scanner *scanner;
    gint64 progress_at; /* when a batch, or part of one, last arrived */
    gpointer data;
    /* The lowest number among the batches that still need their ledgers. */
    guint64 (*floor)(gpointer data);
    /* `ledger` is NULL if the ledger is lost. The changes are settled after this, and then `ended`
     * runs. The batch is freed when that returns. */
    void (*judged)(Batch *batch, const Ledger *ledger, gpointer data);
    void (*ended)(Batch *batch, gpointer data);
    Original original;
} BatchOwner;

/* Cuts `changes` down to what fits in one call. */
void batch_fit(const Carrier *carrier, GPtrArray *changes);

/* `changes` are marked as sent. `replayed` says that an earlier mount may have sent them. */
Batch *batch_new(BatchOwner *owner, const GPtrArray *changes, bool replayed);

/* Whether it is between tries, with no call under way. */
bool batch_is_resting(const Batch *batch);

/* Cuts a pause between tries short. */
void batch_hurry(Batch *batch);

/* Tries no more. Close the carrier, then free it. */
void batch_stop(Batch *batch);
void batch_free(Batch *batch);

guint64 batch_number(const Batch *batch);
guint64 batch_bytes(const Batch *batch);
