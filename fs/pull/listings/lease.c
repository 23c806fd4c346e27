#include "fs/pull/listings/lease.h"

#include "fs/base/clock.h"
#include "fs/base/gzip.h"
#include "fs/pull/listings/scan.h"
#include "fs/pull/records.h"

/* With the time of the call itself, this stays within the 10 s for which the sandbox counts as seen
 * running, and makes fewer than eight calls a minute. */
#define LONGEST_WAIT (8 * SECOND)
#define WAIT_MARGIN (2 * SECOND)
/* The stream's heartbeat could not keep up with a shorter ttl. */
#define LEAST_TTL (2 * SECOND)
/* Between the starts of two calls of a kind, so that a busy sandbox is followed at a bounded cost.
 * The longer one is for scans of folders that were reported, and that no program watches. */
#define LEAST_GAP (150 * MILLISECOND)
#define UNWATCHED_GAP (800 * MILLISECOND)
/* The list trails a deletion by seconds, and a call that follows one would create a new sandbox. */
#define FAILURE_PAUSE (5 * SECOND)
/* For a watcher that cannot run. The cause may pass. */
#define MOST_FAULTS 3
#define FAULT_PAUSE (600 * SECOND)
/* In one scan, whose merge holds up the loop. */
#define MOST_DIRECTORIES 3000
#define MOST_ENTRIES 40000

struct Lease {
    Session *session;
    const Follower *follower;
    gint64 linger, used_at, failed_at;
    guint timer;
    guint in_vain; /* scans in a row after which it had none of their directories */
    guint faults;  /* scans in a row that the watcher has not answered */
    bool is_stopped;

    /* The scan that is under way, if `scan` is set. */
    Scan *scan;
    GArray *ids;
    Payload *helper;
    char *work;
    gint64 scan_began_at;

    /* The wait that is under way, if `wait_tick` is set. */
    guint64 wait_tick;
    gint64 wait_began_at, wait_ends;
    GCancellable *cancellable;
};

static Tree *tree_of(const Lease *lease)
{
    return lease->session->cache->tree;
}

Lease *lease_new(Session *session, const Follower *follower, gint64 linger)
{
    /* A listing that outlasts the lease gains nothing from it. */
    session->term.vouches = session->ttl >= LEAST_TTL && session->ttl < linger;
    session->term.helper_sum = executor_helper_sum(session->executor);
    return g_memdup2(&(Lease){session, follower, linger, .cancellable = g_cancellable_new()},
                     sizeof(Lease));
}

void lease_stop(Lease *lease)
{
    lease->is_stopped = true;
    g_clear_handle_id(&lease->timer, g_source_remove);
    g_cancellable_cancel(lease->cancellable);
}

void lease_free(Lease *lease)
{
    g_object_unref(lease->cancellable);
    g_free(lease);
}

static bool is_in_use(const Lease *lease)
{
    return lease->session->term.vouches && lease->used_at &&
           clock_now() - lease->used_at < lease->linger;
}

bool lease_is_awake(const Lease *lease)
{
    return !lease->is_stopped && lease->session->term.helper_sum &&
           carrier_health(lease->session->carrier).state != CONNECTION_OFFLINE &&
           (is_in_use(lease) || follower_is_awake(lease->follower));
}

bool lease_is_scanning(const Lease *lease)
{
    return lease->scan != NULL;
}

/* What a walk lists into a full cache is likely to be evicted before it is used again. Returns
 * until when that is assumed to go on, or zero. */
static gint64 overflows_until(const Lease *lease)
{
    const Tree *tree = tree_of(lease);
    bool is_full = tree_used(tree) > tree_capacity(tree) / 8 * 7;
    return is_full ? lease->session->fetched_at + lease->session->ttl / 2 : 0;
}

bool lease_will_cover(const Lease *lease, const Node *directory)
{
    return lease_is_awake(lease) && is_in_use(lease) &&
           !directory->directory->fresh.is_unwatchable && overflows_until(lease) < clock_now();
}

/* Returns whether the watcher has taken the scan's directories, but for those that it names. */
static bool take_added(Lease *lease, GBytes *reply)
{
    Records records = records_begin(reply);
    const char *text = NULL;
    char tag = records_next(&records, &text);
    Session *session = lease->session;
    /* What stops the watcher, such as a lack of inotify instances, need not stop a batch. */
    if (tag == 'H' && g_strv_contains((const char *[]){"missing", "126", "127", NULL}, text))
        executor_take_answer(session->executor, lease->work, lease->helper != NULL, text);
    else
        executor_note_installed(session->executor, lease->work);
    lease->faults = tag == 'Y' ? 0 : lease->faults + 1;
    guint64 number = 0;
    if (tag != 'Y' || !record_number(&text, &number) || number != session->term.epoch)
        return false;
    while (record_number(&text, &number)) {
        Node *node = tree_find(tree_of(lease), number);
        if (node && node->directory)
            freshness_refuse_watch(&node->directory->fresh);
    }
    return true;
}

