#include "fs/push/barrier.h"

#include "cache/write/draft.h"
#include "cache/write/open_file.h"
#include "fs/push/order.h"
#include "fs/push/plan.h"

#include <errno.h>

static bool is_own(const Barrier *barrier, const Change *change)
{
    return barrier->after && change->number > barrier->after && change->number <= barrier->asked_at;
}

static bool concerns(const Barrier *barrier, const Node *file, const Change *change)
{
    if (change->born > barrier->upto || change->state == CHANGE_DELIVERED)
        return false;
    if (barrier->general || is_own(barrier, change) || (file && change->node == file))
        return true;
    if (!file || (change->kind != CHANGE_RENAME && change->kind != CHANGE_MKDIR))
        return false;
    for (const Entry *entry = tree_visible_name(file); entry; entry = entry->parent->names) {
        if (change->node == entry->parent)
            return true;
    }
    return false;
}

/* Only a try that begins after the barrier can fail it. That goes for what it depends on, too. */
static void doubt_earlier_tries(const Cache *cache, const Barrier *barrier, const Node *file)
{
    g_autoptr(Order) needed = order_new();
    for (const GList *item = backlog_last(cache->backlog); item; item = item->prev) {
        Change *change = item->data;
        if (!concerns(barrier, file, change) && !order_rank_loosely(needed, change))
            continue;
        change_doubt_refusal(change);
        if (!barrier->general)
            order_add(needed, change, 1);
    }
}

static int finish_drafts(Cache *cache, const Barrier *barrier, Node *file)
{
    return barrier->general ? open_file_finish_all(cache) : file ? draft_finish(cache, file) : 0;
}

int barrier_begin(Pusher *pusher, Barrier *barrier)
{
    const Session *session = push_session(pusher);
    Cache *cache = session->cache;
    Node *file = tree_find(cache->tree, barrier->file);
    int result = finish_drafts(cache, barrier, file);
    if (!barrier->asked_at)
        barrier->asked_at = journal_next_number(cache->journal);
    /* On a full local disk, sending what is journalled makes room for the rest. */
    if (result) {
        barrier->tried_at = session->last_settled;
        push_now(pusher);
        return push_is_sending(pusher) ? 0 : result;
    }
    barrier->upto = journal_next_number(cache->journal);
    Change *last_inside = NULL;
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (!concerns(barrier, file, change))
            continue;
        if (change->at && change->at->parent == file)
            last_inside = change;
        change->urgency = MAX(change->urgency, barrier->general ? URGENCY_BARRIER : URGENCY_FSYNC);
        change->durable |= barrier->durable && change->node == file;
        change->has_caller |= is_own(barrier, change);
    }
    if (last_inside)
        last_inside->durable |= barrier->durable;
    doubt_earlier_tries(cache, barrier, file);
    if (barrier->general)
        push_retry_held(pusher);
    else
        plan_spread_urgency(cache, barrier->sid);
    push_now(pusher);
    return 0;
}

/* One refusal since the barrier began is its answer, whatever tries others have asked for since. */
static bool has_failed(const Barrier *barrier, const Change *change)
{
    return change->error && (change->refused_in > barrier->upto || change->state == CHANGE_HELD);
}

int barrier_check(Pusher *pusher, Barrier *barrier, const Change **refused)
{
    const Session *session = push_session(pusher);
    bool awaits_room =
        barrier->asked_at && barrier->tried_at == session->last_settled && push_is_sending(pusher);
    int result = barrier->upto || awaits_room ? 0 : barrier_begin(pusher, barrier);
    if (result || !barrier->upto)
        return result ? result : MUST_WAIT;
    const Node *file = tree_find(session->cache->tree, barrier->file);
    const Change *failure = NULL;
    int failure_error = 0;
    g_autoptr(Order) failed = order_new();
    for (const GList *item = backlog_first(session->cache->backlog); item; item = item->next) {
        const Change *change = item->data;
        int error =
            has_failed(barrier, change) ? change->error : (int)order_rank_loosely(failed, change);
        if (error)
            order_add(failed, change, (guint)error);
        /* A lock that cannot be released lapses, so nobody need wait out an outage for that. */
        bool will_lapse = change->lock_op && !is_own(barrier, change) &&
                          carrier_health(session->carrier).state != CONNECTION_UP;
        if (will_lapse || !concerns(barrier, file, change))
            continue;
        /* A call takes its own change back when it fails, which it cannot during a try. */
        if (!error || (change->state == CHANGE_SENT && (!change->error || is_own(barrier, change))))
            return carrier_health(session->carrier).state == CONNECTION_GONE ? -EHOSTDOWN
                                                                             : MUST_WAIT;
        if (!failure) {
            failure = change;
            failure_error = error;
        }
    }
    if (refused)
        *refused = failure;
    return -failure_error;
}

void barrier_take_back(Pusher *pusher, const Barrier *barrier)
{
    const Session *session = push_session(pusher);
    g_autoptr(GPtrArray) failed = g_ptr_array_new();
    plan_mark_blocked(session->cache);
    for (const GList *item = backlog_first(session->cache->backlog); item; item = item->next) {
        Change *change = item->data;
        if (is_own(barrier, change) && change->blocked && change->state != CHANGE_SENT &&
            change->state != CHANGE_DRAFT && change->born > barrier->after)
            g_ptr_array_add(failed, change);
    }
    backlog_discard(session->cache->backlog, failed);
}

int barrier_keep_locally(Pusher *pusher, const Barrier *barrier)
{
    Cache *cache = push_session(pusher)->cache;
    Node *file = tree_find(cache->tree, barrier->file);
    int result = finish_drafts(cache, barrier, file);
    push_soon(pusher);
    if (result || !barrier->durable)
        return result;
    const GList *last = barrier->general     ? backlog_last(cache->backlog)
                        : file && file->base ? file->base->changes.tail
                                             : NULL;
    for (const GList *item = last; item && !result; item = item->prev) {
        Change *change = item->data;
        change->durable |= !barrier->general;
        result = change->layer ? layer_flush(change->layer) : 0;
    }
    return result ? result : journal_flush(cache->journal);
}
