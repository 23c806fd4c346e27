#include "fs/push/batch.h"

#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/carrier/transfer.h"
#include "fs/pull/scanner.h"
#include "fs/push/archive.h"
#include "fs/remote/scripts.h"

#include <errno.h>
#include <string.h>

/* Room in the command for what is added to the changes: the blob's name, or why there is none. */
#define HEADER_BYTES 1536
#define LONGEST_CAUSE 400
#define INLINE_BLOB_BYTES (30 << 10)
#define FIRST_PAUSE (100 * MILLISECOND)
#define HURRIED_PAUSE SECOND
#define LONGEST_PAUSE (30 * SECOND)

struct Batch {
    Sync *sync;
    GArray *tasks;
    guint64 number, bytes;
    char *work;
    LinkFlags flags;
    const BatchEvents *events;
    gpointer data;

    Archive archive;
    bool packing;
    char *blob;    /* the name of the last upload */
    char *no_blob; /* why none can be made */
    bool uploading, upload_failed;
    GCancellable *applying;
    GBytes *early_reply; /* of the command, where that came before the end of its upload */
    bool needs_upload;   /* as opposed to asking the ledger first */
    bool replayed, may_have_run, gone, stopped;
    Scan *trailing;
    guint64 tick;
    guint tries, timer;
    gint64 began_at, failed_at;
};

static void try_next(Batch *batch);

static Command *new_command(const char *padding, bool with_scan)
{
    return command_new("apply", remote_records, remote_blob, remote_mounts, remote_flush,
                       remote_versions, remote_programs, remote_moves, remote_stage, remote_changes,
                       remote_apply, with_scan ? remote_scan : "", padding, NULL);
}

void batch_fit(GPtrArray *changes)
{
    g_autofree char *padding = g_strnfill(HEADER_BYTES, ' ');
    for (; changes->len > 1; g_ptr_array_set_size(changes, (int)(changes->len * 2 / 3))) {
        g_autoptr(GArray) tasks = manifest_new(changes);
        g_autoptr(Command) command = new_command(padding, false);
        manifest_add_fields(tasks, command);
        if (command_fits(command))
            return;
    }
}

static Command *build_command(Batch *batch, const char *inline_blob, gint64 patience)
{
    g_autoptr(GString) settings = g_string_new(NULL);
    quote_assign_number(settings, "batch", batch->number);
    quote_assign_number(settings, "floor", batch->events->floor(batch->data));
    quote_assign(settings, "needs_blob", manifest_needs_blob(batch->tasks) ? "1" : "");
    if (batch->blob) {
        quote_assign(settings, "blob", batch->blob);
        quote_assign_number(settings, "blob_size", g_bytes_get_size(batch->archive.bytes));
        quote_assign(settings, "blob_md5", batch->archive.md5);
        quote_assign_number(settings, "patience", (guint64)(patience / SECOND));
    }
    quote_assign(settings, "packed", batch->archive.packed ? "1" : "");
    quote_assign(settings, "inline", inline_blob);
    g_autofree char *no_blob = g_strndup(batch->no_blob, LONGEST_CAUSE);
    quote_assign(settings, "no_blob", no_blob);
    if (batch->trailing) {
        g_auto(GStrv) words = scan_arguments(batch->trailing);
        g_string_append(settings, "scan=(");
        for (char **word = words; *word; word++)
            quote_append(g_string_append_c(settings, ' '), *word);
        g_string_append_c(settings, ')');
    }
    Command *command = new_command(NULL, batch->trailing != NULL);
    command_add(command, settings->str);
    manifest_add_fields(batch->tasks, command);
    return command;
}

static bool takes_a_lock(const Batch *batch)
{
    for (guint i = 0; i < batch->tasks->len; i++) {
        if (g_array_index(batch->tasks, Task, i).change->flags & CHANGE_EXCLUSIVE)
            return true;
    }
    return false;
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
        scanner_end_trailing(batch->sync->scanner, g_steal_pointer(&batch->trailing), reply);
}

static void settle(Batch *batch, const Ledger *ledger, GArray *outcomes, GBytes *reply)
{
    Sync *sync = batch->sync;
    bool trailing_holds =
        reply && batch->trailing && scanner_trailing_holds(sync->scanner, batch->trailing);
    if (takes_a_lock(batch))
        sync_invalidate(sync);
    batch->events->judged(batch, ledger, batch->data);
    sync->pushed_at = clock_now();
    backlog_settle(sync->cache->backlog, (const Outcome *)(gconstpointer)outcomes->data,
                   outcomes->len, clock_now(), tree_tick(sync->cache->tree));
    sync->last_settled = tree_tick(sync->cache->tree);
    g_autoptr(GBytes) scan = trailing_holds
                                 ? g_bytes_new_from_bytes(reply, ledger->length,
                                                          g_bytes_get_size(reply) - ledger->length)
                                 : NULL;
    end_trailing(batch, scan);
    batch->events->ended(batch, batch->data);
    batch_free(batch);
}