static void note_failure(Lease *lease, const GError *error)
{
    g_debug("a call of the lease failed: %s", error ? error->message : "no watcher has answered");
    lease->failed_at = clock_now();
    if (error && error->code == CONNECTION_ERROR_UNDELIVERED)
        executor_note_no_room(lease->session->executor);
}

static void on_scanned(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Lease *lease = data;
    Scan *scan = lease->scan;
    if (reply)
        scan_take(scan, reply, scan_tick(scan));
    bool is_added = reply && take_added(lease, reply);
    lease->in_vain++;
    for (guint i = 0; is_added && i < lease->ids->len; i++) {
        Node *node = tree_find(tree_of(lease), g_array_index(lease->ids, guint64, i));
        if (node && scan_had_room_for(scan, node))
            freshness_watch(&node->directory->fresh, scan_tick(scan), tree_tick(tree_of(lease)));
        if (!node || node->directory->fresh.scanned >= scan_tick(scan))
            lease->in_vain = 0;
    }
    if (!is_added)
        note_failure(lease, error);
    g_clear_pointer(&lease->scan, scan_free);
    g_clear_pointer(&lease->ids, g_array_unref);
    g_clear_pointer(&lease->helper, payload_free);
    g_clear_pointer(&lease->work, g_free);
    session_wake(lease->session);
}

/* When the directory should be scanned and handed to the watcher, or zero for never. */
static gint64 time_to_scan(const Lease *lease, const Node *node)
{
    const Session *session = lease->session;
    const Freshness *fresh = &node->directory->fresh;
    bool is_watched = fresh->watched > session->term.began;
    /* A change of ours may have kept the last look from being taken whole. */
    if (!fresh->listed || fresh->unborn || fresh->is_unwatchable ||
        (is_watched && (fresh->taken_whole || session->last_settled < fresh->scanned)))
        return 0;
    bool is_followed = follower_has(lease->follower, node->id);
    /* A batch would have the watcher report again at once, and may be bringing the helper. */
    if (!is_followed && (!is_in_use(lease) || session->batches))
        return 0;
    bool is_new = !fresh->reported && fresh->exact;
    gint64 due = lease->scan_began_at + (is_followed || is_new ? LEAST_GAP : UNWATCHED_GAP);
    return is_followed ? due : MAX(due, overflows_until(lease));
}

/* Returns when the first is due. Once one is, the others come along. */
static gint64 choose_directories(const Lease *lease, GPtrArray *chosen)
{
    gint64 first = G_MAXINT64;
    guint entries = 0;
    for (const GList *item = tree_by_use(tree_of(lease));
         item && chosen->len < MOST_DIRECTORIES && entries < MOST_ENTRIES; item = item->next) {
        Node *node = item->data;
        gint64 due = time_to_scan(lease, node);
        if (!due || !tree_is_attached(tree_of(lease), node))
            continue;
        first = MIN(first, due);
        entries += g_hash_table_size(node->directory->entries);
        g_ptr_array_add(chosen, node);
    }
    return first;
}

static void start_scan(Lease *lease, const GPtrArray *chosen)
{
    Session *session = lease->session;
    Scan *scan = lease->scan = scan_new(session, 0);
    lease->scan_began_at = clock_now();
    lease->ids = g_array_new(FALSE, FALSE, sizeof(guint64));
    g_autoptr(GString) ids = g_string_new(NULL);
    for (guint i = 0; i < chosen->len && scan_add(scan, chosen->pdata[i], false); i++) {
        const Node *node = chosen->pdata[i];
        if (scan_has(scan, node)) {
            g_array_append_val(lease->ids, node->id);
            g_string_append_printf(ids, "%" G_GUINT64_FORMAT " ", node->id);
        }
    }
    Call *call = call_new("lease_scan", CALL_BACKGROUND | CALL_UNASKED);
    call_add_all(call, (const char *[]){session->term.helper_sum, ids->str, NULL});
    scan_want_report(scan);
    g_auto(GStrv) arguments = scan_arguments(scan);
    call_add_optional(call, (const char *const *)arguments);
    lease->work = g_strdup(carrier_health(session->carrier).work);
    GBytes *helper = executor_helper_to_bring(session->executor, lease->work);
    if (helper) {
        g_autoptr(GBytes) packed =
            gzip_pack(g_bytes_get_data(helper, NULL), g_bytes_get_size(helper));
        call->payload = lease->helper = payload_new(packed, false);
    }
    call->cancellable = lease->cancellable;
    carrier_call(session->carrier, call, on_scanned, lease);
}

