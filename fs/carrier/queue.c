#include "fs/carrier/queue.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/carrier/cli/cli.h"
#include "fs/carrier/cli/library.h"
#include "fs/carrier/cli/pace.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/carrier/frame.h"
#include "fs/carrier/litter.h"

/* Twelve processes are known to have shared one login; islofs-exec needs some of those. */
#define MOST_RUNNING 6
#define MOST_IN_BACKGROUND 4
#define SMALLEST_COPY (64 << 10)
#define WIPED "the sandbox's temporary files are gone"

typedef struct {
    Errand errand;
    Queue *queue;
    guint swept;       /* what litter_list gave, when this one took the litter along */
    GPtrArray *listed; /* a list that lacks the sandbox, while that is asked about by name */
    Process *process;
    bool by_stream;
    guint64 arrived_before; /* what its pace had counted when it set out */
    GCancellable *cancellable;
    gulong cancel_handler;
    GError *error;
    ErrandDone done;
    gpointer data;
} Item;

struct Queue {
    Standing *standing;
    Stream *stream;
    GQueue waiting;
    GQueue running;         /* by the CLI */
    const Item *precaution; /* the list or the wake that all others wait for */
    Litter *litter;
    Library *library;
    guint unanswered; /* callbacks still to run */
    guint timer;
    bool is_closed;
    gint64 round_trips[2]; /* by the CLI, and by the stream */
    gint64 list_time;
    guint64 calls, copy_size;
    Pace up, down;
};

static void pump(Queue *queue);
static void start(Item *item, const char *work);

static void finish(Item *item, const Result *result, const GError *error)
{
    Queue *queue = item->queue;
    if (item->cancellable) {
        g_signal_handler_disconnect(item->cancellable, item->cancel_handler);
        g_object_unref(item->cancellable);
    }
    if (item == queue->precaution)
        queue->precaution = NULL;
    if (!result)
        errand_forget_moved(&item->errand);
    item->done(result, error, item->data);
    g_clear_pointer(&item->errand.command, command_free);
    g_clear_pointer(&item->errand.bytes, g_bytes_unref);
    g_clear_pointer(&item->listed, g_ptr_array_unref);
    g_clear_error(&item->error);
    g_free(item->errand.name);
    g_free(item->errand.work);
    g_free(item->errand.line);
    g_free(item->errand.prelude);
    g_free(item);
    queue->unanswered--;
    pump(queue);
}

static gboolean deliver_error(gpointer data)
{
    Item *item = data;
    finish(item, NULL, item->error);
    return G_SOURCE_REMOVE;
}

static void fail(Item *item, LinkError code, const char *message)
{
    item->error = g_error_new_literal(LINK_ERROR, (int)code, message);
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver_error, item, NULL);
}

static void fail_waiting(Queue *queue, LinkError code, const char *message)
{
    for (Item *item; (item = g_queue_pop_head(&queue->waiting));)
        fail(item, code, message);
}

static Pace *pace_of(const Item *item)
{
    return item->errand.kind == ERRAND_PUT ? &item->queue->up : &item->queue->down;
}

static void note_arrival(Item *item, const Trip *trip)
{
    Queue *queue = item->queue;
    Errand *errand = &item->errand;
    gint64 elapsed = trip->elapsed;
    gint64 good_time = queue->standing->config.timeout / 8;
    errand_note_moved(errand,
                      errand->kind == ERRAND_GET ? g_bytes_get_size(trip->output) : errand->size);
    if (!errand->command)
        pace_note_arrival(pace_of(item), errand->moved, item->arrived_before, elapsed,
                          good_time + queue->list_time);
    standing_note_answer(queue->standing, queue->precaution && queue->precaution->errand.command);
    if (!errand->command && elapsed < good_time)
        queue->copy_size = MIN(queue->copy_size * 2, PACE_MOST);
    /* Slow to rise, since a long call is more often much work than a slow link. */
    gint64 *round_trip = &queue->round_trips[item->by_stream];
    int weight = !*round_trip ? 1 : elapsed < *round_trip ? 2 : 8;
    if (errand->command && !(errand->flags & CALL_PATIENT))
        *round_trip += (elapsed - *round_trip) / weight;
    if (errand->command && errand->work)
        litter_forget(queue->litter, item->swept);
}

