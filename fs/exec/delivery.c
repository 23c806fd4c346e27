#include "fs/exec/delivery.h"

#include "fs/base/clock.h"
#include "fs/exec/retry.h"
#include "fs/exec/streams.h"

#include <string.h>

/* Between questions to a command that is not reading. */
#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)

struct Delivery {
    Carrier *carrier;
    const char *spool;
    bool is_input;
    DeliveryFailed failed;
    gpointer data;
    GCancellable *stop;
    Payload *payload; /* the piece, until the sandbox has it */
    guint64 piece;
    bool is_last;
    Retry retry;
    gint64 pause;
    guint timer;
};

static void ask(Delivery *delivery);
static void on_read(GObject *source, GAsyncResult *result, gpointer data);

static void note_failure(Delivery *delivery, const GError *error)
{
    if (g_cancellable_is_cancelled(delivery->stop) ||
        retry_allows(&delivery->retry, delivery->carrier, error))
        return;
    delivery_stop(delivery);
    delivery->failed(error, delivery->data);
}

static bool says(GBytes *reply, const char *word)
{
    g_autoptr(GBytes) wanted = g_bytes_new_static(word, strlen(word));
    return g_bytes_equal(reply, wanted);
}

static gboolean on_pause_over(gpointer data)
{
    Delivery *delivery = data;
    delivery->timer = 0;
    ask(delivery);
    return G_SOURCE_REMOVE;
}

static void on_answer(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Delivery *delivery = data;
    if (g_cancellable_is_cancelled(delivery->stop))
        return;
    if (error || says(reply, "missing")) {
        g_autoptr(GError) damage =
            g_error_new(LINK_ERROR, LINK_ERROR_FAILED,
                        "an upload arrives damaged, or the sandbox has no space for it");
        note_failure(delivery, error ? error : damage);
        ask(delivery);
        return;
    }
    g_clear_pointer(&delivery->payload, payload_free);
    delivery->retry = (Retry){0};
    if (says(reply, "full")) {
        delivery->pause = CLAMP(delivery->pause * 2, FIRST_PAUSE, LONGEST_PAUSE);
        delivery->timer = clock_after(delivery->pause, on_pause_over, delivery);
    } else if (says(reply, "taken") && !delivery->is_last) {
        delivery->piece++;
        streams_read(delivery->stop, on_read, delivery);
    }
}

static void ask(Delivery *delivery)
{
    if (g_cancellable_is_cancelled(delivery->stop))
        return;
    g_autofree char *file = delivery->is_input
                                ? g_strdup_printf("in.%" G_GUINT64_FORMAT, delivery->piece)
                                : g_strdup("request");
    Call *call = call_new("exec_accept", CALL_PATIENT);
    call_add_all(call, (const char *[]){delivery->spool, file, NULL});
    call_add_number(call, delivery->piece);
    call_add_number(call, delivery->is_last);
    call->payload = delivery->payload;
    retry_begin(&delivery->retry);
    carrier_call(delivery->carrier, call, on_answer, delivery);
}

static void begin_piece(Delivery *delivery, GBytes *bytes)
{
    delivery->payload = payload_new(bytes, true);
    delivery->pause = 0;
    ask(delivery);
}

static void on_read(GObject *source, GAsyncResult *result, gpointer data)
{
    bool is_last = false;
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) bytes = streams_read_finish(result, &is_last, &error);
    if (g_error_matches(error, G_IO_ERROR, G_IO_ERROR_CANCELLED))
        return;
    Delivery *delivery = data;
    delivery->is_last = is_last;
    if (bytes)
        begin_piece(delivery, bytes);
    else
        note_failure(delivery, error);
}

static Delivery *delivery_new(Carrier *carrier, const char *spool, DeliveryFailed failed,
                              gpointer data)
{
    Delivery *delivery = g_new(Delivery, 1);
    *delivery = (Delivery){.carrier = carrier,
                           .spool = spool,
                           .failed = failed,
                           .data = data,
                           .stop = g_cancellable_new()};
    return delivery;
}

Delivery *delivery_of_request(Carrier *carrier, const char *spool, GBytes *request,
                              DeliveryFailed failed, gpointer data)
{
    Delivery *delivery = delivery_new(carrier, spool, failed, data);
    delivery->is_last = true;
    begin_piece(delivery, request);
    return delivery;
}

Delivery *delivery_of_input(Carrier *carrier, const char *spool, DeliveryFailed failed,
                            gpointer data)
{
    Delivery *delivery = delivery_new(carrier, spool, failed, data);
    delivery->is_input = true;
    streams_read(delivery->stop, on_read, delivery);
    return delivery;
}

void delivery_stop(Delivery *delivery)
{
    g_cancellable_cancel(delivery->stop);
    g_clear_handle_id(&delivery->timer, g_source_remove);
}

void delivery_free(Delivery *delivery)
{
    g_clear_pointer(&delivery->payload, payload_free);
    g_object_unref(delivery->stop);
    g_free(delivery);
}