static void on_waited(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Lease *lease = data;
    const char *text = NULL;
    Records records = reply ? records_begin(reply) : (Records){0};
    /* The answer may have lain unread through a suspend. */
    if (reply && records_next(&records, &text) == 'R')
        session_take_report(lease->session, text, lease->wait_tick,
                            MIN(clock_now(), lease->wait_ends));
    else
        note_failure(lease, error);
    if (records_next(&records, &text) == 'F')
        session_take_space(lease->session, text, lease->wait_tick);
    lease->session->term.waiting_until = 0;
    lease->wait_tick = 0;
    session_wake(lease->session);
}

/* A lease that has run out must hear what it has missed, before silence means anything again. */
static void start_wait(Lease *lease)
{
    Session *session = lease->session;
    ConnectionHealth health = carrier_health(session->carrier);
    gint64 now = lease->wait_began_at = clock_now();
    gint64 margin = MAX(WAIT_MARGIN, 2 * health.round_trip);
    gint64 seconds = CLAMP(session->carrier->timeout - margin, SECOND, LONGEST_WAIT) / SECOND;
    if (session->term.vouches && session->term.heard_until <= now)
        seconds = 0;
    lease->wait_tick = tree_tick(tree_of(lease));
    lease->wait_ends = now + seconds * SECOND + margin;
    session->term.waiting_until = seconds ? lease->wait_ends : 0;
    session->term.has_heartbeat = !health.no_stream;
    /* Not in the background, where downloads could keep it waiting until the lease has run out. */
    Call *call = call_new("lease_wait", CALL_PATIENT | CALL_UNASKED);
    call_add(call, session->term.helper_sum);
    call_add_number(call, session->term.epoch);
    call_add_number(call, session->term.cursor);
    call_add_number(call, (guint64)seconds);
    call->cancellable = lease->cancellable;
    carrier_call(session->carrier, call, on_waited, lease);
}

static gboolean on_timer(gpointer data)
{
    Lease *lease = data;
    lease->timer = 0;
    lease_advance(lease);
    return G_SOURCE_REMOVE;
}

void lease_advance(Lease *lease)
{
    LeaseTerm *term = &lease->session->term;
    bool is_broken = lease->faults >= MOST_FAULTS && clock_now() - lease->failed_at < FAULT_PAUSE;
    term->helper_sum = is_broken ? NULL : executor_helper_sum(lease->session->executor);
    g_clear_handle_id(&lease->timer, g_source_remove);
    term->is_awake = lease_is_awake(lease);
    if (!term->is_awake)
        return;
    gint64 now = clock_now();
    gint64 earliest = lease->failed_at + FAILURE_PAUSE;
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    gint64 scan_due = lease->scan ? G_MAXINT64 : choose_directories(lease, chosen);
    scan_due = MAX(scan_due, earliest);
    if (lease->in_vain >= MOST_FAULTS)
        scan_due = MAX(scan_due, lease->scan_began_at + FAILURE_PAUSE);
    gint64 wait_due = lease->wait_tick || !term->epoch
                          ? G_MAXINT64
                          : MAX(lease->wait_began_at + LEAST_GAP, earliest);
    if (scan_due <= now)
        start_scan(lease, chosen);
    if (wait_due <= now)
        start_wait(lease);
    gint64 next =
        MIN(scan_due > now ? scan_due : G_MAXINT64, wait_due > now ? wait_due : G_MAXINT64);
    if (next < G_MAXINT64)
        lease->timer = clock_after(next - now, on_timer, lease);
}

/* The request that is being answered goes first, and its own call may be what resumes the sandbox.
 */
void lease_note_use(Lease *lease)
{
    bool was_in_use = is_in_use(lease);
    bool is_calling = lease->scan || lease->wait_tick || lease->timer;
    lease->used_at = clock_now();
    if (!was_in_use && !is_calling && lease_is_awake(lease))
        lease->timer = clock_after(LEAST_GAP, on_timer, lease);
}
