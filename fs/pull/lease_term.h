/* The term of a lease: until when the sandbox's watcher vouches for the listings that it watches,
 * and how much of its reports has been taken in. lease.h makes the calls that keep it up. */
#pragma once

#include "cache/tree/tree.h"
#include "fs/carrier/carrier.h"

typedef struct {
    const char *helper_sum; /* NULL while the helper cannot run */
    guint64 epoch;          /* of the watcher, or zero if there is none */
    guint64 cursor;         /* how many of its reports have been taken in */
    guint64 began;          /* a tick: what was watched before it is not any more */
    guint64 vouched;        /* the tick of the newest call that has brought all reports */
    gint64 heard_until;     /* the last report counts for this long */
    gint64 waiting_until;   /* and so does the silence of the call that waits for the next */
    bool
        has_heartbeat; /* that call is on the stream, which shows whether the connection is alive */
    bool is_awake;     /* the lease is making calls */
    bool vouches;      /* as opposed to serving only the events of watched folders */
} LeaseTerm;

/* What the lease says of the listings that it covers, at this moment. */
Voucher lease_term_voucher(const LeaseTerm *term, const Carrier *carrier, gint64 ttl);
/* Takes the body of an R record. Its call began at `tick`, and its answer counts up to `until`.
 * `before` is the voucher from before that answer. */
void lease_term_take_report(LeaseTerm *term, Tree *tree, const char *record, guint64 tick,
                            gint64 until, Voucher before);
