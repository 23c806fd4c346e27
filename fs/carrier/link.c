#include "fs/carrier/link.h"

#include "fs/base/clock.h"
#include "fs/base/gzip.h"
#include "fs/base/text.h"
#include "fs/carrier/frame.h"
#include "fs/carrier/litter.h"
#include "fs/carrier/process.h"
#include "fs/carrier/sandboxes.h"
#include "fs/carrier/transfer.h"
#include "fs/remote/scripts.h"

/* Twelve processes are known to have shared one login; islofs-exec needs some of those. */
#define MOST_CALLS 6
#define MOST_BACKGROUND_CALLS 4
/* After this much silence the sandbox may be gone, and `use` would create another. */
#define IDLE_SPELL (10 * SECOND)
/* The list trails a deletion by seconds. */
#define LIST_LAG (3 * SECOND)
#define FIRST_BACKOFF (50 * MILLISECOND)
#define HURRIED_BACKOFF SECOND
#define LONGEST_BACKOFF (30 * SECOND)
/* Holds the listing of the largest directory that the default attribute cache can take. */
#define REPLY_BYTES (64 << 20)
#define SMALLEST_PART (64 << 10)
#define LARGEST_PART (16 << 20)

G_DEFINE_QUARK(islofs - link - error, link_error)

typedef struct {
    Link *link;
    Command *command; /* NULL for a copy */
    char *from, *to;
    char *download_directory;
    guint64 download_size;
    char *nonce, *work;
    guint swept; /* what litter_list gave, when this call took the litter along */
    LinkFlags flags;
    Process *process;
    GCancellable *cancellable;
    gulong cancel_handler;
    GError *error;
    LinkDone done;
    gpointer data;
} Call;

struct Link {
    LinkConfig config;
    LinkIdentity identity;
    GQueue waiting, running;
    Litter *litter;
    guint unanswered; /* callbacks still to run */
    Process *listing;
    bool waking, closed, adopted;
    bool need_list, need_wake;
    bool asleep;   /* by the list, and it has not answered since */
    bool replaced; /* final, unlike a name that is missing from the list */
    char *gone, *last_error;
    guint failures, timer;
    gint64 failed_at, not_before, heard_at, answered_at, latency;
    gint64 lag_ends; /* set from a wipe until the new work directory exists */
    guint64 calls, part_size;
};

static void pump(Link *link);

static void call_finish(Call *call, GBytes *reply, const GError *error)
{
    Link *link = call->link;
    if (call->cancellable) {
        g_signal_handler_disconnect(call->cancellable, call->cancel_handler);
        g_object_unref(call->cancellable);
    }
    call->done(reply, error, call->data);
    g_clear_pointer(&call->command, command_free);
    g_clear_error(&call->error);
    g_free(call->from);
    g_free(call->to);
    g_free(call->download_directory);
    g_free(call->nonce);
    g_free(call->work);
    g_free(call);
    link->unanswered--;
    pump(link);
}

static gboolean deliver_error(gpointer data)
{
    Call *call = data;
    call_finish(call, NULL, call->error);
    return G_SOURCE_REMOVE;
}

static void call_fail(Call *call, LinkError code, const char *message)
{
    call->error = g_error_new_literal(LINK_ERROR, (int)code, message);
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver_error, call, NULL);
}

static void fail_waiting(Link *link, LinkError code, const char *message)
{
    for (Call *call; (call = g_queue_pop_head(&link->waiting));)
        call_fail(call, code, message);
}

static void note_failure(Link *link, const char *message)
{
    if (link->identity.work && g_strcmp0(message, link->last_error) != 0)
        g_log(G_LOG_DOMAIN, link->adopted ? G_LOG_LEVEL_DEBUG : G_LOG_LEVEL_MESSAGE,
              "%s: a call failed: %s", link->config.sandbox, message);
    g_free(link->last_error);
    link->last_error = g_strdup(message);
    gint64 backoff = MIN(FIRST_BACKOFF << MIN(link->failures, 16), LONGEST_BACKOFF);
    link->failures++;
    link->failed_at = clock_now();
    link->not_before = link->failed_at + (gint64)((double)backoff * g_random_double_range(0.7, 1));
    link->need_list = true;
}

