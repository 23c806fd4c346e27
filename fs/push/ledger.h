/* Reads an executor's reply. It comes from the sandbox, so nothing in it is trusted. */
#pragma once

#include "cache/backlog/change.h"

typedef enum {
    LEDGER_SENSELESS,
    LEDGER_ENDED,
    LEDGER_NEEDS_PAYLOAD,
    LEDGER_QUEUED,   /* an earlier batch had not ended in the time allowed */
    LEDGER_OBSOLETE, /* the sandbox has dropped this batch's ledger */
} LedgerState;

typedef enum {
    REPORT_NOT_RUN,
    REPORT_BEGUN, /* and its executor was killed, so it may have run */
    REPORT_FAILED,
    REPORT_DONE,
} ReportState;

/* What was at a path. A mode of zero stands for nothing. */
typedef struct {
    Attr attr;
    const char *digest; /* or NULL */
} Sighting;

/* All that the ledger says of one change. */
typedef struct {
    Change *change;
    ReportState state;
    Attr before, after; /* the file at its path as its step began, and the one that it left */
    bool differed;      /* only a ledger of 0.2.1 says so itself */
    bool is_partial;    /* it failed after it had begun to write in place */
    bool knows_arrived;
    guint64 arrived;
    bool flushed, flush_failed;
    LockAnswer lock_answer; /* of a CHANGE_LOCK */

    /* The rest is about a change that is not done. */
    bool is_taken_back; /* it ran, but is to be sent again */
    bool guard_failed;
    Sighting found, source;
    const char *probe; /* the digest of the ranges that it writes */
    int error;
    const char *cause;
} Report;

typedef struct {
    const Change *change;
    const char *copy;
} LedgerConflict;

/* Most of its strings point into the reply. */
typedef struct {
    LedgerState state;
    bool is_whole, was_interrupted;
    bool lacks_root;          /* the mounted directory cannot be entered */
    GArray *reports;          /* one for each change */
    GArray *conflicts;        /* LedgerConflict */
    GHashTable *lapsed;       /* the Locks of its changes that the sandbox did not have */
    const char *space;        /* the figures of the workspace, or of the work directory if the
                                 payload is needed; NULL if there are none */
    const char *helper_fault; /* why the helper did not answer, or NULL */
    GStringChunk *causes;     /* made printable */
    gsize length;             /* where the reply of a scan that rode along begins */
} Ledger;

Ledger ledger_read(GBytes *reply, const GPtrArray *changes);
void ledger_clear(Ledger *ledger);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Ledger, ledger_clear)
