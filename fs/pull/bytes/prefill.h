/* Fills the cache with whole files and folders, for `islofs --fetch`. */
#pragma once

#include "fs/pull/bytes/fetch.h"
#include "fs/pull/listings/scanner.h"

typedef struct Prefill Prefill;

/* `paths` are relative to the root, as in "./a/b". */
Prefill *prefill_new(Session *session, Scanner *scanner, Fetcher *fetcher,
                     const char *const *paths);
/* Ends what has not been started. */
void prefill_free(Prefill *prefill);

/* Zero once everything is cached, or MUST_WAIT. On failure it is a negative errno, and `why` says
 * what to tell the user. Nothing is fetched unless it all fits. */
int prefill_advance(Prefill *prefill, char **why);

typedef struct {
    guint64 files, bytes;
} PrefillTotals;

/* What is not cached yet. */
PrefillTotals prefill_left(const Prefill *prefill);
