/* Decides when a call that keeps failing is given up. Once the command runs, it never is. */
#pragma once

#include "fs/carrier/carrier.h"

/* Shared by all the calls for one command. */
typedef struct {
    const char *sandbox;
    gint64 timeout;
    bool has_started; /* the sandbox has said so */
    bool has_told;    /* the user, of an outage */
} Patience;

typedef struct {
    gint64 since;
    guint failures;
} Retry;

/* Call it before each try. */
void retry_begin(Retry *retry);

/* For a call that failed. Says once that it is waiting, if that takes long. */
bool retry_allows(Retry *retry, Patience *patience, const GError *error);

/* For an answer that is of no use, which waiting is unlikely to cure. */
bool retry_allows_briefly(Retry *retry, const Patience *patience);

/* How long to rest before the next try. */
gint64 retry_pause(const Retry *retry);
