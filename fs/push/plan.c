#include "fs/push/plan.h"

#include "cache/backlog/draft.h"
#include "fs/push/order.h"

/* These keep a batch within the argument cap, in memory, and well within the timeout. */
#define MOST_CHANGES 2000
#define MOST_BYTES (48 << 20)
#define MOST_FORKS 1500
/* How long someone else's barrier lets an editor go on with its save. */
#define BARRIER_PATIENCE (5 * G_TIME_SPAN_SECOND)
#define RECHECK_INTERVAL (50 * G_TIME_SPAN_MILLISECOND)

BacklogTotals plan_mark_stuck(Cache *cache)
{
    BacklogTotals totals = {0};
    g_autoptr(Order) stuck = order_new();
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        change->stuck = change->state == CHANGE_SENT ? 0 : (int)order_rank_loosely(stuck, change);
        if (change->state == CHANGE_HELD)
            change->stuck = change->error;
        if (!change->stuck)
            continue;
        order_add(stuck, change, (guint)change->stuck);
        totals.changes++;
        totals.bytes += change->bytes;
    }
    return totals;
}

void plan_spread_urgency(Cache *cache)
{
    g_autoptr(Order) urgent = order_new();
    g_autoptr(GPtrArray) drafts = g_ptr_array_new();
    for (const GList *item = backlog_last(cache->backlog); item; item = item->prev) {
        Change *change = item->data;
        if (change->urgency != URGENCY_FSYNC && !order_rank_loosely(urgent, change))
            continue;
        change->urgency = URGENCY_FSYNC;
        if (!(change->flags & CHANGE_DAMAGED))
            change_retry(change);
        order_add(urgent, change, 1);

        if (change->state == CHANGE_DRAFT)
            g_ptr_array_add(drafts, tree_hold(change->node));
    }
    for (guint i = 0; i < drafts->len; i++) {
        draft_finish(cache, drafts->pdata[i]);
        tree_release(cache->tree, drafts->pdata[i]);
    }
}

static bool is_spilling_to(const Entry *entry)
{
    return entry && entry->node && entry->node->open && entry->node->open->spill_to == entry;
}

/* Whether it would give a spill its name, and a piece has yet to arrive. */
static bool awaits_pieces(const Change *change)
{
    if (change->kind != CHANGE_RENAME || change->stuck || !change_path_is_hidden(change->source))
        return false;
    const GList *piece = g_queue_find(&change->subject->changes, change)->prev;
    return piece && ((const Change *)piece->data)->state != CHANGE_DELIVERED;
}

/* A file renamed aside waits while its successor is written, or while its editor is held up. */
static bool awaits_successor(const Cache *cache, const Change *change, PlanFilter filter,
                             gint64 now)
{
    gint64 waited = now - change->not_before;
    if (!change->not_before || change->urgency == URGENCY_FSYNC ||
        (change->urgency && waited > BARRIER_PATIENCE))
        return false;
    const Change *successor =
        change->from ? backlog_find(cache->backlog, change->from->last_change) : NULL;
    return (waited < 0 && !change->urgency) ||
           (successor && (successor->state == CHANGE_DRAFT ||
                          (successor != change && awaits_pieces(successor)))) ||
           is_spilling_to(change->from) ||
           (change->kind == CHANGE_RENAME && filter.editor_delay && waited < filter.editor_delay);
}

/* A change that settles voids the downloads of its file, so a busy log would never be read. */
static bool yields_to_reader(const Cache *cache, const Change *change)
{
    return change->node && change->node->fetches &&
           backlog_totals(cache->backlog).bytes < cache->unsent_limit / 2;
}

static bool passes(const Change *change, PlanFilter filter)
{
    return !(filter.only_urgent && change->urgency != URGENCY_FSYNC) &&
           !(filter.only_wanted && !change->urgency) &&
           !(filter.only_small && change->bytes > PLAN_BULK_BYTES) &&
           (!change->error || filter.retries);
}

/* Roughly. Changes that share a command with their neighbours count for nothing. */
static guint forks_of(const Change *change, bool follows_another)
{
    guint ranges = change->layer ? change->layer->written.count : 0;
    guint own = change->kind == CHANGE_PATCH ? 4 + ranges
                : change->kind == CHANGE_ATTR || change->kind == CHANGE_LINK ||
                        change->kind == CHANGE_RENAME
                    ? 1
                    : (ranges > 1 ? ranges : 0);
    return own + (follows_another ? 4 : 0);
}

Plan plan_choose(const Cache *cache, PlanFilter filter)
{
    Plan plan = {.changes = g_ptr_array_new()};
    g_autoptr(Order) staying = order_new();
    gint64 now = g_get_monotonic_time();
    guint64 bytes = 0;
    guint forks = 0;
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (change->stuck || change->state == CHANGE_HELD || change->state == CHANGE_DELIVERED)
            continue;
        bool waits =
            change->state != CHANGE_SENT &&
            (awaits_successor(cache, change, filter, now) || yields_to_reader(cache, change));
        if (waits) {
            gint64 due = MAX(change->urgency ? 0 : change->not_before, now + RECHECK_INTERVAL);
            plan.due = plan.due ? MIN(plan.due, due) : due;
        }
        if (change->state == CHANGE_SENT || change->state == CHANGE_DRAFT || waits ||
            !passes(change, filter) || order_rank(staying, change)) {
            order_add(staying, change, 1);
            continue;
        }
        bytes += change->bytes;
        forks += forks_of(change, change->subject && change->subject->changes.head->data != change);
        if (plan.changes->len &&
            (plan.changes->len == MOST_CHANGES || bytes > MOST_BYTES || forks > MOST_FORKS))
            break;
        g_ptr_array_add(plan.changes, change);
    }
    return plan;
}