/* Without a ledger the changes go back to the backlog, in doubt if a try may have got through. */
static void give_up(Batch *batch)
{
    g_autoptr(GArray) outcomes = g_array_new(FALSE, FALSE, sizeof(Outcome));
    for (guint i = 0; i < batch->tasks->len; i++) {
        Outcome outcome = {g_array_index(batch->tasks, Task, i).change,
                           .unsure = batch->may_have_run};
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
        sync_take_space(batch->sync, ledger->space, batch->tick);
    settle(batch, ledger, ledger->outcomes, reply);
}

static gboolean on_pause_over(gpointer data)
{
    Batch *batch = data;
    batch->timer = 0;
    try_next(batch);
    return G_SOURCE_REMOVE;
}

/* The link backs off too, but any other call's success ends that. */
static void try_again(Batch *batch)
{
    if (batch->uploading || batch->applying || batch->stopped)
        return;
    end_trailing(batch, NULL);
    batch->failed_at = clock_now();
    if (batch->gone) {
        sync_wake(batch->sync);
        return;
    }
    batch->tries++;
    gint64 pause = batch->tries < 4 ? 0 : FIRST_PAUSE << MIN(batch->tries - 4, 16);
    batch->timer = clock_after(MIN(pause, LONGEST_PAUSE), on_pause_over, batch);
}

static void forget_upload(Batch *batch)
{
    if (batch->blob)
        link_abandon(batch->sync->link, batch->blob);
    g_clear_pointer(&batch->blob, g_free);
}

static void on_applied(GBytes *reply, const GError *error, gpointer data)
{
    Batch *batch = data;
    g_clear_object(&batch->applying);
    if (batch->stopped)
        return;
    if (!reply) {
        batch->gone = error->code == LINK_ERROR_GONE;
        batch->may_have_run |= !batch->gone && error->code != LINK_ERROR_LOST;
        try_again(batch);
        return;
    }
    if (batch->uploading) {
        batch->early_reply = g_bytes_ref(reply);
        return;
    }
    g_auto(Ledger) ledger = ledger_read(reply, batch->tasks);
    if (ledger.state == LEDGER_FINISHED) {
        take_outcomes(batch, &ledger, reply);
        return;
    }
    batch->may_have_run |= ledger.state != LEDGER_NEEDS_BLOB;
    /* Only an earlier mount can have raised the floor above a batch that has no outcome here. */
    if (ledger.state == LEDGER_OBSOLETE && batch->replayed) {
        give_up(batch);
        return;
    }
    if (ledger.state == LEDGER_NEEDS_BLOB) {
        /* The CLI's own words for a full disk are not known. */
        if (batch->upload_failed && ledger.room < g_bytes_get_size(batch->archive.bytes))
            batch->no_blob = g_strdup(g_strerror(ENOSPC));
        batch->needs_upload = true;
        forget_upload(batch);
    }
    try_again(batch);
}

/* Returns false, having done nothing, if `inline_blob` makes the command too long. */
static bool apply(Batch *batch, const char *inline_blob, gint64 patience)
{
    end_trailing(batch, NULL);
    if (takes_a_lock(batch) && !moves_a_directory(batch))
        batch->trailing = scanner_begin_trailing(batch->sync->scanner);
    g_autoptr(Command) command = build_command(batch, inline_blob, patience);
    if (!command_fits(command) && batch->trailing) {
        end_trailing(batch, NULL);
        command_free(command);
        command = build_command(batch, inline_blob, patience);
    }
    if (!command_fits(command) && inline_blob)
        return false;
    batch->tick = tree_tick(batch->sync->cache->tree);
    batch->applying = g_cancellable_new();
    link_run(batch->sync->link, g_steal_pointer(&command), batch->flags, batch->applying,
             on_applied, batch);
    return true;
}

static void on_uploaded(GBytes *reply, const GError *error, gpointer data)
{
    Batch *batch = data;
    batch->uploading = false;
    batch->upload_failed = !reply;
    g_autoptr(GBytes) early_reply = g_steal_pointer(&batch->early_reply);
    if (batch->stopped)
        return;
    if (early_reply) {
        on_applied(early_reply, NULL, batch);
    } else if (reply && !batch->applying) {
        try_next(batch);
    } else if (!reply) {
        if (error->code == LINK_ERROR_REFUSED)
            batch->no_blob = g_strdup(error->message);
        batch->gone = error->code == LINK_ERROR_GONE;
        g_clear_pointer(&batch->blob, g_free);
        g_cancellable_cancel(batch->applying);
        try_again(batch);
    }
}

static void upload(Batch *batch)
{
    Link *link = batch->sync->link;
    const LinkConfig *config = link_config(link);
    gsize size = g_bytes_get_size(batch->archive.bytes);
    if (size <= INLINE_BLOB_BYTES && (config->inline_bytes || !manifest_has_bytes(batch->tasks))) {
        g_autofree char *encoded =
            g_base64_encode(g_bytes_get_data(batch->archive.bytes, NULL), size);
        if (apply(batch, encoded, 0))
            return;
    }
    batch->blob = command_token();
    batch->uploading = true;
    transfer_up(link, batch->archive.bytes, batch->blob, batch->flags, &batch->sync->pushed_at,
                on_uploaded, batch);
    /* Side by side, a save takes one call's time. After a failure, one call at a time is safer. */
    if (!batch->tries && !config->inline_bytes && size <= link_part_size(link))
        apply(batch, NULL, config->timeout + SECOND);
}

static void pack_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    Batch *batch = data;
    g_task_return_int(task, archive_build(batch->tasks, &batch->archive));
}