static void take_failure(Item *item, const Trip *trip)
{
    Queue *queue = item->queue;
    bool is_denied = standing_note_failure(
        queue->standing, trip->cause,
        trip->end != TRIP_TIMED_OUT && item->errand.kind != ERRAND_LIST, trip->elapsed);
    if (trip->end == TRIP_TIMED_OUT && !item->errand.command && item->errand.size)
        pace_note_timeout(pace_of(item));
    if (item->errand.kind == ERRAND_RUN) {
        queue_discard(queue, item->errand.name, true);
    } else if (item->errand.kind != ERRAND_LIST && !item->by_stream) {
        /* `cp` does not resume a paused sandbox, and may have a size limit. */
        queue->standing->needs_wake = true;
        queue->copy_size = MAX(queue->copy_size / 2, SMALLEST_COPY);
    }
    fail(item, is_denied ? LINK_ERROR_DENIED : LINK_ERROR_FAILED, queue->standing->last_error);
}

static void take_loss(Item *item, const char *fingerprint)
{
    Standing *standing = item->queue->standing;
    const char *work = item->errand.work;
    if ((!work || g_strcmp0(work, standing->identity.work) == 0) &&
        standing_note_lost(standing, fingerprint))
        fail_waiting(item->queue, LINK_ERROR_LOST, WIPED);
    if (standing->is_replaced) {
        stream_rest(item->queue->stream, "it led to another sandbox");
        fail(item, LINK_ERROR_GONE, standing->gone_because);
    } else {
        fail(item, LINK_ERROR_LOST, WIPED);
    }
}

