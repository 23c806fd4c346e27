/* Reads the reply of apply.sh. */
#pragma once

#include "cache/backlog/backlog.h"
#include "fs/push/manifest.h"

typedef enum {
    LEDGER_SENSELESS,
    LEDGER_FINISHED,
    LEDGER_NEEDS_BLOB,
    LEDGER_OBSOLETE, /* the sandbox has dropped this batch's ledger */
} LedgerState;

typedef struct {
    const Change *change;
    const char *copy;
} LedgerConflict;

/* Its strings point into the reply. */
typedef struct {
    LedgerState state;
    guint64 room;      /* free bytes where the blob should go */
    GArray *outcomes;  /* one for each task */
    GArray *conflicts; /* LedgerConflict */
    const char *space; /* the body of an F record, or NULL */
    gsize length;      /* where the reply of a scan that rode along begins */
} Ledger;

Ledger ledger_read(GBytes *reply, const GArray *tasks);
void ledger_clear(Ledger *ledger);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Ledger, ledger_clear)
