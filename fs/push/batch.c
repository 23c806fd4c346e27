#include "fs/push/batch.h"

#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/pull/records.h"
#include "fs/push/compile.h"
#include "fs/push/decide.h"
#include "fs/push/payload/archive.h"

#include <errno.h>
#include <string.h>

#define FIRST_PAUSE (100 * MILLISECOND)
#define HURRIED_PAUSE SECOND
#define LONGEST_PAUSE (30 * SECOND)
/* A payload may be lost or damaged on its way, but not every time. */
#define MOST_UNREAD 8

/* docs/internals/architecture.md has a table of them. */
typedef enum {
    BATCH_RESTING, /* until its timer */
    BATCH_PACKING,
    BATCH_CALLING,
    BATCH_WAITING,  /* for the earlier batches to be settled */
    BATCH_STRANDED, /* the sandbox is gone, so only someone who waits has it tried again */
    BATCH_STOPPING, /* its packing or its call has yet to end */
    BATCH_STOPPED,
} BatchState;

/* What the sandbox may have seen of it. */
typedef enum {
    PAST_NOTHING,
    PAST_TRIED,
    PAST_RECALLED, /* an earlier mount sent it */
} Past;

struct Batch {
    BatchOwner *owner;
    Session *session;
    PlanKind kind;
    GPtrArray *changes;
    StepList steps;
    guint64 number;
    char *work;
    BatchState state;
    Past past;

    GPtrArray *earlier; /* the batches that it follows, until each is settled */
    guint64 floor;      /* the lowest ledger that a call of its may read */
    bool is_cancelled;  /* it is not to run, if it has not begun */
    GBytes *reply;      /* that has come before those of the earlier batches */

    Archive archive;
    Original original;   /* that the archive may be a delta of */
    GBytes *helper;      /* if the archive brings it */
    bool brings_payload; /* in its next try, as opposed to asking the ledger first */
    bool goes_by_cli;    /* as of its packing */
    char *no_payload;    /* why none can be brought */
    guint64 bytes;       /* of its changes */
    guint64 arrived;     /* of its payload, which may be packed */

    Scan *trailing;
    guint64 followed_tick; /* at which the last batch was settled that ran before that scan */
    bool asks_for_helper;  /* in the try that is under way */
    bool moves_a_directory;
    guint64 tick;
    guint tries, timer;
    guint unread; /* tries that brought the payload, and were asked for it */
    gint64 failed_at;
};

static void try_next(Batch *batch);

static void set_state(Batch *batch, BatchState state)
{
    g_warn_if_fail(batch->state < BATCH_STOPPING || state == BATCH_STOPPED);
    g_warn_if_fail((state == BATCH_RESTING) == (batch->timer != 0));
    batch->state = state;
}

/* Call when the packing or a call has ended. */
static bool stops_now(Batch *batch)
{
    if (batch->state == BATCH_STOPPING)
        set_state(batch, BATCH_STOPPED);
    return batch->state == BATCH_STOPPED;
}

static gboolean on_pause_over(gpointer data)
{
    Batch *batch = data;
    batch->timer = 0;
    try_next(batch);
    return G_SOURCE_REMOVE;
}

static void rest(Batch *batch, gint64 pause)
{
    g_clear_handle_id(&batch->timer, g_source_remove);
    batch->timer = clock_after(pause, on_pause_over, batch);
    set_state(batch, BATCH_RESTING);
}

static bool has_flag(const Batch *batch, ChangeFlags flag)
{
    for (guint i = 0; i < batch->changes->len; i++) {
        if (((const Change *)batch->changes->pdata[i])->flags & flag)
            return true;
    }
    return false;
}

static bool refreshes(const Batch *batch)
{
    for (guint i = 0; i < batch->changes->len; i++) {
        if (change_refreshes(batch->changes->pdata[i]))
            return true;
    }
    return false;
}

static void cancel(Batch *batch)
{
    batch->is_cancelled = true;
    for (guint i = 0; i < batch->changes->len; i++)
        ((Change *)batch->changes->pdata[i])->is_returning = true;
}

