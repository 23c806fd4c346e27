/* Decides when a call that keeps failing is given up. */
#pragma once

#include "fs/carrier/carrier.h"

typedef struct {
    gint64 since;
    guint failures;
} Retry;

/* Call it before each try. Time asleep does not count: the network returns after the machine. */
static inline void retry_begin(Retry *retry)
{
    if (!retry->failures)
        retry->since = g_get_monotonic_time();
}

/* A call that hung has used the whole timeout, and still gets one more try. */
static inline bool retry_allows(Retry *retry, const Carrier *carrier, const GError *error)
{
    return g_error_matches(error, LINK_ERROR, LINK_ERROR_FAILED) &&
           (++retry->failures < 2 || g_get_monotonic_time() - retry->since < carrier->timeout);
}
