#include "fs/push/batch.h"

#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/pull/scanner.h"
#include "fs/push/archive.h"

#include <errno.h>
#include <string.h>

#define LONGEST_CAUSE 200
#define FIRST_PAUSE (100 * MILLISECOND)
#define HURRIED_PAUSE SECOND
#define LONGEST_PAUSE (30 * SECOND)

/* docs/architecture.md has the diagram. */
typedef enum {
    BATCH_RESTING, /* until its timer */
    BATCH_PACKING,
    BATCH_CALLING,
    BATCH_STRANDED, /* the sandbox is gone, so only someone who waits has it tried again */
    BATCH_STOPPING, /* its packing or its call has yet to end */
    BATCH_STOPPED,
} BatchState;

/* What the sandbox may have seen of it. */
typedef enum {
    PAST_NOTHING,
    PAST_TRIED,
    PAST_REPLAYED, /* an earlier mount sent it */
} Past;

struct Batch {
    BatchOwner *owner;
    Pull *pull;
    GArray *tasks;
    guint64 number, bytes;
    char *work;
    CallFlags flags;
    BatchState state;
    Past past;
    Archive archive;
    Original original;   /* that the archive may be a delta of */
    bool brings_payload; /* in its next try, as opposed to asking the ledger first */
    bool goes_by_cli;    /* as of its packing */
    char *no_payload;    /* why none can be brought */
    Scan *trailing;
    guint64 tick;
    guint tries, timer;
    gint64 failed_at;
};

static void try_next(Batch *batch);

static void set_state(Batch *batch, BatchState state)
{
    g_warn_if_fail(batch->state < BATCH_STOPPING || state == BATCH_STOPPED);
    g_warn_if_fail((state == BATCH_RESTING) == (batch->timer != 0));
    g_warn_if_fail(!batch->trailing || state == BATCH_CALLING || state >= BATCH_STOPPING);
    batch->state = state;
}

/* Call when the packing or a call has ended. */
static bool stops_now(Batch *batch)
{
    if (batch->state == BATCH_STOPPING)
        set_state(batch, BATCH_STOPPED);
    return batch->state == BATCH_STOPPED;
}

/* Its first argument is left for the settings. */
static Call *call_for(const GArray *tasks, CallFlags flags)
{
    Call *call = call_new("apply", flags);
    call_add(call, "");
    manifest_add_fields(tasks, call);
    return call;
}

void batch_fit(const Carrier *carrier, GPtrArray *changes)
{
    for (; changes->len > 1; g_ptr_array_set_size(changes, (int)(changes->len * 2 / 3))) {
        g_autoptr(GArray) tasks = manifest_new(changes);
        g_autoptr(Call) call = call_for(tasks, 0);
        if (carrier_takes(carrier, call))
            return;
    }
}

static bool has_flag(const Batch *batch, ChangeFlags flag)
{
    for (guint i = 0; i < batch->tasks->len; i++) {
        if (g_array_index(batch->tasks, Task, i).change->flags & flag)
            return true;
    }
    return false;
}

static Call *build_call(Batch *batch)
{
    Call *call = call_for(batch->tasks, batch->flags);
    GString *settings = g_string_new(NULL);
    quote_assign_number(settings, "batch", batch->number);
    quote_assign_number(settings, "floor", batch->owner->floor(batch->owner->data));
    quote_assign_number(settings, "words", call->arguments->len - 1);
    quote_assign(settings, "needs_blob", manifest_needs_blob(batch->tasks) ? "1" : "");
    quote_assign(settings, "meets_closed", has_flag(batch, CHANGE_OVERRIDES) ? "1" : "");
    quote_assign(settings, "packed", batch->archive.packed ? "1" : "");
    quote_assign(settings, "original", batch->archive.is_delta ? batch->original.path : NULL);
    /* Its end has the errno. */
    const char *cause = batch->no_payload ? batch->no_payload : "";
    quote_assign(settings, "no_blob", cause + strlen(cause) - MIN(strlen(cause), LONGEST_CAUSE));
    g_free(call->arguments->pdata[0]);
    call->arguments->pdata[0] = g_string_free(settings, FALSE);
    if (batch->trailing) {
        g_auto(GStrv) words = scan_arguments(batch->trailing);
        call_add_optional(call, (const char *const *)words);
    }
    call->progress = &batch->owner->progress_at;
    return call;
}

