/* Chooses the changes for the next batch. */
#pragma once

#include "cache/cache.h"

/* A change with more bytes than this is bulk, and may travel apart from the small ones. */
#define PLAN_BULK_BYTES (1 << 20)

typedef struct {
    bool only_urgent, only_wanted, only_small;
    bool retries;        /* held changes that are due a try may go too */
    gint64 editor_delay; /* how long an editor in the middle of a save may be held up just now */
} PlanFilter;

typedef struct {
    GPtrArray *changes;
    gint64 due; /* the monotonic time at which a waiting change can go, or zero */
} Plan;

Plan plan_choose(const Cache *cache, PlanFilter filter);

/* Sets `stuck` on every change that is held, or depends on one that is. Returns their count and
 * bytes. */
BacklogTotals plan_mark_stuck(Cache *cache);

/* Makes urgent whatever an urgent change depends on. */
void plan_spread_urgency(Cache *cache);
