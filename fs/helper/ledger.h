/* The record of how far a batch has got, which is also the reply to the daemon.
 *
 * A batch runs at most once: only the call that finds its ledger empty may run it. Any later call
 * prints the ledger again. docs/internals/protocol.md lists the records. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *work;
    int fd;
} Ledger;

typedef enum {
    LEDGER_EMPTY,
    LEDGER_ENDED,
    LEDGER_OBSOLETE, /* the daemon has had its answer, and this call is a late one */
} LedgerState;

/* Removes the ledgers below `floor`. Late calls for those batches then do nothing. */
void ledger_raise_floor(const char *work, long long floor);

typedef enum {
    EARLIER_WHOLE,
    EARLIER_STOPPED,
    EARLIER_PENDING,
} Earlier;

/* Waits for up to `seconds` until the batches listed in `numbers` have ended. */
Earlier ledger_await(const char *work, const char *numbers, int seconds);

/* Opens and locks the ledger. One whose executor was killed is ended as interrupted. */
LedgerState ledger_open(Ledger *ledger, const char *work, long long batch);

/* Appends one record. Nothing may happen unrecorded, so on failure it ends the program. */
void ledger_note(const Ledger *ledger, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints the ledger, and unlocks it. */
void ledger_reply(const Ledger *ledger);