static void take_output(Item *item, const Trip *trip)
{
    g_autoptr(GBytes) body = NULL;
    FrameStatus status =
        frame_parse(g_bytes_get_data(trip->output, NULL), g_bytes_get_size(trip->output),
                    item->errand.name, QUEUE_REPLY_BYTES, &body);
    if (!item->by_stream)
        library_take_result(item->queue->library, &item->errand,
                            status == FRAME_DAMAGED || status == FRAME_LOST ? NULL : trip->output);
    if (status == FRAME_DAMAGED) {
        if (item->by_stream && g_bytes_get_size(trip->output))
            stream_distrust(item->queue->stream);
        take_failure(item, trip);
        return;
    }
    note_arrival(item, trip);
    if (status == FRAME_OK || status == FRAME_BLOB) {
        finish(item, &(Result){body, status == FRAME_BLOB, trip->along}, NULL);
        return;
    }
    g_autofree char *plain = g_strndup(g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    g_autofree char *text = text_printable(plain);
    if (status == FRAME_LOST)
        take_loss(item, text);
    else
        fail(item, LINK_ERROR_REFUSED, text);
}

static void take_sandboxes(Item *item, const GPtrArray *sandboxes)
{
    Standing *standing = item->queue->standing;
    standing_take_list(standing, sandboxes, item->queue->list_time);
    if (standing->state == LINK_GONE)
        fail(item, LINK_ERROR_GONE, standing->gone_because);
    else if (standing->halted)
        fail(item, LINK_ERROR_DENIED, standing->last_error);
    else
        finish(item, &(Result){0}, NULL);
}

/* How the CLI says that a sandbox is missing is unknown, so a failure confirms the list, unless
 * that is known to leave this sandbox out. */
static void take_status(Item *item, const Trip *trip)
{
    Standing *standing = item->queue->standing;
    g_autoptr(GPtrArray) shown = trip->end == TRIP_ARRIVED
                                     ? sandboxes_parse_status(g_bytes_get_data(trip->output, NULL),
                                                              g_bytes_get_size(trip->output))
                                     : NULL;
    bool is_missing = g_regex_match_simple("not.found|no such sandbox|does not exist|\\b404\\b",
                                           trip->cause, G_REGEX_CASELESS, 0);
    if (!shown && (trip->end == TRIP_TIMED_OUT || (standing->is_unlisted && !is_missing))) {
        take_failure(item, trip);
        return;
    }
    standing->is_unlisted = shown && sandboxes_find(shown, standing->config.sandbox, NULL);
    take_sandboxes(item, standing->is_unlisted ? shown : item->listed);
}

static void take_list(Item *item, const Trip *trip)
{
    Standing *standing = item->queue->standing;
    g_autoptr(GPtrArray) sandboxes =
        sandboxes_parse(g_bytes_get_data(trip->output, NULL), g_bytes_get_size(trip->output));
    if (!sandboxes) {
        take_failure(item, trip);
        return;
    }
    item->queue->list_time = trip->elapsed;
    if (sandboxes_suffice(sandboxes, standing->config.sandbox, standing->identity.id)) {
        standing->is_unlisted = false;
        take_sandboxes(item, sandboxes);
        return;
    }
    item->listed = g_steal_pointer(&sandboxes);
    g_free(item->errand.name);
    item->errand.name = g_strdup(standing->config.sandbox);
    start(item, NULL);
}

static void on_returned(const Trip *trip, gpointer data)
{
    static const char *const VERBS[] = {"run", "put", "get", "ls"};
    Item *item = data;
    Queue *queue = item->queue;
    const Errand *errand = &item->errand;
    item->process = NULL;
    g_queue_remove(&queue->running, item);
    g_debug("%s %s %s: %s in %" G_GINT64_FORMAT " ms", item->by_stream ? "stream" : "cli",
            VERBS[errand->kind],
            errand->command ? command_operation(errand->command) : errand->name,
            trip->end == TRIP_ARRIVED ? "answered" : "failed", trip->elapsed / MILLISECOND);
    bool is_cancelled = queue->is_closed || g_cancellable_is_cancelled(item->cancellable);
    if (is_cancelled || queue->standing->is_offline) {
        if (errand->kind == ERRAND_RUN)
            queue_discard(queue, errand->name, true);
        fail(item, is_cancelled ? LINK_ERROR_CANCELLED : LINK_ERROR_FAILED,
             is_cancelled ? "cancelled" : OFFLINE_CAUSE);
    } else if (trip->end == TRIP_REFUSED || (errand->is_guess && trip->end != TRIP_ARRIVED)) {
        fail(item, LINK_ERROR_REFUSED, trip->cause);
    } else if (errand->kind == ERRAND_RUN) {
        take_output(item, trip);
    } else if (item->listed) {
        take_status(item, trip);
    } else if (trip->end != TRIP_ARRIVED) {
        take_failure(item, trip);
    } else if (errand->kind == ERRAND_LIST) {
        take_list(item, trip);
    } else {
        note_arrival(item, trip);
        finish(item, &(Result){trip->output}, NULL);
    }
}

/* A healthy link gives up on a call early, so that whoever waits has time for a second one. */
static gint64 time_limit(const Queue *queue, CallFlags flags)
{
    const Standing *standing = queue->standing;
    gint64 timeout = standing->config.timeout;
    gint64 round_trip = queue_health(queue).round_trip;
    if (standing->failures || !round_trip || standing->needs_wake || (flags & CALL_PATIENT))
        return timeout;
    return MIN(MAX(timeout / 2, 4 * round_trip), timeout);
}

static void start(Item *item, const char *work)
{
    Queue *queue = item->queue;
    const Standing *standing = queue->standing;
    Errand *errand = &item->errand;
    errand->work = g_strdup(work);
    errand->time_limit = time_limit(queue, errand->flags);
    if (errand->command) {
        g_autoptr(GString) spent = g_string_new(NULL);
        item->swept = litter_list(queue->litter, spent);
        const char *root =
            standing->identity.root ? standing->identity.root : standing->config.directory;
        errand->line =
            command_line(errand->command,
                         (const char *[]){errand->name, work ? work : "", root, spent->str, NULL});
    }
    queue->calls++;
    item->arrived_before = pace_of(item)->arrived;
    bool needs_cli = errand->kind == ERRAND_LIST || errand->is_guess ||
                     ((errand->flags & CALL_BY_CLI) && !standing->config.via);
    item->by_stream = !needs_cli && stream_is_open(queue->stream);
    if (item->by_stream) {
        stream_start(queue->stream, errand, on_returned, item);
        return;
    }
    /* A process that makes a few calls would only leave copies behind. */
    if (errand->command)
        errand->prelude = standing->is_adopted ? g_strdup(command_scripts(errand->command))
                                               : library_prelude(queue->library, errand);
    g_queue_push_tail(&queue->running, item);
    item->process = cli_start(&standing->config, errand, on_returned, item);
}

static Item *item_new(Queue *queue, const Errand *errand, ErrandDone done, gpointer data)
{
    queue->unanswered++;
    return g_memdup2(&(Item){*errand, queue, .done = done, .data = data}, sizeof(Item));
}

static void on_listed(const Result *result, const GError *error, gpointer data)
{
    if (error)
        fail_waiting(data, (LinkError)error->code, error->message);
}

static void on_woken(const Result *result, const GError *error, gpointer data)
{
    Queue *queue = data;
    if (result) {
        queue->standing->needs_wake = false;
        queue->standing->lag_ends = 0;
    } else if (error->code != LINK_ERROR_LOST || queue->standing->is_adopted) {
        if (error->code == LINK_ERROR_REFUSED)
            standing_note_failure(queue->standing, error->message, false, 0);
        fail_waiting(queue, (LinkError)error->code, error->message);
    }
}

static void take_precaution(Queue *queue, const Errand *errand, const char *work, ErrandDone done)
{
    Item *item = item_new(queue, errand, done, queue);
    queue->precaution = item;
    start(item, work);
}

/* Resumes the sandbox, and after a wipe makes the new work directory. */
static void wake(Queue *queue)
{
    const LinkIdentity *identity = &queue->standing->identity;
    bool is_wiped = queue->standing->lag_ends != 0;
    g_autoptr(Call) call = call_new("wake", CALL_PATIENT | (is_wiped ? CALL_BY_CLI : 0));
    if (is_wiped)
        call_add_all(call, (const char *[]){identity->fingerprint, identity->work, NULL});
    take_precaution(queue,
                    &(Errand){ERRAND_RUN, call->flags, command_new(call, NULL), command_token()},
                    is_wiped ? NULL : identity->work, on_woken);
}

static gboolean on_timer(gpointer data)
{
    Queue *queue = data;
    queue->timer = 0;
    pump(queue);
    return G_SOURCE_REMOVE;
}

static bool has_slot(const Queue *queue, const Item *item)
{
    guint in_background = 0;
    for (const GList *node = queue->running.head; node; node = node->next)
        in_background += (((const Item *)node->data)->errand.flags & CALL_BACKGROUND) != 0;
    return queue->running.length < MOST_RUNNING &&
           (!(item->errand.flags & CALL_BACKGROUND) || in_background < MOST_IN_BACKGROUND);
}

static void start_waiting(Queue *queue)
{
    for (GList *node = queue->waiting.head, *next; node; node = next) {
        Item *item = node->data;
        next = node->next;
        bool has_stream = stream_is_open(queue->stream);
        if (!has_stream && !has_slot(queue, item))
            continue;
        g_queue_delete_link(&queue->waiting, node);
        if (item->errand.needs_stream && !has_stream)
            fail(item, LINK_ERROR_FAILED, "the connection was closed");
        else
            start(item, queue->standing->identity.work);
    }
}

/* Returns whether any call is left. */
static bool spare_sleeper(Queue *queue)
{
    if (!standing_may_sleep(queue->standing))
        return true;
    for (GList *node = queue->waiting.head, *next; node; node = next) {
        Item *item = node->data;
        next = node->next;
        if (item->errand.flags & CALL_UNASKED) {
            g_queue_delete_link(&queue->waiting, node);
            fail(item, LINK_ERROR_REFUSED, "the sandbox is not running");
        }
    }
    if (!queue->waiting.length)
        standing_let_sleep(queue->standing);
    return queue->waiting.length > 0;
}

static void start_next(Queue *queue)
{
    const Standing *standing = queue->standing;
    if (!spare_sleeper(queue))
        return;
    /* ssh may not resume a sandbox. */
    bool cli_wakes = standing->needs_wake && !standing->config.via;
    if (!cli_wakes)
        stream_want(queue->stream);
    if (standing->config.way == WAY_STREAM && !cli_wakes && !stream_is_open(queue->stream))
        return;
    if (standing->needs_wake)
        wake(queue);
    else
        start_waiting(queue);
}

/* An open connection shows that the sandbox is still there. */
bool queue_needs_list(const Queue *queue)
{
    return standing_needs_list(queue->standing) &&
           (queue->standing->needs_list || !stream_is_open(queue->stream));
}

static void pump(Queue *queue)
{
    const Standing *standing = queue->standing;
    gint64 delay = standing_delay(standing);
    g_clear_handle_id(&queue->timer, g_source_remove);
    if (queue->is_closed)
        fail_waiting(queue, LINK_ERROR_CANCELLED, "cancelled");
    if (standing->state == LINK_GONE && (delay > 0 || !standing_needs_list(standing)))
        fail_waiting(queue, LINK_ERROR_GONE, standing->gone_because);
    if (!queue->waiting.length || queue->precaution || standing->is_offline)
        return;
    if (delay > 0)
        queue->timer = clock_after(delay, on_timer, queue);
    else if (queue_needs_list(queue))
        take_precaution(queue, &(Errand){ERRAND_LIST, .name = g_strdup("--all")}, NULL, on_listed);
    else
        start_next(queue);
}

static void on_looked(const Result *result, const GError *error, gpointer data)
{
    Queue *queue = data;
    on_listed(result, error, queue);
    if (result && !queue->waiting.length)
        standing_let_sleep(queue->standing);
}

void queue_look(Queue *queue)
{
    const Standing *standing = queue->standing;
    if (!queue->precaution && !standing->is_offline && !standing->config.create &&
        !standing->config.via)
        take_precaution(queue, &(Errand){ERRAND_LIST, .name = g_strdup("--all")}, NULL, on_looked);
}

bool queue_is_looking(const Queue *queue)
{
    return queue->precaution && queue->precaution->errand.kind == ERRAND_LIST;
}

void queue_hurry(Queue *queue)
{
    standing_hurry(queue->standing);
    pump(queue);
}

void queue_set_offline(Queue *queue, bool is_offline)
{
    Standing *standing = queue->standing;
    if (standing->is_offline == is_offline)
        return;
    standing_set_offline(standing, is_offline);
    for (GList *node = queue->running.head; is_offline && node; node = node->next)
        process_stop(((Item *)node->data)->process, OFFLINE_CAUSE);
    if (is_offline)
        stream_rest(queue->stream, OFFLINE_CAUSE);
    pump(queue);
}

static void on_cancelled(GCancellable *cancellable, gpointer data)
{
    Item *item = data;
    if (item->process)
        process_stop(item->process, "cancelled");
    else if (g_queue_remove(&item->queue->waiting, item))
        fail(item, LINK_ERROR_CANCELLED, "cancelled");
}

void queue_add(Queue *queue, const Errand *errand, GCancellable *cancellable, ErrandDone done,
               gpointer data)
{
    Item *item = item_new(queue, errand, done, data);
    if (cancellable) {
        item->cancellable = g_object_ref(cancellable);
        item->cancel_handler =
            g_signal_connect(cancellable, "cancelled", G_CALLBACK(on_cancelled), item);
    }
    g_queue_push_tail(&queue->waiting, item);
    if (errand->flags & (CALL_BACKGROUND | CALL_UNASKED))
        pump(queue);
    else
        queue_hurry(queue);
}

void queue_discard(Queue *queue, const char *name, bool may_come_late)
{
    litter_add(queue->litter, name, may_come_late);
}

static void on_stream_changed(const char *cause, gpointer data)
{
    Queue *queue = data;
    if (cause && queue->standing->config.way == WAY_STREAM) {
        bool is_denied = standing_note_failure(queue->standing, cause, true, 0);
        fail_waiting(queue, is_denied ? LINK_ERROR_DENIED : LINK_ERROR_FAILED, cause);
    }
    pump(queue);
}

gint64 queue_cli_delay(const Queue *queue)
{
    return queue->waiting.length ? 0 : queue->list_time;
}

guint64 queue_copy_limit(const Queue *queue)
{
    return queue->copy_size;
}

guint64 queue_upload_pace(const Queue *queue)
{
    return queue->up.size;
}

bool queue_uses_stream(const Queue *queue)
{
    return stream_is_open(queue->stream) || queue->standing->config.way == WAY_STREAM;
}

Stream *queue_stream(const Queue *queue)
{
    return queue->stream;
}

Queue *queue_new(Standing *standing)
{
    Queue *queue = g_new(Queue, 1);
    /* A download shows its progress, so it need not start small. */
    *queue = (Queue){standing,
                     stream_new(standing, on_stream_changed, queue),
                     .litter = litter_new(),
                     .copy_size = PACE_MOST,
                     .up = {PACE_LEAST},
                     .down = {PACE_MOST}};
    queue->library = library_new(queue->litter);
    return queue;
}

void queue_close(Queue *queue)
{
    queue->is_closed = true;
    pump(queue);
    for (GList *node = queue->running.head; node; node = node->next)
        on_cancelled(NULL, node->data);
    stream_close(queue->stream);
    while (queue->unanswered)
        g_main_context_iteration(NULL, TRUE);
}

void queue_free(Queue *queue)
{
    stream_free(queue->stream);
    library_free(queue->library);
    litter_free(queue->litter);
    g_free(queue);
}

const LinkConfig *queue_config(const Queue *queue)
{
    return &queue->standing->config;
}

LinkHealth queue_health(const Queue *queue)
{
    const Standing *standing = queue->standing;

    return (LinkHealth){
        .state = standing->is_offline ? LINK_OFFLINE : standing->state,
        .is_asleep = standing->is_asleep,
        .halted = standing->halted,
        .denied_at = standing->denied_at,
        .last_error = standing_cause(standing),
        .work = standing->identity.work,
        .root = standing->identity.root,
        .calls = queue->calls,
        .payload_size = MIN(queue->copy_size, queue->down.size),
        .round_trip = queue->round_trips[queue_uses_stream(queue) && queue->round_trips[1]],
        .no_stream = stream_obstacle(queue->stream),
        .answered_at = standing->answered_at,
        .failed_at = standing->failed_at,
        .heartbeat_at = stream_heard_at(queue->stream),
    };
}
