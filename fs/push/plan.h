/* Chooses the changes for the next batch, and the batches that must run before it.
 *
 * Changes are applied in the order of the backlog, which is the order in which they were completed.
 * So a batch is a run of consecutive changes, and waits in the sandbox for those before it. Three
 * kinds of change stand outside that order, and each travels in batches of its own. */
#pragma once

#include "cache/cache.h"

typedef enum {
    PLAN_ORDERED,
    PLAN_URGENT,  /* what an fsync or a lock waits for, which may pass another session's changes */
    PLAN_RETRIES, /* held changes that are due another try, and those that depend on them */
    PLAN_PIECES,  /* of large files, which nothing can see before they get their names */
} PlanKind;

typedef struct {
    PlanKind kind;
    guint most_changes;
    gint64 editor_delay; /* how long an editor in the middle of a save may be held up just now */
} PlanRequest;

typedef struct {
    GPtrArray *changes;
    GPtrArray *earlier; /* the changes under way that these must follow, in order */
    gint64 due;         /* the monotonic time at which a waiting change can go, or zero */
} Plan;

Plan plan_choose(const Cache *cache, PlanRequest request);
void plan_clear(Plan *plan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

/* Sets `blocked` on every change that is held, or depends on one that is. Returns their count and
 * bytes. */
BacklogTotals plan_mark_blocked(Cache *cache);

/* What a salvage takes: all that is held or depends on that, or `everything`. */
GPtrArray *plan_choose_salvage(Cache *cache, bool everything);

/* Makes urgent whatever must be applied before an urgent change. For an fsync, pass its caller's
 * `sid`: the changes of other sessions that still exist then stay behind, unless they were
 * made under a lock. Otherwise pass zero. */
void plan_spread_urgency(Cache *cache, pid_t sid);
/* Whether a change that salvage would take is in a batch that is under way. */
bool plan_is_sending_salvage(const Backlog *backlog);
