#include "fs/push/plan.h"

#include "cache/tree/programs.h"
#include "cache/write/open_file.h"
#include "cache/write/spill.h"
#include "fs/push/order.h"

/* A batch is packed in memory, and several are under way at once. */
#define MOST_BYTES (16 << 20)
/* How long someone else's barrier lets an editor go on with its save. */
#define BARRIER_PATIENCE (5 * G_TIME_SPAN_SECOND)
#define RECHECK_INTERVAL (50 * G_TIME_SPAN_MILLISECOND)

BacklogTotals plan_mark_blocked(Cache *cache)
{
    BacklogTotals totals = {0};
    g_autoptr(Order) blocked = order_new();
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        change->blocked =
            change->state == CHANGE_SENT ? 0 : (int)order_rank_loosely(blocked, change);
        if (change->state == CHANGE_HELD)
            change->blocked = change->error;
        if (!change->blocked)
            continue;
        order_add(blocked, change, (guint)change->blocked);
        totals.changes++;
        totals.bytes += change->bytes;
    }
    return totals;
}

bool plan_is_sending_salvage(const Backlog *backlog)
{
    for (const GList *item = backlog_first(backlog); item; item = item->next) {
        const Change *change = item->data;
        if (change->state == CHANGE_SENT && (change->error || spill_is_blocked_piece(change)))
            return true;
    }
    return false;
}

GPtrArray *plan_choose_salvage(Cache *cache, bool everything)
{
    GPtrArray *changes = g_ptr_array_new();
    open_file_finish_all(cache);
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (change->error && change->state == CHANGE_READY)
            change_set_state(change, CHANGE_HELD);
    }
    plan_mark_blocked(cache);
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (change->state != CHANGE_DRAFT &&
            (everything || change->blocked || spill_is_blocked_piece(change)))
            g_ptr_array_add(changes, change);
    }
    return changes;
}

/* A draft takes its place in the order only when its file is closed or synced. */
static bool has_no_place(const Change *change)
{
    return change->state == CHANGE_DELIVERED || (change->state == CHANGE_DRAFT && !change->stored);
}

/* `bound` holds the sessions that cannot be passed: those that have ended, and those with a change
 * that the fsync needs. It maps the others that have been met to FALSE. */
static bool may_be_passed(GHashTable *bound, pid_t sid)
{
    gpointer is_bound = NULL;
    if (!g_hash_table_lookup_extended(bound, GINT_TO_POINTER(sid), NULL, &is_bound)) {
        is_bound = GINT_TO_POINTER(!sid || getsid(sid) != sid);
        g_hash_table_insert(bound, GINT_TO_POINTER(sid), is_bound);
    }
    return !is_bound;
}

void plan_spread_urgency(Cache *cache, pid_t sid)
{
    g_autoptr(Order) needed = order_new();
    g_autoptr(GHashTable) bound = g_hash_table_new(NULL, NULL);
    g_hash_table_insert(bound, GINT_TO_POINTER(sid), GINT_TO_POINTER(TRUE));
    bool has_urgent = false;
    bool passes_others = sid != 0;
    for (const GList *item = backlog_last(cache->backlog); item; item = item->prev) {
        Change *change = item->data;
        if (has_no_place(change))
            continue;
        if (change->urgency == URGENCY_FSYNC || order_rank_loosely(needed, change)) {
            change->urgency = URGENCY_FSYNC;
            change_retry(change);
        } else if (has_urgent && !change_is_held(change) && !change_is_piece(change) &&
                   !(passes_others && !change->locks && !change->lock_op &&
                     may_be_passed(bound, change->sid))) {
            change->urgency = MAX(change->urgency, URGENCY_PRECEDES);
        } else {
            continue;
        }
        has_urgent = true;
        order_add(needed, change, 1);
        g_hash_table_insert(bound, GINT_TO_POINTER(change->sid), GINT_TO_POINTER(TRUE));
    }
}

static bool is_spilling_to(const Entry *entry)
{
    return entry && entry->node && entry->node->open && entry->node->open->spill_to == entry;
}

/* Renaming a file to its backup's name is the start of a save, which ends when the new file is
 * closed. Until then later changes pass it, as they pass a draft. The release of a lock must not.
 */
static bool begins_save(const Change *change)
{
    return !change->locks && ((change->flags & CHANGE_BACKUP) ||
                              (change->kind == CHANGE_RENAME && programs_is_backup(change->path)));
}

static bool has_unfinished_successor(const Change *change)
{
    const Node *successor = change->from ? change->from->node : NULL;
    return is_spilling_to(change->from) || (successor && successor->open && successor->open->draft);
}

