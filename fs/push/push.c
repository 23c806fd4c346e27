#include "fs/push/push.h"

#include "cache/backlog/fold.h"
#include "cache/backlog/prune.h"
#include "cache/write/draft.h"
#include "cache/write/open_file.h"
#include "cache/write/spill.h"
#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/pull/listings/scanner.h"
#include "fs/push/batch.h"
#include "fs/push/plan.h"

#include <errno.h>

/* Of each kind: one that runs, and one that travels meanwhile. */
#define MOST_BATCHES 2
/* Only the end of a batch shows progress, and the shell needs milliseconds for each change. */
#define MOST_IN_SHELL_BATCH 250
/* A batch leaves when changes pause for this long, and at the latest after a share of a call. */
#define QUIET (8 * MILLISECOND)
#define LEAST_GATHERING (40 * MILLISECOND)
/* Each batch costs both sides some processor time, so a long burst of changes gathers for longer.
 */
#define LONGEST_GATHERING (500 * MILLISECOND)
#define BURST_GAP (150 * MILLISECOND)
/* Covers the start of git's next child process. */
#define LONGEST_LINGER (300 * MILLISECOND)
#define DRAFT_INTERVAL (250 * MILLISECOND)
#define JOURNAL_RETRY SECOND
#define HELD_RETRY (10 * SECOND)
/* Bounds the memory of the backlog, and the time to plan a batch. */
#define MOST_CHANGES 20000
/* A file this small is let past a bulk copy that has filled the backlog. */
#define SMALL_FILE (256 << 10)

struct Pusher {
    Session *session;
    BatchOwner owner;
    Conflicts *conflicts;
    guint timer, draft_timer;
    gint64 first_change_at, last_change_at, launched_at, retried_at, editor_waited_at;
    gint64 burst_began_at, linger_until;
    gint64 editor_pause;   /* how long after a wait it may take to go on with the save */
    BacklogTotals blocked; /* as of the last launch */
    bool is_behind;        /* the last launch left changes that were ready */
    bool editor_waits, frees_space, grants_rights, stopped;
};

static void launch(Pusher *pusher);
static void launch_after(Pusher *pusher, gint64 delay);
static void launch_kind(Pusher *pusher, PlanKind kind);

/* Call in the order in which the changes ran, since a later one may move a copy's folder. */
static void note_conflicts(Pusher *pusher, const GArray *conflicts, const Outcome *outcome)
{
    const Change *change = outcome->change;
    for (guint i = 0; conflicts && i < conflicts->len; i++) {
        const LedgerConflict *conflict = &g_array_index(conflicts, LedgerConflict, i);
        if (conflict->change == change) {
            conflicts_add(pusher->conflicts, change->path, conflict->copy);
            session_invalidate(pusher->session);
        }
    }
    if (outcome->applied && change->kind == CHANGE_RENAME && S_ISDIR(change->mode))
        conflicts_follow(pusher->conflicts, change->source, change->path);
}

static void log_outcome(const Outcome *outcome)
{
    const Change *change = outcome->change;
    bool stays = change->kind == CHANGE_RMDIR && outcome->applied && outcome->differed;
    bool is_newly_held = outcome->error && outcome->error != change->error && !outcome->again &&
                         !outcome->lost && !(change->flags & CHANGE_EXCLUSIVE);
    if (!stays && !is_newly_held)
        return;
    g_autofree char *path = text_printable(change_shown_path(change->path));
    if (stays)
        g_message("%s stays, since the sandbox has put files in it", path);
    else
        g_message("holding %s of %s: %s; see `islofs --status`", change_kind_name(change->kind),
                  path, outcome->cause);
}

static void on_judged(const GArray *outcomes, const GArray *conflicts, gpointer data)
{
    Pusher *pusher = data;
    for (guint i = 0; i < outcomes->len; i++) {
        const Outcome *outcome = &g_array_index(outcomes, Outcome, i);
        const Change *change = outcome->change;
        note_conflicts(pusher, conflicts, outcome);
        log_outcome(outcome);
        pusher->frees_space |= outcome->applied && change->kind == CHANGE_UNLINK;
        pusher->grants_rights |= outcome->applied && change_opens_directory(change);
    }
}

