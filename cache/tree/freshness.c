#include "cache/tree/freshness.h"

gint64 freshness_time_left(const Freshness *fresh, guint64 valid_after, gint64 ttl, gint64 now)
{
    if (fresh->unborn)
        return G_MAXINT64;
    bool is_valid = fresh->listed && MAX(fresh->scanned, fresh->leased) > valid_after;
    return is_valid ? fresh->fresh_at + ttl - now : 0;
}

gint64 freshness_lease_left(const Freshness *fresh, Voucher voucher, guint64 valid_after,
                            gint64 now)
{
    bool is_leased = fresh->listed && fresh->taken_whole && fresh->watched > voucher.began;
    return is_leased && MAX(voucher.tick, fresh->scanned) > valid_after ? voucher.until - now : 0;
}

void freshness_watch(Freshness *fresh, guint64 call, guint64 tick)
{
    /* Another call's listing may be from before the watch. */
    if (fresh->scanned == call && fresh->reported < call && !fresh->is_unwatchable)
        fresh->watched = tick;
}

void freshness_refuse_watch(Freshness *fresh)
{
    fresh->is_unwatchable = true;
    fresh->watched = 0;
}

void freshness_report(Freshness *fresh, Voucher voucher, guint64 tick, gint64 now)
{
    if (freshness_lease_left(fresh, voucher, 0, now) > 0) {
        fresh->leased = voucher.tick;
        fresh->fresh_at = now;
    }
    fresh->watched = 0;
    fresh->reported = tick;
}

void freshness_vouch(Freshness *fresh, const Freshness *look)
{
    /* A call that began before the watch may have looked before it too. */
    if (look->scanned < fresh->watched)
        fresh->watched = 0;
    /* A mode or a missing folder may be what the watcher has stumbled over. */
    fresh->is_unwatchable &= time_equal(fresh->listed_as.ctime, look->listed_as.ctime);
    fresh->listed = true;
    fresh->unborn = false;
    fresh->exact = fresh->taken_whole = look->exact;
    fresh->listed_as = look->listed_as;
    fresh->since = look->since;
    fresh->scanned = look->scanned;
    fresh->fresh_at = look->fresh_at;
}

void freshness_make_unborn(Freshness *fresh)
{
    fresh->listed = fresh->unborn = true;
}

void freshness_make_born(Freshness *fresh, bool is_new, gint64 now, guint64 tick)
{
    fresh->unborn = false;
    fresh->fresh_at = now;
    fresh->scanned = tick;
    fresh->listed &= is_new;
}

void freshness_begin_scan(Freshness *fresh, guint64 tick)
{
    fresh->scanning = tick;
}

void freshness_end_scan(Freshness *fresh, guint64 tick)
{
    if (fresh->scanning == tick)
        fresh->scanning = 0;
}

void freshness_loosen(Freshness *fresh)
{
    fresh->exact = false;
}

void freshness_backdate(Freshness *fresh, gint64 time)
{
    fresh->exact = false;
    fresh->watched = 0;
    fresh->fresh_at = MIN(fresh->fresh_at, time);
}

void freshness_distrust(Freshness *fresh)
{
    fresh->exact = false;
    fresh->scanned = fresh->watched = fresh->leased = 0;
}

void freshness_lose_names(Freshness *fresh)
{
    fresh->listed = fresh->unborn;
    fresh->watched = 0;
}

void freshness_evict(Freshness *fresh, guint64 tick)
{
    fresh->listed = fresh->exact = false;
    fresh->watched = 0;
    fresh->scanned = MAX(fresh->scanned, tick);
}