typedef struct {
    const Cache *cache;
    PlanRequest request;
    gint64 now;
    Plan plan;
    guint64 bytes;
    Order *held;     /* changes that were refused, and those that depend on them */
    Order *skipped;  /* changes that are not under way, and do not join this batch */
    Order *parallel; /* changes under way that this batch need not follow */
} Planner;

/* A file that was renamed aside, or emptied, waits a moment for what is to take its place. */
static bool awaits_successor(const Planner *planner, const Change *change)
{
    gint64 waited = planner->now - change->not_before;
    bool has_barrier = change->urgency == URGENCY_BARRIER;
    if (!change->not_before || change->urgency == URGENCY_FSYNC ||
        (change->urgency && waited > BARRIER_PATIENCE))
        return false;
    if (!begins_save(change) && !backlog_is_latest(change, NULL, NULL))
        return false;
    gint64 delay = planner->request.editor_delay;
    return (waited < 0 && !has_barrier) || has_unfinished_successor(change) ||
           (change->kind == CHANGE_RENAME && delay && waited < delay);
}

/* A change that settles voids the downloads of its file, so a busy log would never be read. */
static bool yields_to_reader(const Cache *cache, const Change *change)
{
    return change->node && change->node->fetches &&
           backlog_totals(cache->backlog).bytes < cache->unsent_limit / 2;
}

static bool must_wait(Planner *planner, const Change *change)
{
    if (!awaits_successor(planner, change) && !yields_to_reader(planner->cache, change))
        return false;
    gint64 due = MAX(change->urgency ? 0 : change->not_before, planner->now + RECHECK_INTERVAL);
    planner->plan.due = planner->plan.due ? MIN(planner->plan.due, due) : due;
    return true;
}

static PlanKind classify(Planner *planner, const Change *change)
{
    if (!change->error && !order_rank_loosely(planner->held, change))
        return change_is_piece(change) ? PLAN_PIECES : PLAN_ORDERED;
    order_add(planner->held, change, 1);
    return PLAN_RETRIES;
}

/* Whether nothing later may join this batch unless the change is in it, or under way before it. */
static bool is_binding(PlanKind wanted, PlanKind kind, const Change *change)
{
    return kind == PLAN_ORDERED && wanted != PLAN_PIECES &&
           (wanted != PLAN_URGENT || change->urgency >= URGENCY_PRECEDES);
}

/* A change that depends on one of another kind that is under way has its batch follow them all. */
static void follow_all(Planner *planner)
{
    GPtrArray *earlier = planner->plan.earlier;
    const Change *last = planner->plan.changes->pdata[planner->plan.changes->len - 1];
    g_ptr_array_set_size(earlier, 0);
    for (const GList *item = backlog_first(planner->cache->backlog); item->data != last;
         item = item->next) {
        Change *change = item->data;
        if (change->state == CHANGE_SENT && !change->is_returning)
            g_ptr_array_add(earlier, change);
    }
}

static bool has_room(Planner *planner, const Change *change)
{
    guint count = planner->plan.changes->len;
    planner->bytes += change->bytes;
    return !count || (count < planner->request.most_changes &&
                      planner->bytes <= MOST_BYTES + MOST_BYTES / 16);
}

Plan plan_choose(const Cache *cache, PlanRequest request)
{
    g_autoptr(Order) held = order_new();
    g_autoptr(Order) skipped = order_new();
    g_autoptr(Order) parallel = order_new();
    Planner planner = {
        cache,   request, g_get_monotonic_time(), {g_ptr_array_new(), g_ptr_array_new()}, 0, held,
        skipped, parallel};
    bool follows_all = false;
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (has_no_place(change))
            continue;
        PlanKind kind = classify(&planner, change);
        bool binds = is_binding(request.kind, kind, change);
        bool is_wanted = request.kind == PLAN_URGENT ? change->urgency >= URGENCY_PRECEDES
                                                     : kind == request.kind;
        if (change->state == CHANGE_SENT && !change->is_returning) {
            if (binds)
                g_ptr_array_add(planner.plan.earlier, change);
            else
                order_add(parallel, change, 1);
            continue;
        }
        bool is_ready = change->state == CHANGE_READY && !change->blocked;
        bool waits = is_ready && (is_wanted || binds) && must_wait(&planner, change);
        if (is_wanted && is_ready && !waits && !order_rank_loosely(skipped, change)) {
            if (!has_room(&planner, change))
                break;
            g_ptr_array_add(planner.plan.changes, change);
            follows_all |= order_rank(parallel, change) != 0;
        } else if (binds && !(waits && begins_save(change))) {
            break;
        } else {
            order_add(skipped, change, 1);
        }
    }
    if (follows_all)
        follow_all(&planner);
    return planner.plan;
}

void plan_clear(Plan *plan)
{
    g_ptr_array_unref(plan->changes);
    g_ptr_array_unref(plan->earlier);
}