static void mark_retries(Pusher *pusher, int only_error)
{
    const Backlog *backlog = pusher->session->cache->backlog;
    pusher->retried_at = clock_now();
    for (const GList *item = backlog_first(backlog); item && backlog_totals(backlog).held;
         item = item->next) {
        Change *change = item->data;
        if (change->error && !(change->flags & (CHANGE_DAMAGED | CHANGE_EXCLUSIVE)) &&
            (!only_error || change->error == only_error)) {
            change_retry(change);
            change_doubt_refusal(change);
            /* Its cause may be gone, so a barrier waits for this try too. */
            if (only_error)
                change->refused_in = 0;
        }
    }
}

static gint64 linger_end(const Pusher *pusher)
{
    gint64 latency = carrier_health(pusher->session->carrier).round_trip;
    return MIN(pusher->linger_until, pusher->first_change_at + 2 * latency);
}

/* When the changes that have gathered are to leave, unless someone asks for them sooner. */
static gint64 gathering_end(const Pusher *pusher)
{
    gint64 latency = carrier_health(pusher->session->carrier).round_trip;
    gint64 patience = MIN((pusher->last_change_at - pusher->burst_began_at) / 4, LONGEST_GATHERING);
    gint64 quiet = MAX(pusher->owner.batches->len ? 4 * QUIET : QUIET, patience / 8);
    gint64 latest = pusher->first_change_at + MAX(MAX(latency / 4, LEAST_GATHERING), patience);
    /* Beside a batch under way, another is worth its call only once it has gathered for a while. */
    if (pusher->owner.batches->len)
        latest = MAX(latest, pusher->launched_at + latency);
    /* No change can come while a batch is being launched, so that is no pause. */
    gint64 busy_until = MAX(pusher->last_change_at, pusher->launched_at);
    return MAX(MIN(busy_until + quiet, latest), linger_end(pusher));
}

static void on_ended(gpointer data)
{
    Pusher *pusher = data;
    if (pusher->frees_space)
        mark_retries(pusher, ENOSPC);
    if (pusher->grants_rights)
        mark_retries(pusher, EACCES);
    pusher->frees_space = pusher->grants_rights = false;
    pusher->retried_at = clock_now();
    if (!backlog_first(pusher->session->cache->backlog))
        original_close(&pusher->owner.original);
    if (pusher->first_change_at && clock_now() < gathering_end(pusher) && !pusher->is_behind &&
        !backlog_totals(pusher->session->cache->backlog).held) {
        launch_kind(pusher, PLAN_URGENT);
        launch_kind(pusher, PLAN_PIECES);
        launch_after(pusher, QUIET);
    } else {
        launch(pusher);
    }
    session_wake(pusher->session);
}

static gboolean on_timer(gpointer data)
{
    Pusher *pusher = data;
    pusher->timer = 0;
    gint64 now = clock_now();
    gint64 due = gathering_end(pusher);
    if (now < due)
        pusher->timer = clock_after(due - now, on_timer, pusher);
    else
        launch(pusher);
    return G_SOURCE_REMOVE;
}

static void launch_after(Pusher *pusher, gint64 delay)
{
    if (!pusher->timer && !pusher->stopped)
        pusher->timer = clock_after(delay, on_timer, pusher);
}

static bool launch_one(Pusher *pusher, PlanKind kind)
{
    Session *session = pusher->session;
    PlanRequest request = {kind, pusher->owner.most_changes};
    if (executor_why_shell(session->executor))
        request.most_changes = MIN(request.most_changes, MOST_IN_SHELL_BATCH);
    if (pusher->editor_waits || clock_now() - pusher->editor_waited_at < pusher->editor_pause)
        request.editor_delay = session->carrier->timeout + SECOND;
    g_auto(Plan) plan = plan_choose(session->cache, request);
    if (plan.due)
        launch_after(pusher, MIN(plan.due - g_get_monotonic_time(), LEAST_GATHERING));
    if (!plan.changes->len)
        return false;
    fold_orphaned_backups(plan.changes);
    int failure = backlog_mark_sent(session->cache->backlog, plan.changes,
                                    journal_next_number(session->cache->journal),
                                    carrier_health(session->carrier).work);
    if (failure) {
        g_message("cannot write the journal: %s", g_strerror(-failure));
        launch_after(pusher, JOURNAL_RETRY);
        return false;
    }
    batch_start(&pusher->owner, kind, &plan);
    pusher->launched_at = clock_now();
    return true;
}