static void note_gone(Link *link, char *message)
{
    if (!link->gone && link->identity.fingerprint && !link->adopted)
        g_message("%s", message);
    g_free(link->gone);
    link->gone = message;
    link->need_list = true;
    link->not_before = clock_now() + HURRIED_BACKOFF;
    fail_waiting(link, LINK_ERROR_GONE, message);
}

static void note_replaced(Link *link)
{
    link->replaced = true;
    note_gone(link, g_strdup_printf("sandbox %s was deleted and replaced. If you did not create "
                                    "the new one, a call that raced the deletion did, and it is "
                                    "billed: see `islo ls`",
                                    link->config.sandbox));
}

/* Either the temporary files were wiped, or this is another sandbox under the same name. */
static void note_lost(Link *link, const char *fingerprint)
{
    if (g_strcmp0(fingerprint, link->identity.fingerprint) != 0) {
        note_replaced(link);
        return;
    }
    if (link->adopted)
        return;
    g_message("%s: our temporary files there are gone; making new ones", link->config.sandbox);
    /* A new name, since a late upload may bring the old one back, owned by root. */
    g_autofree char *parent = g_path_get_dirname(link->identity.work);
    g_autofree char *token = command_token();
    g_free(link->identity.work);
    link->identity.work = g_strdup_printf("%s/islofs-%s", parent, token);
    link->need_list = link->need_wake = true;
    link->lag_ends = clock_now() + (link->config.create ? 0 : LIST_LAG);
    fail_waiting(link, LINK_ERROR_LOST, "the sandbox's temporary files are gone");
}

static void note_success(const Call *call, gint64 elapsed)
{
    Link *link = call->link;
    link->heard_at = link->answered_at = clock_now();
    link->asleep = false;
    if (!link->waking) {
        link->failures = 0;
        link->not_before = 0;
    }
    if (!call->command && elapsed < link->config.timeout / 8)
        link->part_size = MIN(link->part_size * 2, LARGEST_PART);
    /* Slow to rise, since a long call is more often much work than a slow link. */
    if (call->command && !(call->flags & LINK_PATIENT))
        link->latency += (elapsed - link->latency) / (!link->latency            ? 1
                                                      : elapsed < link->latency ? 2
                                                                                : 8);
    if (call->command && call->work)
        litter_forget(link->litter, call->swept);
}

static void on_reply_blob(GBytes *packed, const GError *error, gpointer data)
{
    Call *call = data;
    g_autoptr(GBytes) reply =
        packed ? gzip_unpack(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed), REPLY_BYTES)
               : NULL;
    if (reply || error)
        call_finish(call, reply, error);
    else
        call_fail(call, LINK_ERROR_REFUSED, "the reply is damaged or too large: File too large");
}

static void fetch_reply_blob(Call *call, const char *description)
{
    g_auto(GStrv) words = g_strsplit(description, " ", 2);
    guint64 size = 0;
    if (!call->work || g_strv_length(words) != 2 ||
        !g_ascii_string_to_unsigned(words[0], 10, 1, REPLY_BYTES / 2, &size, NULL)) {
        call_fail(call, LINK_ERROR_REFUSED, "the reply is too large: File too large");
        return;
    }
    transfer_down(call->link, call->nonce, size, words[1], call->flags | LINK_LOGGABLE, NULL,
                  on_reply_blob, call);
}

static void take_plain_reply(Call *call, FrameStatus status, GBytes *payload)
{
    Link *link = call->link;
    g_autofree char *plain = g_strndup(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload));
    g_autofree char *text = text_printable(plain);
    if (status == FRAME_BLOB) {
        fetch_reply_blob(call, text);
    } else if (status == FRAME_REFUSED) {
        call_fail(call, LINK_ERROR_REFUSED, text);
    } else {
        if (!call->work || g_str_equal(call->work, link->identity.work))
            note_lost(link, text);
        call_fail(call, link->replaced ? LINK_ERROR_GONE : LINK_ERROR_LOST,
                  link->replaced ? link->gone : "the sandbox's temporary files are gone");
    }
}

