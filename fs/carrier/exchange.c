#include "fs/carrier/exchange.h"

#include "fs/base/clock.h"
#include "fs/base/gzip.h"
#include "fs/carrier/cli/early_download.h"
#include "fs/carrier/transfer.h"

#include <errno.h>
#include <string.h>

#define INLINE_PAYLOAD_BYTES (30 << 10)
#define MD5_DIGITS 32

typedef struct {
    Queue *queue;
    Call *call;
    char *nonce;
    char *upload;          /* the name of the payload, while it is on its way */
    GCancellable *running; /* the command, while it is */
    bool has_started;      /* the command */
    gulong cancel_handler;
    gint64 began_at;
    bool needs_stream; /* its command holds private bytes */
    EarlyDownload *early_download;
    GBytes *early; /* what that has brought */
    GBytes *reply, *along, *back;
    GError *error;
    guint *unfinished;
    CallDone done;
    gpointer data;
} Exchange;

static void set_error(Exchange *exchange, ConnectionError code, const char *message)
{
    if (!exchange->error)
        exchange->error = g_error_new_literal(CONNECTION_ERROR, (int)code, message);
}

/* An operation that has answered has used its payload up. */
static void spend_payload(Exchange *exchange)
{
    Payload *payload = exchange->call->payload;
    if (!payload || !payload->stored_as)
        return;
    /* A part that failed, and was sent again, may still land. */
    if (payload->tries > 1 || queue_health(exchange->queue).failed_at > exchange->began_at)
        queue_discard(exchange->queue, payload->stored_as, true);
    g_clear_pointer(&payload->stored_as, g_free);
}

static gboolean finish(gpointer data)
{
    Exchange *exchange = data;
    if (exchange->cancel_handler)
        g_signal_handler_disconnect(exchange->call->cancellable, exchange->cancel_handler);
    (*exchange->unfinished)--;
    exchange->done(exchange->error ? NULL : exchange->reply, exchange->back, exchange->error,
                   exchange->data);
    g_clear_error(&exchange->error);
    g_bytes_unref(exchange->reply);
    g_bytes_unref(exchange->early);
    g_bytes_unref(exchange->along);
    g_bytes_unref(exchange->back);
    call_free(exchange->call);
    g_free(exchange->nonce);
    g_free(exchange);
    return G_SOURCE_REMOVE;
}

/* Reads "SIZE MD5". */
static bool read_description(const char *text, gsize length, guint64 most, Blob *blob, char *md5)
{
    g_autofree char *digits = length > MD5_DIGITS ? g_strndup(text, length - MD5_DIGITS - 1) : NULL;
    if (!digits || !g_ascii_string_to_unsigned(digits, 10, 0, most, &blob->size, NULL))
        return false;
    blob->md5 = memcpy(md5, text + length - MD5_DIGITS, MD5_DIGITS);
    return true;
}

static void on_payload_back(const Result *result, const GError *error, gpointer data)
{
    Exchange *exchange = data;
    if (result)
        exchange->back = g_bytes_ref(result->bytes);
    else
        set_error(exchange, (ConnectionError)error->code, error->message);
    finish(exchange);
}

static void take_payload(Exchange *exchange, const Blob *blob)
{
    GBytes *at_hand = exchange->along ? exchange->along : exchange->early;
    g_autofree char *md5 = at_hand ? g_compute_checksum_for_bytes(G_CHECKSUM_MD5, at_hand) : NULL;
    if (g_strcmp0(md5, blob->md5) == 0) {
        exchange->back = g_bytes_ref(at_hand);
        if (!exchange->along)
            queue_discard(exchange->queue, blob->name, false);
    } else if (exchange->along) {
        set_error(exchange, CONNECTION_ERROR_FAILED, "a download is damaged");
        stream_distrust(queue_stream(exchange->queue));
    } else {
        transfer_start(exchange->queue, blob, exchange->call, on_payload_back, exchange);
        return;
    }
    finish(exchange);
}