/* A trailing scan names directories by their paths before the batch, and looks at them after it. */
static bool moves_a_directory(const Batch *batch)
{
    for (guint i = 0; i < batch->tasks->len; i++) {
        const Change *change = g_array_index(batch->tasks, Task, i).change;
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

static void settle(Batch *batch, const Ledger *ledger, GArray *outcomes, GBytes *reply)
{
    Pull *pull = batch->pull;
    bool trailing_holds =
        reply && batch->trailing && scanner_trailing_holds(batch->owner->scanner, batch->trailing);
    if (has_flag(batch, CHANGE_EXCLUSIVE))
        pull_invalidate(pull);
    batch->owner->judged(batch, ledger, batch->owner->data);
    batch->owner->progress_at = clock_now();
    backlog_settle(pull->cache->backlog, (const Outcome *)(gconstpointer)outcomes->data,
                   outcomes->len, clock_now(), tree_tick(pull->cache->tree));
    pull->last_settled = tree_tick(pull->cache->tree);
    g_autoptr(GBytes) scan = trailing_holds
                                 ? g_bytes_new_from_bytes(reply, ledger->length,
                                                          g_bytes_get_size(reply) - ledger->length)
                                 : NULL;
    end_trailing(batch, scan);
    batch->owner->ended(batch, batch->owner->data);
    batch_free(batch);
}

/* Without a ledger the changes go back to the backlog, in doubt if a try may have got through. */
static void give_up(Batch *batch)
{
    g_autoptr(GArray) outcomes = g_array_new(FALSE, FALSE, sizeof(Outcome));
    for (guint i = 0; i < batch->tasks->len; i++) {
        Outcome outcome = {g_array_index(batch->tasks, Task, i).change,
                           .unsure = batch->past != PAST_NOTHING};
        g_array_append_val(outcomes, outcome);
    }
    settle(batch, NULL, outcomes, NULL);
}

/* The sandbox has put something in a directory that the mount showed as empty. Had the rmdir come a
 * moment later it would have failed, so the directory stays. One that waits is told so. */
static bool keeps_directory(Outcome *outcome)
{
    Change *change = outcome->change;
    if (change->kind != CHANGE_RMDIR || outcome->error != ENOTEMPTY ||
        change->urgency == URGENCY_FSYNC)
        return false;
    g_autofree char *path = text_printable(change_shown_path(change->path));
    g_message("%s stays, since the sandbox has put files in it", path);
    *outcome = (Outcome){change, .applied = true, .differed = true};
    return true;
}

static void take_outcomes(Batch *batch, Ledger *ledger, GBytes *reply)
{
    g_autoptr(GPtrArray) causes = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < ledger->outcomes->len; i++) {
        Outcome *outcome = &g_array_index(ledger->outcomes, Outcome, i);
        if (!outcome->error)
            continue;
        if (keeps_directory(outcome))
            continue;
        bool damaged = outcome->change->flags & CHANGE_DAMAGED;
        const char *ending = outcome->error == EIO ? outcome->cause : g_strerror(outcome->error);
        g_ptr_array_add(causes, damaged ? g_strdup(BACKLOG_DAMAGED_CAUSE)
                                        : text_summary(ending, strlen(ending)));
        outcome->cause = causes->pdata[causes->len - 1];
    }
    if (ledger->space)
        pull_take_space(batch->pull, ledger->space, batch->tick);
    settle(batch, ledger, ledger->outcomes, reply);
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

/* The carrier backs off too, but any other call's success ends that. */
static void try_again(Batch *batch)
{
    batch->tries++;
    rest(batch,
         batch->tries < 4 ? 0 : MIN(FIRST_PAUSE << MIN(batch->tries - 4, 16), LONGEST_PAUSE));
}

static void take_failure(Batch *batch, const GError *error)
{
    const Payload *payload = batch->archive.payload;
    batch->brings_payload = payload && payload->stored_as;
    if (error->code == LINK_ERROR_GONE) {
        set_state(batch, BATCH_STRANDED);
        pull_wake(batch->pull);
        return;
    }
    if (error->code != LINK_ERROR_LOST)
        batch->past = MAX(batch->past, PAST_TRIED);
    if (error->code == LINK_ERROR_UNDELIVERED)
        batch->no_payload = g_strdup(error->message);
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

static void take_unfinished(Batch *batch, const Ledger *ledger)
{
    if (batch->archive.is_delta && batch->brings_payload && ledger->state == LEDGER_NEEDS_BLOB)
        give_up_delta(batch);
    const Payload *payload = batch->archive.payload;
    batch->brings_payload = ledger->state == LEDGER_NEEDS_BLOB;
    if (!batch->brings_payload)
        batch->past = MAX(batch->past, PAST_TRIED);
    /* The CLI's own words for a full disk are not known. */
    else if (payload && !batch->no_payload && ledger->room < g_bytes_get_size(payload->bytes))
        batch->no_payload = g_strdup(g_strerror(ENOSPC));
    /* Only an earlier mount can have raised the floor above a batch that has no outcome here. */
    if (ledger->state == LEDGER_OBSOLETE && batch->past == PAST_REPLAYED)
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
    g_auto(Ledger) ledger = ledger_read(records, batch->tasks);
    if (ledger.state == LEDGER_FINISHED) {
        take_outcomes(batch, &ledger, reply);
        return;
    }
    end_trailing(batch, NULL);
    batch->failed_at = clock_now();
    if (reply)
        take_unfinished(batch, &ledger);
    else
        take_failure(batch, error);
}

static void apply(Batch *batch, Payload *payload)
{
    set_state(batch, BATCH_CALLING);
    if (has_flag(batch, CHANGE_EXCLUSIVE) && !moves_a_directory(batch))
        batch->trailing = scanner_begin_trailing(batch->owner->scanner);
    Call *call = build_call(batch);
    call->payload = payload;
    batch->tick = tree_tick(batch->pull->cache->tree);
    carrier_call(batch->pull->carrier, call, on_applied, batch);
}

static void pack_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    Batch *batch = data;
    int result = archive_build(batch->tasks, batch->original.path ? &batch->original.source : NULL,
                               &batch->archive);
    if (!result && batch->goes_by_cli)
        payload_md5(batch->archive.payload);
    g_task_return_int(task, result);
}

static void on_packed(GObject *source, GAsyncResult *result, gpointer data)
{
    Batch *batch = data;
    int failure = (int)g_task_propagate_int(G_TASK(result), NULL);
    if (failure)
        batch->no_payload =
            g_strdup_printf("its bytes cannot be read from the journal (%s)", g_strerror(-failure));
    if (batch->archive.is_delta && batch->owner->original.tick == batch->original.tick)
        batch->owner->original.source.hint = batch->original.source.hint;
    if (!stops_now(batch))
        try_next(batch);
}

static void try_next(Batch *batch)
{
    if (g_strcmp0(batch->work, carrier_health(batch->pull->carrier).work) != 0) {
        give_up(batch);
    } else if (!batch->brings_payload || batch->no_payload) {
        apply(batch, NULL);
    } else if (batch->archive.payload) {
        apply(batch, batch->archive.payload);
    } else {
        g_autoptr(GTask) task = g_task_new(NULL, NULL, on_packed, batch);
        g_task_set_task_data(task, batch, NULL);
        batch->goes_by_cli = carrier_health(batch->pull->carrier).no_stream != NULL;
        set_state(batch, BATCH_PACKING);
        g_task_run_in_thread(task, pack_in_thread);
    }
}

Batch *batch_new(BatchOwner *owner, const GPtrArray *changes, bool replayed)
{
    const Change *first = changes->pdata[0];
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){
        .owner = owner,
        .pull = owner->pull,
        .tasks = manifest_new(changes),
        .number = first->batch,
        .work = g_strdup(first->work),
        .flags = CALL_BACKGROUND,
        .past = replayed ? PAST_REPLAYED : PAST_NOTHING,
    };
    batch->brings_payload = !replayed && manifest_needs_blob(batch->tasks);
    for (guint i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        batch->bytes += change->bytes;
        if (change->urgency == URGENCY_FSYNC)
            batch->flags = CALL_WAITED_ON;
    }
    if (batch->bytes >= ORIGINAL_LEAST_BYTES)
        original_copy(&owner->original, owner->pull->cache, &batch->original);
    rest(batch, 0);
    return batch;
}

bool batch_is_resting(const Batch *batch)
{
    return batch->state == BATCH_RESTING || batch->state == BATCH_STRANDED;
}

void batch_hurry(Batch *batch)
{
    if (batch_is_resting(batch) && clock_now() - batch->failed_at >= HURRIED_PAUSE)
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
    g_array_unref(batch->tasks);
    g_free(batch->work);
    g_free(batch->no_payload);
    g_free(batch);
}

guint64 batch_number(const Batch *batch)
{
    return batch->number;
}

guint64 batch_bytes(const Batch *batch)
{
    return batch->bytes;
}