static void on_packed(GObject *source, GAsyncResult *result, gpointer data)
{
    Batch *batch = data;
    batch->packing = false;
    int failure = (int)g_task_propagate_int(G_TASK(result), NULL);
    if (failure)
        batch->no_blob =
            g_strdup_printf("its bytes cannot be read from the journal (%s)", g_strerror(-failure));
    batch->needs_upload = true;
    try_next(batch);
}

static void try_next(Batch *batch)
{
    if (batch->stopped)
        return;
    batch->gone = false;
    if (g_strcmp0(batch->work, link_identity(batch->sync->link)->work) != 0) {
        give_up(batch);
        return;
    }
    bool needs_upload = batch->needs_upload && !batch->no_blob;
    batch->needs_upload = false;
    if (!needs_upload) {
        apply(batch, NULL, 0);
    } else if (batch->archive.bytes) {
        upload(batch);
    } else {
        g_autoptr(GTask) task = g_task_new(NULL, NULL, on_packed, batch);
        g_task_set_task_data(task, batch, NULL);
        batch->packing = true;
        g_task_run_in_thread(task, pack_in_thread);
    }
}

Batch *batch_new(Sync *sync, const GPtrArray *changes, bool replayed, const BatchEvents *events,
                 gpointer data)
{
    const Change *first = changes->pdata[0];
    Batch *batch = g_new(Batch, 1);
    *batch = (Batch){
        .sync = sync,
        .tasks = manifest_new(changes),
        .number = first->batch,
        .work = g_strdup(first->work),
        .flags = LINK_BACKGROUND,
        .events = events,
        .data = data,
        .began_at = clock_now(),
        .replayed = replayed,
        .may_have_run = replayed,
    };
    batch->needs_upload = !replayed && manifest_needs_blob(batch->tasks);
    for (guint i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        batch->bytes += change->bytes;
        if (change->urgency == URGENCY_FSYNC)
            batch->flags = LINK_WAITED_ON;
    }
    return batch;
}

void batch_start(Batch *batch)
{
    batch->timer = clock_after(0, on_pause_over, batch);
}

bool batch_is_resting(const Batch *batch)
{
    return batch->timer || (batch->gone && !batch->uploading && !batch->applying);
}

void batch_hurry(Batch *batch)
{
    if (!batch_is_resting(batch) || clock_now() - batch->failed_at < HURRIED_PAUSE)
        return;
    g_clear_handle_id(&batch->timer, g_source_remove);
    batch_start(batch);
}

void batch_stop(Batch *batch)
{
    batch->stopped = true;
    g_clear_handle_id(&batch->timer, g_source_remove);
}

void batch_free(Batch *batch)
{
    while (batch->packing || batch->uploading || batch->applying)
        g_main_context_iteration(NULL, TRUE);
    end_trailing(batch, NULL);
    /* A part that failed, and was sent again, may still land. */
    if (batch->blob && link_health(batch->sync->link).failed_at > batch->began_at)
        link_abandon(batch->sync->link, batch->blob);
    archive_clear(&batch->archive);
    g_array_unref(batch->tasks);
    g_free(batch->work);
    g_free(batch->blob);
    g_free(batch->no_blob);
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
