#include "fs/locks/renewal.h"

#include "fs/base/clock.h"
#include "fs/pull/records.h"

/* After 10 s of silence, a call by the CLI must first read the list of sandboxes. */
#define LONGEST_INTERVAL (8 * SECOND)
#define RETRY_PAUSE (250 * MILLISECOND)

struct Renewal {
    Session *session;
    const Pusher *pusher;
    const GQueue *locks;
    gint64 linger, used_at, failed_at;
    guint timer;
    bool is_stopped;
    /* Of the call that is under way, if `asked` is set. */
    GPtrArray *asked;
    gint64 began_at;
    struct timespec began_time;
};

static void schedule(Renewal *renewal);

Renewal *renewal_new(Session *session, const Pusher *pusher, const GQueue *locks, gint64 linger)
{
    return g_memdup2(&(Renewal){session, pusher, locks, linger}, sizeof(Renewal));
}

void renewal_stop(Renewal *renewal)
{
    renewal->is_stopped = true;
    g_clear_handle_id(&renewal->timer, g_source_remove);
}

void renewal_free(Renewal *renewal)
{
    g_free(renewal);
}

gint64 renewal_interval(const Renewal *renewal)
{
    return MIN(renewal->session->carrier->timeout / 3, LONGEST_INTERVAL);
}

bool renewal_is_active(const Renewal *renewal)
{
    /* A request that waits for a renewal counts as a use, even under linger=0. */
    return !renewal->is_stopped &&
           (clock_now() - renewal->used_at < MAX(renewal->linger, RETRY_PAUSE) ||
            push_is_calling(renewal->pusher));
}

bool renewal_is_current(const Renewal *renewal, const Lock *lock)
{
    return lock->is_held && clock_now() - lock->renewed_at < renewal->session->carrier->timeout;
}

static GHashTable *read_tokens(GBytes *reply, guint most)
{
    GHashTable *tokens = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    Records records = records_begin(reply);
    const char *text = NULL;
    for (guint64 token; g_hash_table_size(tokens) < most && records_next(&records, &text);) {
        if (record_number(&text, &token))
            g_hash_table_add(tokens, g_memdup2(&token, sizeof token));
    }
    return tokens;
}

static void on_renewed(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Renewal *renewal = data;
    GPtrArray *asked = g_steal_pointer(&renewal->asked);
    g_autoptr(GHashTable) held = reply ? read_tokens(reply, asked->len) : NULL;
    for (guint i = 0; held && i < asked->len; i++) {
        Lock *lock = asked->pdata[i];
        /* A step that has confirmed it since knows better. */
        if (lock->renewed_at > renewal->began_at)
            continue;
        if (g_hash_table_contains(held, &lock->token)) {
            lock->renewed_at = renewal->began_at;
            lock->renewed = renewal->began_time;
        } else {
            lock_note_lapse(lock);
        }
    }
    g_ptr_array_unref(asked);
    renewal->failed_at = reply ? 0 : clock_now();
    schedule(renewal);
    session_wake(renewal->session);
}

/* When the next call is due, or zero if there is nothing to renew. */
static gint64 next_due(const Renewal *renewal)
{
    gint64 oldest = G_MAXINT64;
    for (const GList *item = renewal->locks->head; item; item = item->next) {
        const Lock *lock = item->data;
        if (lock->is_held)
            oldest = MIN(oldest, lock->renewed_at);
    }
    if (oldest == G_MAXINT64 || !renewal_is_active(renewal) ||
        carrier_health(renewal->session->carrier).state == CONNECTION_GONE)
        return 0;
    return MAX(oldest + renewal_interval(renewal), renewal->failed_at + RETRY_PAUSE);
}

static gboolean on_timer(gpointer data)
{
    Renewal *renewal = data;
    gint64 due = next_due(renewal);
    renewal->timer = 0;
    if (!due || due > clock_now()) {
        schedule(renewal);
        return G_SOURCE_REMOVE;
    }
    Call *call =
        call_new("renew_locks",
                 clock_now() - renewal->used_at < RETRY_PAUSE ? CALL_WAITED_ON : CALL_UNASKED);
    renewal->asked = g_ptr_array_new_with_free_func((GDestroyNotify)lock_unref);
    renewal->began_at = clock_now();
    renewal->began_time = cache_time(renewal->session->cache);
    for (const GList *item = renewal->locks->head; item; item = item->next) {
        Lock *lock = item->data;
        if (!lock->is_held)
            continue;
        g_ptr_array_add(renewal->asked, lock_ref(lock));
        call_add_number(call, lock->token);
    }
    carrier_call(renewal->session->carrier, call, on_renewed, renewal);
    return G_SOURCE_REMOVE;
}

/* GLib's timers stand still during a suspend, so one that is overdue is replaced. */
static void schedule(Renewal *renewal)
{
    gint64 due = renewal->asked ? 0 : next_due(renewal);
    if (!due || (renewal->timer && due > clock_now() - SECOND))
        return;
    g_clear_handle_id(&renewal->timer, g_source_remove);
    renewal->timer = clock_after(due - clock_now(), on_timer, renewal);
}

void renewal_note_use(Renewal *renewal)
{
    renewal->used_at = clock_now();
    schedule(renewal);
}