static void on_call_ended(const ProcessResult *result, gpointer data)
{
    Call *call = data;
    Link *link = call->link;
    call->process = NULL;
    g_queue_remove(&link->running, call);
    if (link->closed || g_cancellable_is_cancelled(call->cancellable)) {
        call_fail(call, LINK_ERROR_CANCELLED, "cancelled");
        return;
    }

    g_autoptr(GBytes) payload = call->command ? NULL : g_bytes_new(NULL, 0);
    FrameStatus status = result->status == 0 && !result->stopped ? FRAME_OK : FRAME_DAMAGED;
    if (call->command)
        status =
            frame_parse(result->out->str, result->out->len, call->nonce, REPLY_BYTES, &payload);
    g_debug("%s %s: %s in %" G_GINT64_FORMAT " ms", call->command ? "use" : "cp",
            call->command ? command_function(call->command) : call->to,
            status == FRAME_DAMAGED ? "failed" : "answered", result->elapsed / MILLISECOND);

    if (status == FRAME_DAMAGED) {
        g_autofree char *why = process_explain(result);
        note_failure(link, why);
        /* A sandbox that resumes keeps its caller waiting. */
        link->asleep &= result->stopped != NULL;
        if (call->command) {
            link_abandon(link, call->nonce);
        } else {
            /* `cp` does not resume a paused sandbox, and may have a size limit. */
            link->need_wake = true;
            link->part_size = MAX(link->part_size / 2, SMALLEST_PART);
        }
        call_fail(call, LINK_ERROR_FAILED, why);
        return;
    }
    note_success(call, result->elapsed);
    if (status == FRAME_OK)
        call_finish(call, payload, NULL);
    else
        take_plain_reply(call, status, payload);
}

/* A healthy link gives up on a call early, so that whoever waits has time for a second one. */
static gint64 time_limit(const Link *link, LinkFlags flags)
{
    if (link->failures || !link->latency || link->need_wake || (flags & LINK_PATIENT))
        return link->config.timeout;
    return MIN(MAX(link->config.timeout / 2, 4 * link->latency), link->config.timeout);
}

static void call_start(Call *call)
{
    Link *link = call->link;
    gint64 limit = time_limit(link, call->flags);
    link->calls++;
    g_queue_push_tail(&link->running, call);
    if (!call->command) {
        const char *argv[] = {link->config.cli, "cp", call->from, call->to, NULL};
        call->process = process_start(argv, limit, on_call_ended, call);
        if (call->download_directory)
            process_limit_directory(call->process, call->download_directory, call->download_size);
        return;
    }

    g_autoptr(GString) spent = g_string_new(NULL);
    call->swept = litter_list(link->litter, spent);
    call->nonce = command_token();
    const char *root = link->identity.root ? link->identity.root : link->config.directory;
    const char *context[] = {call->nonce, call->work ? call->work : "", root, spent->str, NULL};
    g_autofree char *text = command_render(call->command, context);
    const char *argv[] = {
        link->config.cli, "--output", "json", "use", link->config.sandbox, "--no-config", "--",
        "bash",           "-c",       text,   NULL};
    call->process = process_start(argv, limit, on_call_ended, call);
}

static void judge_list(Link *link, const GPtrArray *sandboxes)
{
    const char *name = link->config.sandbox;
    const Sandbox *sandbox = sandboxes_find(sandboxes, name, link->identity.id);
    if (!sandbox && link->identity.id) {
        note_gone(link, g_strdup_printf("sandbox %s was deleted", name));
    } else if (!sandbox) {
        g_autofree char *names = sandboxes_describe(sandboxes);
        note_gone(link, g_strdup_printf("no sandbox is named %s (there are: %s); check the name, "
                                        "or pass -o create to make one",
                                        name, names));
    } else if (link->identity.id && !g_str_equal(sandbox->id, link->identity.id)) {
        note_replaced(link);
    } else {
        if (!link->identity.id)
            link->identity.id = g_strdup(sandbox->id);
        g_clear_pointer(&link->gone, g_free);
        link->need_list = false;
        bool runs = g_str_equal(sandbox->status, "running");
        link->asleep = g_strv_contains((const char *[]){"paused", "resuming", "starting", NULL},
                                       sandbox->status);
        link->need_wake |= link->identity.work && !runs;
        link->heard_at = clock_now();
    }
}