static char *describe_settings(const Batch *batch, bool has_payload)
{
    const BatchOwner *owner = batch->owner;
    guint64 floor = batch->floor;
    for (guint i = 0; i < owner->batches->len; i++)
        floor = MIN(floor, ((const Batch *)owner->batches->pdata[i])->floor);
    g_autoptr(GString) earlier = g_string_new(NULL);
    for (guint i = 0; i < batch->earlier->len && !batch->is_cancelled; i++)
        g_string_append_printf(earlier, "%" G_GUINT64_FORMAT " ",
                               ((const Batch *)batch->earlier->pdata[i])->number);
    GString *settings = g_string_new(NULL);
    quote_assign_number(settings, "batch", batch->number);
    quote_assign_number(settings, "floor", floor);
    quote_assign(settings, "earlier", earlier->str);
    quote_assign_number(settings, "seconds",
                        (guint64)(batch->session->carrier->timeout / SECOND / 3 + 1));
    quote_assign(settings, "mode", batch->is_cancelled ? "cancel" : "run");
    quote_assign(settings, "meets_closed", has_flag(batch, CHANGE_OVERRIDES) ? "1" : "");
    quote_assign(settings, "helper_sum",
                 batch->asks_for_helper ? executor_helper_sum(batch->session->executor) : NULL);
    if (has_payload) {
        quote_assign(settings, "packed", batch->archive.packed ? "1" : "");
        quote_assign(settings, "original", batch->archive.is_delta ? batch->original.path : NULL);
        quote_assign(settings, "brings_helper", batch->helper ? "1" : "");
    }
    return g_string_free(settings, FALSE);
}

/* A trailing scan names directories by their paths before the batches, and looks at them after. */
static bool moves_a_directory(const Batch *batch)
{
    for (guint i = 0; i < batch->changes->len; i++) {
        const Change *change = batch->changes->pdata[i];
        if (change->kind == CHANGE_RENAME && S_ISDIR(change->mode))
            return true;
    }
    return false;
}

static void end_trailing(Batch *batch, GBytes *reply)
{
    if (batch->trailing)
        scanner_end_trailing(batch->owner->scanner, g_steal_pointer(&batch->trailing), reply);
}

static void settle(Batch *batch, GArray *outcomes, const GArray *conflicts)
{
    Cache *cache = batch->session->cache;
    if (outcomes->len) {
        batch->owner->judged(outcomes, conflicts, batch->owner->data);
        backlog_settle(cache->backlog, (const Outcome *)(gconstpointer)outcomes->data,
                       outcomes->len, clock_now(), tree_tick(cache->tree));
    }
    g_array_unref(outcomes);
}

/* Its changes are settled. The batches that follow it run only if it ran whole. */
static void finish(Batch *batch, bool is_whole, GBytes *scan)
{
    BatchOwner *owner = batch->owner;
    guint64 settled_before = batch->session->last_settled;
    owner->progress_at = clock_now();
    batch->session->last_settled = tree_tick(batch->session->cache->tree);
    end_trailing(batch, scan);
    g_ptr_array_remove(owner->batches, batch);
    batch->session->batches--;
    for (guint i = 0; i < owner->batches->len; i++) {
        Batch *later = owner->batches->pdata[i];
        if (!g_ptr_array_remove(later->earlier, batch))
            continue;
        if (!is_whole)
            cancel(later);
        else if (later->trailing && !batch->moves_a_directory &&
                 settled_before <= MAX(scan_tick(later->trailing), later->followed_tick))
            later->followed_tick = batch->session->last_settled;
        if (later->state == BATCH_WAITING && !later->earlier->len)
            rest(later, 0);
    }
    batch_free(batch);
    owner->ended(owner->data);
}

/* Without a ledger the changes go back to the backlog, in doubt if a try may have got through. */
static void give_up(Batch *batch)
{
    GArray *outcomes = g_array_new(FALSE, FALSE, sizeof(Outcome));
    for (guint i = 0; i < batch->changes->len; i++) {
        Outcome outcome = {batch->changes->pdata[i], .unsure = batch->past != PAST_NOTHING};
        g_array_append_val(outcomes, outcome);
    }
    settle(batch, outcomes, NULL);
    finish(batch, false, NULL);
}

/* The payload could not be delivered, so the next must be smaller: without the helper, without its
 * largest files, or with fewer changes. */
