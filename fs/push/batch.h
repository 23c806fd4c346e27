/* Carries batches to the sandbox, and tries each until the ledger there gives its outcome.
 *
 * A batch may leave while earlier ones are under way. It then waits for them in the sandbox, and
 * runs only if they ran whole, so keeping the order costs no round trip. Batches are settled here
 * in the same order, whichever reply comes first. */
#pragma once

#include "fs/pull/listings/scanner.h"
#include "fs/push/ledger.h"
#include "fs/push/payload/original.h"
#include "fs/push/plan.h"

typedef struct Batch Batch;

/* What the batches of one mount share. */
typedef struct {
    Session *session;
    Scanner *scanner;
    GPtrArray *batches; /* under way, oldest first */
    gpointer data;
    /* Runs just before the outcomes are settled, and perhaps twice for one batch. */
    void (*judged)(const GArray *outcomes, const GArray *conflicts, gpointer data);
    void (*ended)(gpointer data);
    gint64 progress_at; /* when a batch, or part of one, last arrived */
    guint most_changes; /* in one batch; fewer after one was too large to deliver */
    Original original;
} BatchOwner;

#define BATCH_MOST_CHANGES 4000

/* The plan's changes are marked as sent. */
void batch_start(BatchOwner *owner, PlanKind kind, const Plan *plan);

/* Learns what became of a batch that an earlier mount sent. It is cancelled if it has not begun. */
void batch_recall(BatchOwner *owner, GPtrArray *changes);

PlanKind batch_kind(const Batch *batch);
/* About how many of the bytes of its changes have reached the sandbox. */
guint64 batch_arrived(const Batch *batch);

/* Whether it is between tries, with no call under way. */
bool batch_is_resting(const Batch *batch);

/* Cuts a pause between tries short. */
void batch_hurry(Batch *batch);

/* Tries no more. Close the carrier, then free it. */
void batch_stop(Batch *batch);
void batch_free(Batch *batch);
