#include "fs/exec/delivery.h"

#include "fs/base/clock.h"
#include "fs/carrier/transfer.h"
#include "fs/exec/retry.h"
#include "fs/exec/streams.h"
#include "fs/remote/scripts.h"

#include <string.h>

/* How long one call waits for the upload that began with it. */
#define MOST_AWAIT_SECONDS 5
/* Between questions to a command that is not reading. */
#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)

struct Delivery {
    Link *link;
    const char *spool;
    bool is_input;
    DeliveryFailed failed;
    gpointer data;
    GCancellable *stop, *asking;

    GBytes *bytes;
    char *md5, *blob;
    guint64 piece;
    bool is_last;
    bool uploading, uploaded; /* `uploaded` as of the start of the last question */
    bool upload_failed, taken, closed;
    Retry retry;
    gint64 pause;
    guint timer;
};

static void advance(Delivery *delivery);

static void note_failure(Delivery *delivery, const GError *error)
{
    if (g_cancellable_is_cancelled(delivery->stop) ||
        retry_allows(&delivery->retry, delivery->link, error))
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
    advance(delivery);
    return G_SOURCE_REMOVE;
}

static void on_answer(GBytes *reply, const GError *error, gpointer data)
{
    Delivery *delivery = data;
    g_clear_object(&delivery->asking);
    if (error) {
        if (error->code != LINK_ERROR_CANCELLED)
            note_failure(delivery, error);
    } else if (says(reply, "taken") || says(reply, "closed")) {
        delivery->taken = true;
        delivery->closed = says(reply, "closed");
    } else if (says(reply, "full")) {
        delivery->retry.failures = 0;
        delivery->pause = CLAMP(delivery->pause * 2, FIRST_PAUSE, LONGEST_PAUSE);
        if (!g_cancellable_is_cancelled(delivery->stop))
            delivery->timer = clock_after(delivery->pause, on_pause_over, delivery);
    } else if (delivery->uploaded) {
        g_autoptr(GError) damage =
            g_error_new(LINK_ERROR, LINK_ERROR_FAILED,
                        "an upload arrives damaged, or the sandbox has no space for it");
        delivery->upload_failed = true;
        note_failure(delivery, damage);
    }
    advance(delivery);
}

static void on_uploaded(GBytes *reply, const GError *error, gpointer data)
{
    Delivery *delivery = data;
    delivery->uploading = false;
    if (error && !delivery->taken) {
        delivery->upload_failed = true;
        g_cancellable_cancel(delivery->asking);
        note_failure(delivery, error);
    }
    advance(delivery);
}

static void upload(Delivery *delivery)
{
    if (delivery->blob)
        link_discard(delivery->link, delivery->blob);
    g_autofree char *token = command_token();
    g_free(delivery->blob);
    delivery->blob = g_strdup_printf("%s-%s", delivery->spool, token);
    delivery->uploading = true;
    delivery->upload_failed = false;
    transfer_up(delivery->link, delivery->bytes, delivery->blob, LINK_PATIENT, NULL, on_uploaded,
                delivery);
}

static void ask(Delivery *delivery)
{
    gint64 seconds = link_config(delivery->link)->timeout / 3 / SECOND;
    Command *command = command_new("exec_accept", remote_blob, remote_exec, NULL);
    command_add(command, delivery->spool);
    if (delivery->is_input)
        command_addf(command, "in.%" G_GUINT64_FORMAT, delivery->piece);
    else
        command_add(command, "request");
    command_addf(command, "%" G_GUINT64_FORMAT, delivery->piece);
    command_addf(command, "%d", delivery->is_last);
    command_add(command, delivery->blob);
    command_addf(command, "%zu", g_bytes_get_size(delivery->bytes));
    command_add(command, delivery->md5);
    /* An upload that has ended needs no waiting for. */
    command_addf(command, "%d",
                 delivery->uploading ? (int)CLAMP(seconds, 1, MOST_AWAIT_SECONDS) : 0);
    delivery->uploaded = !delivery->uploading;
    delivery->asking = g_cancellable_new();
    link_run(delivery->link, command, LINK_PATIENT, delivery->asking, on_answer, delivery);
}

static void begin_piece(Delivery *delivery, GBytes *bytes)
{
    delivery->bytes = g_bytes_ref(bytes);
    delivery->md5 = g_compute_checksum_for_bytes(G_CHECKSUM_MD5, bytes);
    delivery->taken = false;
    delivery->pause = 0;
    delivery->retry = (Retry){0};
    advance(delivery);
}

static void end_piece(Delivery *delivery)
{
    g_clear_pointer(&delivery->bytes, g_bytes_unref);
    g_clear_pointer(&delivery->md5, g_free);
    g_clear_pointer(&delivery->blob, g_free);
    delivery->piece++;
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

static void advance(Delivery *delivery)
{
    if (g_cancellable_is_cancelled(delivery->stop) || delivery->asking || delivery->timer)
        return;
    if (!delivery->taken) {
        retry_begin(&delivery->retry);
        if (!delivery->blob || delivery->upload_failed)
            upload(delivery);
        ask(delivery);
    } else if (!delivery->uploading) {
        end_piece(delivery);
        if (!delivery->is_last && !delivery->closed)
            streams_read(delivery->stop, on_read, delivery);
    }
}

static Delivery *delivery_new(Link *link, const char *spool, DeliveryFailed failed, gpointer data)
{
    Delivery *delivery = g_new(Delivery, 1);
    *delivery = (Delivery){
        .link = link, .spool = spool, .failed = failed, .data = data, .stop = g_cancellable_new()};
    return delivery;
}

Delivery *delivery_of_request(Link *link, const char *spool, GBytes *request, DeliveryFailed failed,
                              gpointer data)
{
    Delivery *delivery = delivery_new(link, spool, failed, data);
    delivery->is_last = true;
    begin_piece(delivery, request);
    return delivery;
}

Delivery *delivery_of_input(Link *link, const char *spool, DeliveryFailed failed, gpointer data)
{
    Delivery *delivery = delivery_new(link, spool, failed, data);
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
    end_piece(delivery);
    g_object_unref(delivery->stop);
    g_free(delivery);
}