/* `sending` in blob.sh ends the reply with a line that describes the payload, or is empty. */
static void fetch_payload(Exchange *exchange)
{
    g_autoptr(GBytes) whole = exchange->reply;
    gsize size = 0;
    const char *text = g_bytes_get_data(whole, &size);
    const char *newline = size ? memrchr(text, '\n', size) : NULL;
    gsize length = newline ? (gsize)(newline - text) : size;
    exchange->reply = g_bytes_new_from_bytes(whole, 0, length);
    g_autofree char *name = g_strconcat(exchange->nonce, REQUEST_OUTBOX, NULL);
    char md5[MD5_DIGITS + 1] = "";
    Blob blob = {name};
    if (newline &&
        read_description(newline + 1, size - length - 1, exchange->call->most_back, &blob, md5)) {
        take_payload(exchange, &blob);
        return;
    }
    if (length + 1 != size) {
        queue_discard(exchange->queue, name, false);
        set_error(exchange, CONNECTION_ERROR_REFUSED, "the reply makes no sense");
    }
    finish(exchange);
}

static void conclude(Exchange *exchange);

static void on_head_start_over(GBytes *bytes, gpointer data)
{
    Exchange *exchange = data;
    exchange->early = bytes ? g_bytes_ref(bytes) : NULL;
    conclude(exchange);
}

/* Goes on once nothing is under way. */
static void conclude(Exchange *exchange)
{
    if (exchange->upload || exchange->running)
        return;
    if (exchange->early_download) {
        early_download_finish(g_steal_pointer(&exchange->early_download), on_head_start_over,
                              exchange);
        return;
    }
    if (exchange->reply) {
        g_clear_error(&exchange->error);
        spend_payload(exchange);
    }
    if (exchange->reply && exchange->call->most_back)
        fetch_payload(exchange);
    else
        finish(exchange);
}

static void take_reply(Exchange *exchange, GBytes *reply, const GError *error)
{
    g_clear_object(&exchange->running);
    if (reply)
        exchange->reply = g_bytes_ref(reply);
    else
        set_error(exchange, error ? (ConnectionError)error->code : CONNECTION_ERROR_REFUSED,
                  error ? error->message : "the reply is damaged or too large: File too large");
    conclude(exchange);
}

static void on_long_reply(const Result *result, const GError *error, gpointer data)
{
    g_autoptr(GBytes) reply = result
                                  ? gzip_unpack(g_bytes_get_data(result->bytes, NULL),
                                                g_bytes_get_size(result->bytes), QUEUE_REPLY_BYTES)
                                  : NULL;
    take_reply(data, reply, error);
}

static void on_ran(const Result *result, const GError *error, gpointer data)
{
    Exchange *exchange = data;
    char md5[MD5_DIGITS + 1] = "";
    g_autofree char *name = g_strconcat(exchange->nonce, ".reply", NULL);
    Blob blob = {name, .is_loggable = true};
    if (result && result->along)
        exchange->along = g_bytes_ref(result->along);
    if (!result || !result->is_stored)
        take_reply(exchange, result ? result->bytes : NULL, error);
    else if (queue_health(exchange->queue).work &&
             read_description(g_bytes_get_data(result->bytes, NULL),
                              g_bytes_get_size(result->bytes), QUEUE_REPLY_BYTES / 2, &blob, md5))
        transfer_start(exchange->queue, &blob, exchange->call, on_long_reply, exchange);
    else
        take_reply(exchange, NULL, NULL);
}

/* `receiver` is the function of blob.sh that takes the payload, with its arguments, or NULL.
 * Returns false, having done nothing, if the command is too long. */
static bool run(Exchange *exchange, const char *const *receiver)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (receiver)
        g_strv_builder_addv(builder, (const char **)receiver);
    if (exchange->call->most_back)
        g_strv_builder_add(builder, "sending");
    g_auto(GStrv) wrappers = g_strv_builder_end(builder);
    Command *command = command_new(exchange->call, (const char *const *)wrappers);
    if (!command)
        return false;
    exchange->running = g_cancellable_new();
    exchange->has_started = true;
    queue_add(exchange->queue,
              &(CarrierRequest){REQUEST_RUN, exchange->call->flags, command,
                                g_strdup(exchange->nonce), .needs_stream = exchange->needs_stream},
              exchange->running, on_ran, exchange);
    g_autofree char *outbox = g_strconcat(exchange->nonce, REQUEST_OUTBOX, NULL);
    exchange->early_download = early_download_new(exchange->queue, exchange->call, outbox);
    return true;
}

