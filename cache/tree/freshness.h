/* How far a directory's cached listing can be believed. Only these functions write it. */
#pragma once

#include "cache/tree/attr.h"

typedef struct {
    bool listed;      /* every name is here, so any other is missing */
    bool exact;       /* and they are those of `listed_as`, so what changed since is enough */
    bool taken_whole; /* no change of ours kept a part of the last listing from being merged */
    bool unborn;      /* made here, and not in the sandbox yet */
    Attr listed_as;
    gint64 since;    /* changes before this second of the sandbox's clock are known */
    guint64 scanned; /* the tick at which the call that last vouched for it began */
    gint64 fresh_at;
    guint64 scanning; /* the tick of the newest call in flight that covers it, or zero */
    guint64 watched;  /* the tick since which the sandbox's watcher is known to have it, or zero */
    guint64 reported; /* the tick at which the watcher's last report of it arrived */
    guint64 leased;   /* the lease had vouched for it up to this tick when that report came */
    bool is_unwatchable;
} Freshness;

/* What a lease says of the listings that were watched after the tick `began`: they are as a call
 * that began at `tick` would have found them, and count as fresh up to the time `until`. */
typedef struct {
    guint64 began, tick;
    gint64 until;
} Voucher;

/* How long it stays fresh, if only calls that began after `valid_after` count. Zero or less if it
 * is not. */
gint64 freshness_time_left(const Freshness *fresh, guint64 valid_after, gint64 ttl, gint64 now);
/* The same, by the lease's word. */
gint64 freshness_lease_left(const Freshness *fresh, Voucher voucher, guint64 valid_after,
                            gint64 now);

/* The watcher has taken the directory, in a call that began at `call` and then listed it. */
void freshness_watch(Freshness *fresh, guint64 call, guint64 tick);
void freshness_refuse_watch(Freshness *fresh);
/* The watcher has seen a change. The listing was true until a moment ago, so it has its ttl left.
 */
void freshness_report(Freshness *fresh, Voucher voucher, guint64 tick, gint64 now);

/* A listing has been merged. `look` has its `exact`, `listed_as`, `since`, `scanned` and
 * `fresh_at`. */
void freshness_vouch(Freshness *fresh, const Freshness *look);

/* The directory was made through the mount, so all of it is known. */
void freshness_make_unborn(Freshness *fresh);
/* The sandbox has it now. Unless it `is_new` there, it may hold anything. */
void freshness_make_born(Freshness *fresh, bool is_new, gint64 now, guint64 tick);

void freshness_begin_scan(Freshness *fresh, guint64 tick);
void freshness_end_scan(Freshness *fresh, guint64 tick);

/* From the mildest doubt to the gravest: the next look must list it whole; it is only as fresh as
 * of `time`; its next use must look; some of its names are not here at all. */
void freshness_loosen(Freshness *fresh);
void freshness_backdate(Freshness *fresh, gint64 time);
void freshness_distrust(Freshness *fresh);
void freshness_lose_names(Freshness *fresh);

/* The listing is dropped. Replies to calls that began before `tick` must not bring it back. */
void freshness_evict(Freshness *fresh, guint64 tick);