/* Most of the time there is nothing of most kinds, and no need to plan for them. */
static bool has_changes_of(const Backlog *backlog, PlanKind kind)
{
    if (kind == PLAN_RETRIES)
        return backlog_totals(backlog).held;
    for (const GList *item = backlog_last(backlog); item; item = item->prev) {
        const Change *change = item->data;
        if (change->state == CHANGE_READY &&
            (kind == PLAN_URGENT ? change->urgency >= URGENCY_PRECEDES
                                 : change_is_piece(change) == (kind == PLAN_PIECES)))
            return true;
    }
    return false;
}

static void launch_kind(Pusher *pusher, PlanKind kind)
{
    guint count = 0;
    for (guint i = 0; i < pusher->owner.batches->len; i++)
        count += batch_kind(pusher->owner.batches->pdata[i]) == kind;
    bool may_launch =
        !pusher->stopped && carrier_health(pusher->session->carrier).state != CONNECTION_OFFLINE;
    while (count < MOST_BATCHES && may_launch &&
           has_changes_of(pusher->session->cache->backlog, kind) && launch_one(pusher, kind))
        count++;
}

static void launch(Pusher *pusher)
{
    Cache *cache = pusher->session->cache;
    g_clear_handle_id(&pusher->timer, g_source_remove);
    pusher->first_change_at = 0;
    open_file_finish_followed(cache);
    spill_release_spare_pieces(cache);
    if (backlog_totals(cache->backlog).held)
        prune_held(cache);
    if (backlog_totals(cache->backlog).held || pusher->blocked.changes)
        pusher->blocked = plan_mark_blocked(cache);
    launch_kind(pusher, PLAN_URGENT);
    launch_kind(pusher, PLAN_PIECES);
    launch_kind(pusher, PLAN_ORDERED);
    pusher->is_behind = has_changes_of(cache->backlog, PLAN_ORDERED);
    launch_kind(pusher, PLAN_RETRIES);
}

static int compare_batches(gconstpointer a, gconstpointer b, gpointer data)
{
    guint64 one = *(const guint64 *)a;
    guint64 other = *(const guint64 *)b;
    return (one > other) - (one < other);
}

static gboolean recall(gpointer number, gpointer changes, gpointer owner)
{
    batch_recall(owner, changes);
    return FALSE;
}