static void shrink_payload(Batch *batch, GArray *outcomes)
{
    guint64 largest = 0;
    for (guint i = 0; i < outcomes->len; i++)
        largest = MAX(largest, g_array_index(outcomes, Outcome, i).change->bytes);
    if (batch->helper && largest < g_bytes_get_size(batch->helper)) {
        executor_note_no_room(batch->session->executor);
        return;
    }
    if (!largest)
        batch->owner->most_changes = outcomes->len / 8 + 1;
    for (guint i = 0; i < outcomes->len; i++) {
        Outcome *outcome = &g_array_index(outcomes, Outcome, i);
        if (outcomes->len == 1 || outcome->change->bytes * 2 > largest) {
            outcome->error = text_errno(batch->no_payload);
            outcome->cause = batch->no_payload;
        }
    }
}

static void conclude(Batch *batch, GBytes *reply, Ledger *ledger)
{
    Session *session = batch->session;
    bool trailing_holds =
        batch->trailing &&
        scanner_trailing_holds(batch->owner->scanner, batch->trailing, batch->followed_tick);
    decide_about_locks(ledger);
    if (refreshes(batch))
        session_invalidate(session);
    struct statvfs space = {0};
    if (ledger->space && record_space(ledger->space, &space))
        session_take_space(session, ledger->space, batch->tick);
    decide_about_backups(session->cache, ledger->reports);
    settle(batch, decide_done(ledger->reports), ledger->conflicts);
    GArray *rest = decide_rest(session->cache, ledger, (guint64)space.f_bavail * space.f_frsize);
    if (batch->no_payload && rest->len == batch->changes->len)
        shrink_payload(batch, rest);
    else if (ledger->is_whole)
        batch->owner->most_changes = MIN(2 * batch->owner->most_changes, BATCH_MOST_CHANGES);
    settle(batch, rest, ledger->conflicts);
    g_autoptr(GBytes) scan =
        g_bytes_new_from_bytes(reply, ledger->length, g_bytes_get_size(reply) - ledger->length);
    finish(batch, ledger->is_whole, trailing_holds ? scan : NULL);
}

/* The carrier backs off too, but any other call's success ends that. */
static void try_again(Batch *batch)
{
    batch->tries++;
    if (batch->earlier->len)
        set_state(batch, BATCH_WAITING);
    else
        rest(batch,
             batch->tries < 4 ? 0 : MIN(FIRST_PAUSE << MIN(batch->tries - 4, 16), LONGEST_PAUSE));
}

static void give_up_payload(Batch *batch, char *cause)
{
    g_free(batch->no_payload);
    batch->no_payload = cause;
    cancel(batch);
}

static void take_failure(Batch *batch, const GError *error)
{
    const Payload *payload = batch->archive.payload;
    batch->brings_payload = payload && payload->stored_as;
    if (error->code == CONNECTION_ERROR_GONE) {
        set_state(batch, BATCH_STRANDED);
        session_wake(batch->session);
        return;
    }
    if (error->code != CONNECTION_ERROR_LOST)
        batch->past = MAX(batch->past, PAST_TRIED);
    if (error->code == CONNECTION_ERROR_UNDELIVERED)
        give_up_payload(batch, g_strdup(error->message));
    try_again(batch);
}

/* The sandbox's file is not what the delta was made against. */
static void give_up_delta(Batch *batch)
{
    if (batch->owner->original.tick == batch->original.tick)
        original_clear(&batch->owner->original);
    original_clear(&batch->original);
    archive_clear(&batch->archive);
}

static bool lacks_room(const Payload *payload, const char *figures)
{
    struct statvfs space;
    return payload && figures && record_space(figures, &space) &&
           space.f_bavail < g_bytes_get_size(payload->bytes) / space.f_frsize + 1;
}

static void take_unfinished(Batch *batch, const Ledger *ledger)
{
    bool needs_payload = ledger->state == LEDGER_NEEDS_PAYLOAD;
    if (batch->archive.is_delta && batch->brings_payload && needs_payload)
        give_up_delta(batch);
    if (batch->brings_payload && needs_payload && ++batch->unread >= MOST_UNREAD)
        give_up_payload(batch, g_strdup("the sandbox cannot unpack it with gzip and tar"));
    batch->brings_payload = needs_payload || ledger->state == LEDGER_QUEUED;
    if (!batch->brings_payload)
        batch->past = MAX(batch->past, PAST_TRIED);
    /* The CLI's own words for a full disk are not known. */
    if (needs_payload && lacks_room(batch->archive.payload, ledger->space))
        give_up_payload(batch, g_strdup(g_strerror(ENOSPC)));
    /* Only an earlier mount can have raised the floor above a batch that has no outcome here. */
    if (ledger->state == LEDGER_OBSOLETE && batch->past == PAST_RECALLED)
        give_up(batch);
    else
        try_again(batch);
}