static bool run_on_blob(Exchange *exchange, const char *name, gint64 patience)
{
    Payload *payload = exchange->call->payload;
    /* The stream neither cuts nor alters a file unnoticed, and its size shows that it is whole. */
    const char *md5 = payload->went_by_stream ? "-" : payload_md5(payload);
    g_autofree char *size = g_strdup_printf("%zu", g_bytes_get_size(payload->bytes));
    g_autofree char *seconds = g_strdup_printf("%" G_GINT64_FORMAT, patience / SECOND);
    return run(exchange, (const char *[]){"receiving", name, size, md5, seconds, NULL});
}

static bool run_inline(Exchange *exchange)
{
    const Payload *payload = exchange->call->payload;
    gsize size = g_bytes_get_size(payload->bytes);
    exchange->needs_stream =
        size && payload->is_private && !queue_config(exchange->queue)->inline_bytes;
    if (size > INLINE_PAYLOAD_BYTES ||
        (exchange->needs_stream && !queue_uses_stream(exchange->queue)))
        return false;
    g_autofree char *encoded = g_base64_encode(g_bytes_get_data(payload->bytes, NULL), size);
    return run(exchange, (const char *[]){"holding", encoded, NULL});
}

static void on_uploaded(const Result *result, const GError *error, gpointer data)
{
    Exchange *exchange = data;
    g_autofree char *name = g_steal_pointer(&exchange->upload);
    if (error) {
        g_clear_error(&exchange->error);
        set_error(exchange,
                  error->code == CONNECTION_ERROR_REFUSED ? CONNECTION_ERROR_UNDELIVERED
                                                          : (ConnectionError)error->code,
                  error->message);
        g_cancellable_cancel(exchange->running);
    } else {
        exchange->call->payload->stored_as = g_strdup(name);
        if (!exchange->has_started && !exchange->error && !run_on_blob(exchange, name, 0))
            set_error(exchange, CONNECTION_ERROR_REFUSED, g_strerror(E2BIG));
    }
    conclude(exchange);
}

/* Side by side, a save takes one call's time. */
static void run_beside_upload(gpointer data)
{
    Exchange *exchange = data;
    if (!exchange->error)
        run_on_blob(exchange, exchange->upload, queue_config(exchange->queue)->timeout + SECOND);
}

static bool run_with_payload(Exchange *exchange)
{
    Payload *payload = exchange->call->payload;
    bool is_first_try = !payload->tries++;
    if (payload->stored_as)
        return run_on_blob(exchange, payload->stored_as, 0);
    if (run_inline(exchange))
        return true;
    exchange->needs_stream = false;
    exchange->upload = command_token();
    payload->went_by_stream = queue_uses_stream(exchange->queue);
    /* After a failure, one call at a time is safer. */
    transfer_start(exchange->queue,
                   &(Blob){exchange->upload, payload->bytes,
                           .nearly_there = is_first_try ? run_beside_upload : NULL},
                   exchange->call, on_uploaded, exchange);
    return true;
}

static void on_cancelled(GCancellable *cancellable, gpointer data)
{
    Exchange *exchange = data;
    set_error(exchange, CONNECTION_ERROR_CANCELLED, "cancelled");
    g_cancellable_cancel(exchange->running);
}

void exchange_start(Queue *queue, Call *call, guint *unfinished, CallDone done, gpointer data)
{
    Exchange *exchange = g_new(Exchange, 1);
    *exchange = (Exchange){queue,
                           call,
                           command_token(),
                           .began_at = clock_now(),
                           .unfinished = unfinished,
                           .done = done,
                           .data = data};
    (*unfinished)++;
    if (call->cancellable)
        exchange->cancel_handler =
            g_signal_connect(call->cancellable, "cancelled", G_CALLBACK(on_cancelled), exchange);
    if (call->payload ? run_with_payload(exchange) : run(exchange, NULL))
        return;
    set_error(exchange, CONNECTION_ERROR_REFUSED, g_strerror(E2BIG));
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, exchange, NULL);
}