static void recall_batches(Pusher *pusher)
{
    g_autoptr(GTree) sent =
        g_tree_new_full(compare_batches, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    for (const GList *item = backlog_first(pusher->session->cache->backlog); item;
         item = item->next) {
        Change *change = item->data;
        if (change->batch && !g_tree_lookup(sent, &change->batch))
            g_tree_insert(sent, &change->batch, g_ptr_array_new());
        if (change->batch)
            g_ptr_array_add(g_tree_lookup(sent, &change->batch), change);
    }
    g_tree_foreach(sent, recall, &pusher->owner);
}

Pusher *pusher_new(Session *session, Scanner *scanner)
{
    Pusher *pusher = g_new(Pusher, 1);
    *pusher = (Pusher){.session = session, .conflicts = conflicts_new(session->cache)};
    pusher->owner = (BatchOwner){session,
                                 scanner,
                                 g_ptr_array_new(),
                                 pusher,
                                 on_judged,
                                 on_ended,
                                 .most_changes = BATCH_MOST_CHANGES};
    prune_stale_locks(session->cache);
    pusher->blocked = plan_mark_blocked(session->cache);
    recall_batches(pusher);
    return pusher;
}

void pusher_stop(Pusher *pusher)
{
    pusher->stopped = true;
    g_clear_handle_id(&pusher->timer, g_source_remove);
    g_clear_handle_id(&pusher->draft_timer, g_source_remove);
    g_ptr_array_foreach(pusher->owner.batches, (GFunc)(GCallback)batch_stop, NULL);
}

void pusher_free(Pusher *pusher)
{
    g_ptr_array_set_free_func(pusher->owner.batches, (GDestroyNotify)batch_free);
    g_ptr_array_unref(pusher->owner.batches);
    original_clear(&pusher->owner.original);
    conflicts_free(pusher->conflicts);
    g_free(pusher);
}

void push_abandon(Pusher *pusher)
{
    GPtrArray *batches = pusher->owner.batches;
    for (; batches->len; pusher->session->batches--) {
        batch_stop(batches->pdata[0]);
        batch_free(g_ptr_array_steal_index(batches, 0));
    }
}

static gboolean on_draft_timer(gpointer data)
{
    Pusher *pusher = data;
    if (!open_file_finish_overdue(pusher->session->cache))
        pusher->draft_timer = 0;
    launch_after(pusher, 0);
    return pusher->draft_timer != 0;
}

void push_soon(Pusher *pusher)
{
    if (clock_now() - pusher->last_change_at > BURST_GAP)
        pusher->burst_began_at = clock_now();
    pusher->last_change_at = clock_now();
    if (!pusher->first_change_at)
        pusher->first_change_at = pusher->last_change_at;
    launch_after(pusher, QUIET);
    if (!pusher->draft_timer && !pusher->stopped && pusher->session->cache->open_files.length)
        pusher->draft_timer = clock_after(DRAFT_INTERVAL, on_draft_timer, pusher);
}

void push_linger(Pusher *pusher)
{
    gint64 latency = carrier_health(pusher->session->carrier).round_trip;
    pusher->linger_until = clock_now() + MIN(latency / 2, LONGEST_LINGER);
}

void push_now(Pusher *pusher)
{
    launch(pusher);
    push_hurry(pusher);
}

void push_hurry(Pusher *pusher)
{
    for (guint i = 0; i < pusher->owner.batches->len; i++)
        batch_hurry(pusher->owner.batches->pdata[i]);
    carrier_hurry(pusher->session->carrier);
}

void push_retry_held(Pusher *pusher)
{
    mark_retries(pusher, 0);
}

void push_note_use(Pusher *pusher)
{
    if (!backlog_first(pusher->session->cache->backlog))
        return;
    if (carrier_health(pusher->session->carrier).state != CONNECTION_GONE)
        push_hurry(pusher);
    if (backlog_totals(pusher->session->cache->backlog).held &&
        clock_now() - pusher->retried_at > HELD_RETRY) {
        mark_retries(pusher, 0);
        launch_after(pusher, 0);
    }
}

void push_note_open(Pusher *pusher, const Node *file)
{
    original_note_open(&pusher->owner.original, pusher->session->cache, file);
}

void push_set_editor_waiting(Pusher *pusher, bool waiting)
{
    if (pusher->editor_waits)
        pusher->editor_waited_at = clock_now();
    pusher->editor_waits = waiting;
}

void push_note_rename(Pusher *pusher, gint64 successor_wait)
{
    pusher->editor_pause = successor_wait;
    pusher->editor_waited_at = 0;
}

const Session *push_session(const Pusher *pusher)
{
    return pusher->session;
}

gint64 push_progress_at(const Pusher *pusher)
{
    return pusher->owner.progress_at;
}

guint64 push_arrived(const Pusher *pusher)
{
    guint64 bytes = 0;
    for (guint i = 0; i < pusher->owner.batches->len; i++)
        bytes += batch_arrived(pusher->owner.batches->pdata[i]);
    return bytes;
}

bool push_is_sending(const Pusher *pusher)
{
    return pusher->owner.batches->len > 0;
}

bool push_is_calling(const Pusher *pusher)
{
    for (guint i = 0; i < pusher->owner.batches->len; i++) {
        if (!batch_is_resting(pusher->owner.batches->pdata[i]))
            return true;
    }
    return false;
}

static int first_held_error(const Backlog *backlog)
{
    for (const GList *item = backlog_first(backlog); item; item = item->next) {
        const Change *change = item->data;
        if (change->error)
            return -change->error;
    }
    return -ENOSPC;
}

/* Whether waiting can make the backlog shorter. */
static bool drains(Pusher *pusher)
{
    if (!push_is_sending(pusher))
        launch(pusher);
    return push_is_sending(pusher);
}

static int admit_to_backlog(Pusher *pusher, guint64 own_bytes)
{
    Cache *cache = pusher->session->cache;
    BacklogTotals totals = backlog_totals(cache->backlog);
    guint64 limit =
        cache->unsent_limit * (own_bytes < MIN(SMALL_FILE, cache->unsent_limit / 4) ? 2 : 1);
    /* What is held does not stop other changes, until it is twice what may be unsent. */
    bool is_bearable = totals.bytes <= 2 * limit && totals.changes <= 2 * MOST_CHANGES;
    if (is_bearable && totals.bytes <= limit + pusher->blocked.bytes &&
        totals.changes <= MOST_CHANGES + pusher->blocked.changes)
        return 0;
    if (!drains(pusher))
        open_file_end_pieces(cache);
    if (drains(pusher))
        return MUST_WAIT;
    return is_bearable ? 0 : first_held_error(cache->backlog);
}

static bool has_sent_change(const Base *file)
{
    for (const GList *item = file->changes.head; item; item = item->next) {
        if (((const Change *)item->data)->state == CHANGE_SENT)
            return true;
    }
    return false;
}

/* The mount shows what the sandbox has appended to a file only once none of our appends is pending.
 * A writer waits only for what has left, since the rest may in turn be waiting for that writer. */
static int admit_to_shared_log(Pusher *pusher, Node *file)
{
    const Change *last = file->base ? g_queue_peek_tail(&file->base->changes) : NULL;
    if (!last || !file->base->has_unseen_writes || !(last->flags & CHANGE_APPENDS) ||
        last->blocked || carrier_health(pusher->session->carrier).state != CONNECTION_UP)
        return 0;
    int result = draft_finish(pusher->session->cache, file);
    if (result)
        return result;
    launch(pusher);
    return file->base && has_sent_change(file->base) ? MUST_WAIT : 0;
}

static int admit_to_disk(Pusher *pusher, guint64 own_bytes, guint64 bytes, guint64 tick)
{
    Session *session = pusher->session;
    Node *root = tree_root(session->cache->tree);
    guint64 blocks =
        root->attr.access & ACCESS_ROOT ? session->space.f_bfree : session->space.f_bavail;
    guint64 room = 0;
    if (!session->space.f_blocks || !g_uint64_checked_mul(&room, blocks, session->space.f_frsize) ||
        backlog_totals(session->cache->backlog).bytes + bytes <= room)
        return 0;
    /* What is under way may be counted twice, or may free space. */
    if (drains(pusher))
        return MUST_WAIT;
    if (own_bytes + bytes <= room)
        return 0;
    int result =
        session->space_tick > tick ? 0 : scanner_need_newer(pusher->owner.scanner, root, tick);
    return result ? result : -ENOSPC;
}

int push_admit(Pusher *pusher, Node *file, guint64 bytes, guint64 tick)
{
    OpenFile *open = file ? file->open : NULL;
    guint64 own_bytes = open && open->draft ? open->draft->bytes : 0;
    if ((file && (file->unlinked || file->is_local)) || session_is_offline(pusher->session))
        return 0;
    int result = admit_to_backlog(pusher, open && open->spill_to ? G_MAXUINT64 : own_bytes);
    if (!result && file)
        result = admit_to_shared_log(pusher, file);
    if (!result && file && bytes && !tree_filesystem(file))
        result = admit_to_disk(pusher, own_bytes, bytes, tick);
    if (result == MUST_WAIT && carrier_health(pusher->session->carrier).state == CONNECTION_GONE)
        return -EHOSTDOWN;
    /* A writer that we hold up has not paused, and its file is no more complete for the wait. */
    if (result == MUST_WAIT && open)
        open->written_at = open->began_at = g_get_monotonic_time();
    return result;
}

Conflicts *push_conflicts(const Pusher *pusher)
{
    return pusher->conflicts;
}
