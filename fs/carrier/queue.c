#include "fs/carrier/queue.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/carrier/cleanup.h"
#include "fs/carrier/cli/cli.h"
#include "fs/carrier/cli/pace.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/carrier/cli/script_cache.h"
#include "fs/carrier/frame.h"

/* Twelve processes are known to have shared one login; islofs-exec needs some of those. */
#define MOST_RUNNING 6
#define MOST_IN_BACKGROUND 4
#define SMALLEST_COPY (64 << 10)
#define WIPED "the sandbox's temporary files are gone"

typedef struct {
    CarrierRequest request;
    Queue *queue;
    guint swept;       /* what cleanup_list gave, when this one took the cleanup along */
    GPtrArray *listed; /* a list that lacks the sandbox, while that is asked about by name */
    Process *process;
    bool by_stream;
    guint64 arrived_before; /* what its pace had counted when it set out */
    GCancellable *cancellable;
    gulong cancel_handler;
    GError *error;
    RequestDone done;
    gpointer data;
} Item;

struct Queue {
    SandboxState *sandbox_state;
    Stream *stream;
    GQueue waiting;
    GQueue running;        /* by the CLI */
    const Item *preflight; /* the list or the wake that all others wait for */
    Cleanup *cleanup;
    ScriptCache *script_cache;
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
    if (item == queue->preflight)
        queue->preflight = NULL;
    if (!result)
        carrier_request_forget_moved(&item->request);
    item->done(result, error, item->data);
    g_clear_pointer(&item->request.command, command_free);
    g_clear_pointer(&item->request.bytes, g_bytes_unref);
    g_clear_pointer(&item->listed, g_ptr_array_unref);
    g_clear_error(&item->error);
    g_free(item->request.name);
    g_free(item->request.work);
    g_free(item->request.line);
    g_free(item->request.prelude);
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

static void fail(Item *item, ConnectionError code, const char *message)
{
    item->error = g_error_new_literal(CONNECTION_ERROR, (int)code, message);
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver_error, item, NULL);
}

static void fail_waiting(Queue *queue, ConnectionError code, const char *message)
{
    for (Item *item; (item = g_queue_pop_head(&queue->waiting));)
        fail(item, code, message);
}

static Pace *pace_of(const Item *item)
{
    return item->request.kind == REQUEST_PUT ? &item->queue->up : &item->queue->down;
}

static void note_arrival(Item *item, const Response *response)
{
    Queue *queue = item->queue;
    CarrierRequest *request = &item->request;
    gint64 elapsed = response->elapsed;
    gint64 good_time = queue->sandbox_state->config.timeout / 8;
    carrier_request_note_moved(
        request, request->kind == REQUEST_GET ? g_bytes_get_size(response->output) : request->size);
    if (!request->command)
        pace_note_arrival(pace_of(item), request->moved, item->arrived_before,
                          (PaceTimes){elapsed, item->by_stream ? 0 : queue->list_time, good_time});
    sandbox_state_note_answer(queue->sandbox_state,
                              queue->preflight && queue->preflight->request.command);
    if (!request->command && elapsed < good_time)
        queue->copy_size = MIN(queue->copy_size * 2, PACE_MOST);
    /* Slow to rise, since a long call is more often much work than a slow connection. */
    gint64 *round_trip = &queue->round_trips[item->by_stream];
    int weight = !*round_trip ? 1 : elapsed < *round_trip ? 2 : 8;
    if (request->command && !(request->flags & CALL_PATIENT))
        *round_trip += (elapsed - *round_trip) / weight;
    if (request->command && request->work)
        cleanup_forget(queue->cleanup, item->swept);
}

static void take_failure(Item *item, const Response *response)
{
    Queue *queue = item->queue;
    bool is_denied = sandbox_state_note_failure(queue->sandbox_state, response->cause,
                                                response->end != RESPONSE_TIMED_OUT &&
                                                    item->request.kind != REQUEST_LIST,
                                                response->elapsed);
    if (response->end == RESPONSE_TIMED_OUT && !item->request.command && item->request.size)
        pace_note_timeout(pace_of(item));
    if (item->request.kind == REQUEST_RUN) {
        queue_discard(queue, item->request.name, true);
    } else if (item->request.kind != REQUEST_LIST && !item->by_stream) {
        /* `cp` does not resume a paused sandbox, and may have a size limit. */
        queue->sandbox_state->needs_wake = true;
        queue->copy_size = MAX(queue->copy_size / 2, SMALLEST_COPY);
    }
    fail(item, is_denied ? CONNECTION_ERROR_DENIED : CONNECTION_ERROR_FAILED,
         queue->sandbox_state->last_error);
}