static void on_applied(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Batch *batch = data;
    if (stops_now(batch))
        return;
    g_autoptr(GBytes) records = reply ? g_bytes_ref(reply) : g_bytes_new(NULL, 0);
    g_auto(Ledger) ledger = ledger_read(records, batch->changes);
    if (ledger.state && batch->asks_for_helper)
        executor_take_answer(batch->session->executor, batch->work,
                             batch->helper && ledger.state != LEDGER_NEEDS_PAYLOAD &&
                                 batch->brings_payload && !batch->is_cancelled,
                             ledger.helper_fault);
    if (ledger.state == LEDGER_ENDED && batch->earlier->len) {
        batch->reply = g_bytes_ref(reply);
        set_state(batch, BATCH_WAITING);
    } else if (ledger.state == LEDGER_ENDED) {
        conclude(batch, reply, &ledger);
    } else {
        end_trailing(batch, NULL);
        batch->failed_at = clock_now();
        if (reply)
            take_unfinished(batch, &ledger);
        else
            take_failure(batch, error);
    }
}

static void apply(Batch *batch, Payload *payload)
{
    const Executor *executor = batch->session->executor;
    set_state(batch, BATCH_CALLING);
    batch->asks_for_helper =
        executor_helper_sum(executor) &&
        ((payload && batch->helper) || !executor_helper_to_bring(executor, batch->work));
    /* The batch that names a large file is tiny, and need not queue behind the file's pieces. */
    bool is_prompt = batch->kind == PLAN_URGENT ||
                     (batch->changes->len == 1 && change_ends_spill(batch->changes->pdata[0]));
    CallFlags flags = is_prompt ? CALL_WAITED_ON : CALL_BACKGROUND;
    Call *call = call_new("apply", flags | (batch->earlier->len ? CALL_PATIENT : 0));
    g_ptr_array_add(call->arguments, describe_settings(batch, payload));
    if (refreshes(batch) && !batch->moves_a_directory) {
        batch->trailing = scanner_begin_trailing(batch->owner->scanner);
        g_auto(GStrv) words = scan_arguments(batch->trailing);
        call_add_optional(call, (const char *const *)words);
    }
    call->progress = &batch->owner->progress_at;
    call->arrived = &batch->arrived;
    if (payload && !payload->stored_as)
        batch->arrived = 0;
    call->payload = payload;
    batch->tick = tree_tick(batch->session->cache->tree);
    carrier_call(batch->session->carrier, call, on_applied, batch);
}

static void pack_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    Batch *batch = data;
    int result =
        archive_build(&batch->steps, batch->helper,
                      batch->original.path ? &batch->original.source : NULL, &batch->archive);
    if (!result && batch->goes_by_cli)
        payload_md5(batch->archive.payload);
    g_task_return_int(task, result);
}

static void on_packed(GObject *source, GAsyncResult *result, gpointer data)
{
    Batch *batch = data;
    int failure = (int)g_task_propagate_int(G_TASK(result), NULL);
    if (stops_now(batch))
        return;
    if (failure)
        give_up_payload(batch, g_strdup_printf("its bytes cannot be read from the journal (%s)",
                                               g_strerror(-failure)));
    if (batch->archive.is_delta && batch->owner->original.tick == batch->original.tick)
        batch->owner->original.source.hint = batch->original.source.hint;
    try_next(batch);
}

static void pack(Batch *batch)
{
    g_autoptr(GTask) task = g_task_new(NULL, NULL, on_packed, batch);
    g_task_set_task_data(task, batch, NULL);
    batch->helper = executor_helper_to_bring(batch->session->executor, batch->work);
    batch->goes_by_cli = carrier_health(batch->session->carrier).no_stream != NULL;
    set_state(batch, BATCH_PACKING);
    g_task_run_in_thread(task, pack_in_thread);
}

