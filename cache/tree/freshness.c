#include "cache/tree/freshness.h"

gint64 freshness_time_left(const Freshness *fresh, guint64 valid_after, gint64 ttl, gint64 now)
{
    if (fresh->unborn)
        return G_MAXINT64;
    return fresh->listed && fresh->scanned > valid_after ? fresh->fresh_at + ttl - now : 0;
}

void freshness_vouch(Freshness *fresh, const Freshness *look)
{
    guint64 scanning = fresh->scanning;
    *fresh = *look;
    fresh->listed = true;
    fresh->scanning = scanning;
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
    fresh->fresh_at = MIN(fresh->fresh_at, time);
}

void freshness_distrust(Freshness *fresh)
{
    fresh->exact = false;
    fresh->scanned = 0;
}

void freshness_lose_names(Freshness *fresh)
{
    fresh->listed = fresh->unborn;
}

void freshness_evict(Freshness *fresh, guint64 tick)
{
    fresh->listed = fresh->exact = false;
    fresh->scanned = MAX(fresh->scanned, tick);
}
