#include "fs/pull/lease_term.h"

#include "fs/base/clock.h"
#include "fs/pull/records.h"

Voucher lease_term_voucher(const LeaseTerm *term, const Carrier *carrier, gint64 ttl)
{
    gint64 waiting_until = term->waiting_until;
    if (waiting_until && term->has_heartbeat)
        waiting_until = MIN(waiting_until, carrier_health(carrier).heartbeat_at + ttl);
    return (Voucher){term->began, term->vouched,
                     term->vouches ? MAX(term->heard_until, waiting_until) : 0};
}

void lease_term_take_report(LeaseTerm *term, Tree *tree, const char *record, guint64 tick,
                            gint64 until, Voucher before)
{
    guint64 epoch = 0;
    guint64 number = 0;
    if (!record_number(&record, &epoch) || !record_number(&record, &number))
        epoch = 0;
    /* A call from before the last change of epoch may tell of the watcher before that. */
    if (epoch != term->epoch && tick < term->began)
        return;
    if (epoch != term->epoch)
        *term =
            (LeaseTerm){term->helper_sum, epoch, number, tree_tick(tree), .vouches = term->vouches};
    if (!epoch || number > term->cursor)
        return;
    for (guint64 id; record_number(&record, &id); number++) {
        Node *node = number >= term->cursor ? tree_find(tree, id) : NULL;
        if (node && node->directory)
            freshness_report(&node->directory->fresh, before, tree_tick(tree), clock_now());
    }
    term->cursor = MAX(term->cursor, number);
    term->vouched = MAX(term->vouched, tick);
    term->heard_until = MAX(term->heard_until, until);
}