static void try_next(Batch *batch)
{
    if (batch->reply) {
        g_autoptr(GBytes) reply = g_steal_pointer(&batch->reply);
        g_auto(Ledger) ledger = ledger_read(reply, batch->changes);
        conclude(batch, reply, &ledger);
    } else if (g_strcmp0(batch->work, carrier_health(batch->session->carrier).work) != 0) {
        give_up(batch);
    } else if (!batch->brings_payload || batch->is_cancelled) {
        apply(batch, NULL);
    } else if (batch->archive.payload) {
        apply(batch, batch->archive.payload);
    } else {
        pack(batch);
    }
}

static Batch *batch_new(BatchOwner *owner, PlanKind kind, GPtrArray *changes)
{
    const Change *first = changes->pdata[0];
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){
        .owner = owner,
        .session = owner->session,
        .kind = kind,
        .changes = g_ptr_array_ref(changes),
        .number = first->batch,
        .work = g_strdup(first->work),
        .earlier = g_ptr_array_new(),
        .floor = first->batch,
    };
    batch->moves_a_directory = moves_a_directory(batch);
    g_ptr_array_add(owner->batches, batch);
    owner->session->batches++;
    rest(batch, 0);
    return batch;
}

static bool holds_any(const Batch *batch, const GPtrArray *changes)
{
    for (guint i = 0; i < changes->len; i++) {
        if (((const Change *)changes->pdata[i])->batch == batch->number)
            return true;
    }
    return false;
}

void batch_start(BatchOwner *owner, PlanKind kind, const Plan *plan)
{
    Cache *cache = owner->session->cache;
    Batch *batch = batch_new(owner, kind, plan->changes);
    for (guint i = 0; i < owner->batches->len; i++) {
        Batch *other = owner->batches->pdata[i];
        if (holds_any(other, plan->earlier)) {
            g_ptr_array_add(batch->earlier, other);
            batch->floor = MIN(batch->floor, other->number);
        }
    }
    batch->steps = compile_changes(cache->backlog, plan->earlier, plan->changes);
    batch->brings_payload = true;
    for (guint i = 0; i < plan->changes->len; i++)
        batch->bytes += ((const Change *)plan->changes->pdata[i])->bytes;
    if (batch->bytes >= ORIGINAL_LEAST_BYTES)
        original_copy(&owner->original, cache, &batch->original);
}

void batch_recall(BatchOwner *owner, GPtrArray *changes)
{
    Batch *batch = batch_new(owner, PLAN_ORDERED, changes);
    for (guint i = 0; i + 1 < owner->batches->len; i++)
        g_ptr_array_add(batch->earlier, owner->batches->pdata[i]);
    batch->past = PAST_RECALLED;
    cancel(batch);
}

PlanKind batch_kind(const Batch *batch)
{
    return batch->kind;
}

guint64 batch_arrived(const Batch *batch)
{
    /* The archive belongs to a thread while it is packed. */
    const Payload *payload = batch->state == BATCH_PACKING ? NULL : batch->archive.payload;
    double size = payload ? (double)g_bytes_get_size(payload->bytes) : 0;
    return size > 0 ? (guint64)((double)batch->bytes * (double)batch->arrived / size) : 0;
}

bool batch_is_resting(const Batch *batch)
{
    return batch->state == BATCH_RESTING || batch->state == BATCH_WAITING ||
           batch->state == BATCH_STRANDED;
}

void batch_hurry(Batch *batch)
{
    if (batch_is_resting(batch) && batch->state != BATCH_WAITING &&
        clock_now() - batch->failed_at >= HURRIED_PAUSE)
        rest(batch, 0);
}

void batch_stop(Batch *batch)
{
    g_clear_handle_id(&batch->timer, g_source_remove);
    if (batch->state < BATCH_STOPPING)
        set_state(batch, batch_is_resting(batch) ? BATCH_STOPPED : BATCH_STOPPING);
}

void batch_free(Batch *batch)
{
    while (batch->state == BATCH_STOPPING)
        g_main_context_iteration(NULL, TRUE);
    end_trailing(batch, NULL);
    archive_clear(&batch->archive);
    original_clear(&batch->original);
    step_list_clear(&batch->steps);
    g_ptr_array_unref(batch->changes);
    g_ptr_array_unref(batch->earlier);
    g_bytes_unref(batch->reply);
    g_free(batch->work);
    g_free(batch->no_payload);
    g_free(batch);
}