static void on_listed(const ProcessResult *result, gpointer data)
{
    Link *link = data;
    link->listing = NULL;
    g_debug("ls: status %d in %" G_GINT64_FORMAT " ms", result->status,
            result->elapsed / MILLISECOND);
    g_autoptr(GPtrArray) sandboxes =
        result->status == 0 ? sandboxes_parse(result->out->str, result->out->len) : NULL;
    if (sandboxes) {
        judge_list(link, sandboxes);
    } else if (!link->closed) {
        g_autofree char *why = process_explain(result);
        note_failure(link, why);
        fail_waiting(link, LINK_ERROR_FAILED, why);
    }
    pump(link);
}

static Call *call_new(Link *link, LinkFlags flags, LinkDone done, gpointer data)
{
    Call *call = g_new(Call, 1);
    *call = (Call){.link = link, .flags = flags, .done = done, .data = data};
    link->unanswered++;
    return call;
}

static void on_woken(GBytes *reply, const GError *error, gpointer data)
{
    Link *link = data;
    link->waking = false;
    if (reply) {
        link->need_wake = false;
        link->lag_ends = 0;
    } else if (error->code != LINK_ERROR_LOST || link->adopted) {
        if (error->code == LINK_ERROR_REFUSED)
            note_failure(link, error->message);
        fail_waiting(link, (LinkError)error->code, error->message);
    }
}

/* Resumes the sandbox, and after a wipe makes the new work directory. */
static void wake(Link *link)
{
    Call *call = call_new(link, LINK_PATIENT, on_woken, link);
    call->command = command_new("wake", remote_session, NULL);
    link->waking = true;
    if (link->lag_ends) {
        command_add(call->command, link->identity.fingerprint);
        command_add(call->command, link->identity.work);
    } else {
        call->work = g_strdup(link->identity.work);
    }
    call_start(call);
}

static gboolean on_timer(gpointer data)
{
    Link *link = data;
    link->timer = 0;
    pump(link);
    return G_SOURCE_REMOVE;
}

static void pump(Link *link)
{
    g_clear_handle_id(&link->timer, g_source_remove);
    if (link->closed || link->replaced)
        fail_waiting(link, link->closed ? LINK_ERROR_CANCELLED : LINK_ERROR_GONE,
                     link->closed ? "cancelled" : link->gone);
    if (!link->waiting.length || link->listing || link->waking)
        return;

    gint64 now = clock_now();
    gint64 delay = MAX(link->not_before, link->lag_ends) - now;
    if (delay > 0) {
        if (link->gone)
            fail_waiting(link, LINK_ERROR_GONE, link->gone);
        else
            link->timer = clock_after(delay, on_timer, link);
        return;
    }
    if (!link->config.create && (link->need_list || now - link->heard_at > IDLE_SPELL)) {
        const char *argv[] = {link->config.cli, "--output", "json", "ls", "--all", NULL};
        link->calls++;
        link->listing = process_start(argv, time_limit(link, 0), on_listed, link);
        return;
    }
    if (link->need_wake) {
        wake(link);
        return;
    }
    for (GList *item = link->waiting.head, *next; item; item = next) {
        Call *call = item->data;
        next = item->next;
        if (link->running.length <
            (call->flags & LINK_BACKGROUND ? MOST_BACKGROUND_CALLS : MOST_CALLS)) {
            g_queue_delete_link(&link->waiting, item);
            call->work = g_strdup(link->identity.work);
            call_start(call);
        }
    }
}

void link_doubt(Link *link)
{
    link->need_list = true;
}

void link_hurry(Link *link)
{
    if (!link->gone)
        link->not_before = MIN(link->not_before, link->failed_at + HURRIED_BACKOFF);
    pump(link);
}

static void submit(Call *call)
{
    g_queue_push_tail(&call->link->waiting, call);
    if (call->flags & LINK_BACKGROUND)
        pump(call->link);
    else
        link_hurry(call->link);
}