static void take_loss(Item *item, const char *fingerprint)
{
    SandboxState *sandbox_state = item->queue->sandbox_state;
    const char *work = item->request.work;
    if ((!work || g_strcmp0(work, sandbox_state->identity.work) == 0) &&
        sandbox_state_note_lost(sandbox_state, fingerprint))
        fail_waiting(item->queue, CONNECTION_ERROR_LOST, WIPED);
    if (sandbox_state->is_replaced) {
        stream_rest(item->queue->stream, "it led to another sandbox");
        fail(item, CONNECTION_ERROR_GONE, sandbox_state->gone_because);
    } else {
        fail(item, CONNECTION_ERROR_LOST, WIPED);
    }
}

static void take_output(Item *item, const Response *response)
{
    g_autoptr(GBytes) body = NULL;
    FrameStatus status =
        frame_parse(g_bytes_get_data(response->output, NULL), g_bytes_get_size(response->output),
                    item->request.name, QUEUE_REPLY_BYTES, &body);
    if (!item->by_stream)
        script_cache_take_result(
            item->queue->script_cache, &item->request,
            status == FRAME_DAMAGED || status == FRAME_LOST ? NULL : response->output);
    if (status == FRAME_DAMAGED) {
        if (item->by_stream && g_bytes_get_size(response->output))
            stream_distrust(item->queue->stream);
        take_failure(item, response);
        return;
    }
    note_arrival(item, response);
    if (status == FRAME_OK || status == FRAME_BLOB) {
        finish(item, &(Result){body, status == FRAME_BLOB, response->along}, NULL);
        return;
    }
    g_autofree char *plain = g_strndup(g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    g_autofree char *text = text_printable(plain);
    if (status == FRAME_LOST)
        take_loss(item, text);
    else
        fail(item, CONNECTION_ERROR_REFUSED, text);
}

static void take_sandboxes(Item *item, const GPtrArray *sandboxes)
{
    SandboxState *sandbox_state = item->queue->sandbox_state;
    sandbox_state_take_list(sandbox_state, sandboxes, item->queue->list_time);
    if (sandbox_state->state == CONNECTION_GONE)
        fail(item, CONNECTION_ERROR_GONE, sandbox_state->gone_because);
    else if (sandbox_state->halted)
        fail(item, CONNECTION_ERROR_DENIED, sandbox_state->last_error);
    else
        finish(item, &(Result){0}, NULL);
}

/* How the CLI says that a sandbox is missing is unknown, so a failure confirms the list, unless
 * that is known to leave this sandbox out. */
static void take_status(Item *item, const Response *response)
{
    SandboxState *sandbox_state = item->queue->sandbox_state;
    g_autoptr(GPtrArray) shown =
        response->end == RESPONSE_ARRIVED
            ? sandboxes_parse_status(g_bytes_get_data(response->output, NULL),
                                     g_bytes_get_size(response->output))
            : NULL;
    bool is_missing = g_regex_match_simple("not.found|no such sandbox|does not exist|\\b404\\b",
                                           response->cause, G_REGEX_CASELESS, 0);
    if (!shown &&
        (response->end == RESPONSE_TIMED_OUT || (sandbox_state->is_unlisted && !is_missing))) {
        take_failure(item, response);
        return;
    }
    sandbox_state->is_unlisted =
        shown && sandboxes_find(shown, sandbox_state->config.sandbox, NULL);
    take_sandboxes(item, sandbox_state->is_unlisted ? shown : item->listed);
}

static void take_list(Item *item, const Response *response)
{
    SandboxState *sandbox_state = item->queue->sandbox_state;
    g_autoptr(GPtrArray) sandboxes = sandboxes_parse(g_bytes_get_data(response->output, NULL),
                                                     g_bytes_get_size(response->output));
    if (!sandboxes) {
        take_failure(item, response);
        return;
    }
    item->queue->list_time = response->elapsed;
    if (sandboxes_suffice(sandboxes, sandbox_state->config.sandbox, sandbox_state->identity.id)) {
        sandbox_state->is_unlisted = false;
        take_sandboxes(item, sandboxes);
        return;
    }
    item->listed = g_steal_pointer(&sandboxes);
    g_free(item->request.name);
    item->request.name = g_strdup(sandbox_state->config.sandbox);
    start(item, NULL);
}

static void on_returned(const Response *response, gpointer data)
{
    static const char *const VERBS[] = {"run", "put", "get", "ls"};
    Item *item = data;
    Queue *queue = item->queue;
    const CarrierRequest *request = &item->request;
    item->process = NULL;
    g_queue_remove(&queue->running, item);
    g_debug("%s %s %s: %s in %" G_GINT64_FORMAT " ms", item->by_stream ? "stream" : "cli",
            VERBS[request->kind],
            request->command ? command_operation(request->command) : request->name,
            response->end == RESPONSE_ARRIVED ? "answered" : "failed",
            response->elapsed / MILLISECOND);
    bool is_cancelled = queue->is_closed || g_cancellable_is_cancelled(item->cancellable);
    if (is_cancelled || queue->sandbox_state->is_offline) {
        if (request->kind == REQUEST_RUN)
            queue_discard(queue, request->name, true);
        fail(item, is_cancelled ? CONNECTION_ERROR_CANCELLED : CONNECTION_ERROR_FAILED,
             is_cancelled ? "cancelled" : OFFLINE_CAUSE);
    } else if (response->end == RESPONSE_REFUSED ||
               (request->is_guess && response->end != RESPONSE_ARRIVED)) {
        fail(item, CONNECTION_ERROR_REFUSED, response->cause);
    } else if (request->kind == REQUEST_RUN) {
        take_output(item, response);
    } else if (item->listed) {
        take_status(item, response);
    } else if (response->end != RESPONSE_ARRIVED) {
        take_failure(item, response);
    } else if (request->kind == REQUEST_LIST) {
        take_list(item, response);
    } else {
        note_arrival(item, response);
        finish(item, &(Result){response->output}, NULL);
    }
}

/* A healthy connection gives up on a call early, so that whoever waits has time for a second
 * one. */
static gint64 time_limit(const Queue *queue, CallFlags flags)
{
    const SandboxState *sandbox_state = queue->sandbox_state;
    gint64 timeout = sandbox_state->config.timeout;
    gint64 round_trip = queue_health(queue).round_trip;
    if (sandbox_state->failures || !round_trip || sandbox_state->needs_wake ||
        (flags & CALL_PATIENT))
        return timeout;
    return MIN(MAX(timeout / 2, 4 * round_trip), timeout);
}

static void start(Item *item, const char *work)
{
    Queue *queue = item->queue;
    const SandboxState *sandbox_state = queue->sandbox_state;
    CarrierRequest *request = &item->request;
    request->work = g_strdup(work);
    request->time_limit = time_limit(queue, request->flags);
    if (request->command) {
        g_autoptr(GString) spent = g_string_new(NULL);
        item->swept = cleanup_list(queue->cleanup, spent);
        const char *root = sandbox_state->identity.root ? sandbox_state->identity.root
                                                        : sandbox_state->config.directory;
        request->line =
            command_line(request->command,
                         (const char *[]){request->name, work ? work : "", root, spent->str, NULL});
    }
    queue->calls++;
    item->arrived_before = pace_of(item)->arrived;
    bool needs_cli = request->kind == REQUEST_LIST || request->is_guess ||
                     ((request->flags & CALL_BY_CLI) && !sandbox_state->config.via);
    item->by_stream = !needs_cli && stream_is_open(queue->stream);
    if (item->by_stream) {
        stream_start(queue->stream, request, on_returned, item);
        return;
    }
    /* A process that makes a few calls would only leave copies behind. */
    if (request->command)
        request->prelude = sandbox_state->is_adopted
                               ? g_strdup(command_scripts(request->command))
                               : script_cache_prelude(queue->script_cache, request);
    g_queue_push_tail(&queue->running, item);
    item->process = cli_start(&sandbox_state->config, request, on_returned, item);
}

static Item *item_new(Queue *queue, const CarrierRequest *request, RequestDone done, gpointer data)
{
    queue->unanswered++;
    return g_memdup2(&(Item){*request, queue, .done = done, .data = data}, sizeof(Item));
}

static void on_listed(const Result *result, const GError *error, gpointer data)
{
    if (error)
        fail_waiting(data, (ConnectionError)error->code, error->message);
}

static void on_woken(const Result *result, const GError *error, gpointer data)
{
    Queue *queue = data;
    if (result) {
        queue->sandbox_state->needs_wake = false;
        queue->sandbox_state->lag_ends = 0;
    } else if (error->code != CONNECTION_ERROR_LOST || queue->sandbox_state->is_adopted) {
        if (error->code == CONNECTION_ERROR_REFUSED)
            sandbox_state_note_failure(queue->sandbox_state, error->message, false, 0);
        fail_waiting(queue, (ConnectionError)error->code, error->message);
    }
}

static void take_preflight(Queue *queue, const CarrierRequest *request, const char *work,
                           RequestDone done)
{
    Item *item = item_new(queue, request, done, queue);
    queue->preflight = item;
    start(item, work);
}

/* Resumes the sandbox, and after a wipe makes the new work directory. */
static void wake(Queue *queue)
{
    const ConnectionIdentity *identity = &queue->sandbox_state->identity;
    bool is_wiped = queue->sandbox_state->lag_ends != 0;
    g_autoptr(Call) call = call_new("wake", CALL_PATIENT | (is_wiped ? CALL_BY_CLI : 0));
    if (is_wiped)
        call_add_all(call, (const char *[]){identity->fingerprint, identity->work, NULL});
    take_preflight(
        queue,
        &(CarrierRequest){REQUEST_RUN, call->flags, command_new(call, NULL), command_token()},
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
        in_background += (((const Item *)node->data)->request.flags & CALL_BACKGROUND) != 0;
    return queue->running.length < MOST_RUNNING &&
           (!(item->request.flags & CALL_BACKGROUND) || in_background < MOST_IN_BACKGROUND);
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
        if (item->request.needs_stream && !has_stream)
            fail(item, CONNECTION_ERROR_FAILED, "the connection was closed");
        else
            start(item, queue->sandbox_state->identity.work);
    }
}

/* Returns whether any call is left. */
static bool spare_sleeper(Queue *queue)
{
    if (!sandbox_state_may_sleep(queue->sandbox_state))
        return true;
    for (GList *node = queue->waiting.head, *next; node; node = next) {
        Item *item = node->data;
        next = node->next;
        if (item->request.flags & CALL_UNASKED) {
            g_queue_delete_link(&queue->waiting, node);
            fail(item, CONNECTION_ERROR_REFUSED, "the sandbox is not running");
        }
    }
    if (!queue->waiting.length)
        sandbox_state_let_sleep(queue->sandbox_state);
    return queue->waiting.length > 0;
}

static void start_next(Queue *queue)
{
    const SandboxState *sandbox_state = queue->sandbox_state;
    if (!spare_sleeper(queue))
        return;
    /* ssh may not resume a sandbox. */
    bool cli_wakes = sandbox_state->needs_wake && !sandbox_state->config.via;
    if (!cli_wakes)
        stream_want(queue->stream);
    if (sandbox_state->config.way == WAY_STREAM && !cli_wakes && !stream_is_open(queue->stream))
        return;
    if (sandbox_state->needs_wake)
        wake(queue);
    else
        start_waiting(queue);
}

/* An open connection shows that the sandbox is still there. */
bool queue_needs_list(const Queue *queue)
{
    return sandbox_state_needs_list(queue->sandbox_state) &&
           (queue->sandbox_state->needs_list || !stream_is_open(queue->stream));
}

static void pump(Queue *queue)
{
    const SandboxState *sandbox_state = queue->sandbox_state;
    gint64 delay = sandbox_state_delay(sandbox_state);
    g_clear_handle_id(&queue->timer, g_source_remove);
    if (queue->is_closed)
        fail_waiting(queue, CONNECTION_ERROR_CANCELLED, "cancelled");
    if (sandbox_state->state == CONNECTION_GONE &&
        (delay > 0 || !sandbox_state_needs_list(sandbox_state)))
        fail_waiting(queue, CONNECTION_ERROR_GONE, sandbox_state->gone_because);
    if (!queue->waiting.length || queue->preflight || sandbox_state->is_offline)
        return;
    if (delay > 0)
        queue->timer = clock_after(delay, on_timer, queue);
    else if (queue_needs_list(queue))
        take_preflight(queue, &(CarrierRequest){REQUEST_LIST, .name = g_strdup("--all")}, NULL,
                       on_listed);
    else
        start_next(queue);
}

static void on_looked(const Result *result, const GError *error, gpointer data)
{
    Queue *queue = data;
    on_listed(result, error, queue);
    if (result && !queue->waiting.length)
        sandbox_state_let_sleep(queue->sandbox_state);
}

void queue_look(Queue *queue)
{
    const SandboxState *sandbox_state = queue->sandbox_state;
    if (!queue->preflight && !sandbox_state->is_offline && !sandbox_state->config.create &&
        !sandbox_state->config.via)
        take_preflight(queue, &(CarrierRequest){REQUEST_LIST, .name = g_strdup("--all")}, NULL,
                       on_looked);
}

bool queue_is_looking(const Queue *queue)
{
    return queue->preflight && queue->preflight->request.kind == REQUEST_LIST;
}

void queue_hurry(Queue *queue)
{
    sandbox_state_hurry(queue->sandbox_state);
    pump(queue);
}

void queue_set_offline(Queue *queue, bool is_offline)
{
    SandboxState *sandbox_state = queue->sandbox_state;
    if (sandbox_state->is_offline == is_offline)
        return;
    sandbox_state_set_offline(sandbox_state, is_offline);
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
        fail(item, CONNECTION_ERROR_CANCELLED, "cancelled");
}

void queue_add(Queue *queue, const CarrierRequest *request, GCancellable *cancellable,
               RequestDone done, gpointer data)
{
    Item *item = item_new(queue, request, done, data);
    if (cancellable) {
        item->cancellable = g_object_ref(cancellable);
        item->cancel_handler =
            g_signal_connect(cancellable, "cancelled", G_CALLBACK(on_cancelled), item);
    }
    g_queue_push_tail(&queue->waiting, item);
    if (request->flags & (CALL_BACKGROUND | CALL_UNASKED))
        pump(queue);
    else
        queue_hurry(queue);
}

void queue_discard(Queue *queue, const char *name, bool may_come_late)
{
    cleanup_add(queue->cleanup, name, may_come_late);
}

static void on_stream_changed(const char *cause, gpointer data)
{
    Queue *queue = data;
    if (cause && queue->sandbox_state->config.way == WAY_STREAM) {
        bool is_denied = sandbox_state_note_failure(queue->sandbox_state, cause, true, 0);
        fail_waiting(queue, is_denied ? CONNECTION_ERROR_DENIED : CONNECTION_ERROR_FAILED, cause);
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
    return stream_is_open(queue->stream) || queue->sandbox_state->config.way == WAY_STREAM;
}

Stream *queue_stream(const Queue *queue)
{
    return queue->stream;
}

Queue *queue_new(SandboxState *sandbox_state)
{
    Queue *queue = g_new(Queue, 1);
    /* A download shows its progress, so it need not start small. */
    *queue = (Queue){sandbox_state,
                     stream_new(sandbox_state, on_stream_changed, queue),
                     .cleanup = cleanup_new(),
                     .copy_size = PACE_MOST,
                     .up = {PACE_LEAST},
                     .down = {PACE_MOST}};
    queue->script_cache = script_cache_new(queue->cleanup);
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
    script_cache_free(queue->script_cache);
    cleanup_free(queue->cleanup);
    g_free(queue);
}

const ConnectionConfig *queue_config(const Queue *queue)
{
    return &queue->sandbox_state->config;
}

ConnectionHealth queue_health(const Queue *queue)
{
    const SandboxState *sandbox_state = queue->sandbox_state;

    return (ConnectionHealth){
        .state = sandbox_state->is_offline ? CONNECTION_OFFLINE : sandbox_state->state,
        .is_asleep = sandbox_state->is_asleep,
        .halted = sandbox_state->halted,
        .denied_at = sandbox_state->denied_at,
        .last_error = sandbox_state_cause(sandbox_state),
        .work = sandbox_state->identity.work,
        .root = sandbox_state->identity.root,
        .calls = queue->calls,
        .payload_size = MIN(queue->copy_size, queue->down.size),
        .round_trip = queue->round_trips[queue_uses_stream(queue) && queue->round_trips[1]],
        .no_stream = stream_obstacle(queue->stream),
        .answered_at = sandbox_state->answered_at,
        .failed_at = sandbox_state->failed_at,
        .heartbeat_at = stream_heard_at(queue->stream),
    };
}