static void on_cancelled(GCancellable *cancellable, gpointer data)
{
    Call *call = data;
    if (call->process)
        process_stop(call->process, "cancelled");
    else if (g_queue_remove(&call->link->waiting, call))
        call_fail(call, LINK_ERROR_CANCELLED, "cancelled");
}

void link_run(Link *link, Command *command, LinkFlags flags, GCancellable *cancellable,
              LinkDone done, gpointer data)
{
    Call *call = call_new(link, flags, done, data);
    call->command = command;
    if (!command_fits(command)) {
        call_fail(call, LINK_ERROR_REFUSED, g_strerror(E2BIG));
        return;
    }
    if (cancellable) {
        call->cancellable = g_object_ref(cancellable);
        call->cancel_handler =
            g_signal_connect(cancellable, "cancelled", G_CALLBACK(on_cancelled), call);
    }
    submit(call);
}

static char *remote_name(const Link *link, const char *name)
{
    return g_strdup_printf("%s:%s/%s", link->config.sandbox, link->identity.work, name);
}

void link_copy_up(Link *link, const char *local, const char *name, LinkFlags flags, LinkDone done,
                  gpointer data)
{
    Call *call = call_new(link, flags, done, data);
    call->from = g_strdup(local);
    call->to = remote_name(link, name);
    submit(call);
}

void link_copy_down(Link *link, const char *name, const char *local, guint64 size, LinkFlags flags,
                    LinkDone done, gpointer data)
{
    Call *call = call_new(link, flags, done, data);
    call->from = remote_name(link, name);
    call->to = g_strdup(local);
    call->download_directory = g_path_get_dirname(local);
    /* The CLI may hold a temporary copy beside the file. */
    call->download_size = 2 * size;
    submit(call);
}

void link_discard(Link *link, const char *name)
{
    litter_add(link->litter, name, false);
}

void link_abandon(Link *link, const char *name)
{
    litter_add(link->litter, name, true);
}

Link *link_new(const LinkConfig *config)
{
    Link *link = g_new0(Link, 1);
    link->config = *config;
    link->need_list = true;
    link->litter = litter_new();
    link->part_size = LARGEST_PART / 2;
    return link;
}

void link_set_scratch(Link *link, const char *scratch)
{
    link->config.scratch = scratch;
}

void link_adopt(Link *link, const LinkIdentity *identity, bool verified)
{
    link->identity = (LinkIdentity){g_strdup(identity->id), g_strdup(identity->fingerprint),
                                    g_strdup(identity->work), g_strdup(identity->root)};
    link->adopted = true;
    link->need_list = !verified;
    link->heard_at = clock_now();
}

void link_close(Link *link)
{
    link->closed = true;
    pump(link);
    for (GList *item = link->running.head; item; item = item->next)
        process_stop(((Call *)item->data)->process, "cancelled");
    if (link->listing)
        process_stop(link->listing, "cancelled");
    while (link->unanswered || link->listing)
        g_main_context_iteration(NULL, TRUE);
}

void link_free(Link *link)
{
    link_close(link);
    litter_free(link->litter);
    g_free(link->identity.id);
    g_free(link->identity.fingerprint);
    g_free(link->identity.work);
    g_free(link->identity.root);
    g_free(link->gone);
    g_free(link->last_error);
    g_free(link);
}

guint64 link_part_size(const Link *link)
{
    return link->part_size;
}

const LinkConfig *link_config(const Link *link)
{
    return &link->config;
}

LinkIdentity *link_identity(Link *link)
{
    return &link->identity;
}

LinkHealth link_health(const Link *link)
{
    return (LinkHealth){
        .state = link->gone       ? "gone"
                 : link->asleep   ? "resuming"
                 : link->failures ? "retrying"
                                  : "up",
        .last_error = link->gone     ? link->gone
                      : link->asleep ? LINK_RESUMING
                                     : link->last_error,
        .answered_at = link->answered_at,
        .failed_at = link->failed_at,
        .calls = link->calls,
        .latency = link->latency,
        .verified = !link->need_list && clock_now() - link->heard_at < IDLE_SPELL,
    };
}
