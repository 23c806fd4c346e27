#include "fs/carrier/transfer.h"

#include "fs/carrier/cli/pace.h"

#include <string.h>

/* What fits, as base64, under the argument cap and under the output cap. */
#define INLINE_UP_BYTES (39 << 10)
#define INLINE_DOWN_BYTES (700 << 10)
#define PARTS_AT_ONCE 3
/* Enough to keep each channel busy while it waits for an answer. */
#define STREAM_PART_BYTES (1 << 20)
#define STREAM_PARTS_AT_ONCE 12
/* A blob of many parts would never get through a flaky connection if one failure ended it. */
#define TRIES_PER_PART 3

typedef struct {
    Queue *queue;
    const Call *call;
    char *name, *md5;
    GBytes *source;   /* of an upload */
    guint8 *received; /* of a download */
    guint64 size, next, arrived;
    guint parts, unfinished;
    bool is_inline, by_stream;
    GError *error;
    void (*nearly_there)(gpointer data);
    RequestDone done;
    gpointer data;
} Transfer;

typedef struct {
    Transfer *transfer;
    guint64 offset, size;
    guint number, tries;
} Part;

static void on_part_done(const Result *result, const GError *error, gpointer data);

static CarrierRequest as_command(const CarrierRequest *copy, guint64 offset)
{
    g_autoptr(Call) call = call_new(copy->bytes ? "store_part" : "print_part", copy->flags);
    call_add(call, copy->name);
    if (copy->bytes) {
        g_ptr_array_add(call->arguments, g_base64_encode(g_bytes_get_data(copy->bytes, NULL),
                                                         g_bytes_get_size(copy->bytes)));
    } else {
        call_add_number(call, offset);
        call_add_number(call, copy->size);
    }
    g_bytes_unref(copy->bytes);
    g_free(copy->name);
    return (CarrierRequest){REQUEST_RUN,     copy->flags,        command_new(call, NULL),
                            command_token(), .size = copy->size, .call = copy->call};
}

static void start_part(Part *part)
{
    Transfer *transfer = part->transfer;
    CarrierRequest request = {transfer->source ? REQUEST_PUT : REQUEST_GET,
                              transfer->call->flags,
                              .offset = part->offset,
                              .size = part->size,
                              .needs_stream = transfer->by_stream,
                              .call = transfer->call};
    if (transfer->source) {
        request.name = g_strdup_printf("%s.%06u", transfer->name, part->number);
        request.bytes = g_bytes_new_from_bytes(transfer->source, part->offset, part->size);
    } else {
        request.name = g_strdup(transfer->name);
    }
    if (transfer->is_inline)
        request = as_command(&request, part->offset);
    part->tries++;
    queue_add(transfer->queue, &request, NULL, on_part_done, part);
}

static gboolean finish(gpointer data)
{
    Transfer *transfer = data;
    g_autoptr(GBytes) bytes =
        g_bytes_new_take(transfer->received, transfer->received ? transfer->size : 0);
    if (!transfer->source && !transfer->error) {
        g_autofree char *md5 = g_compute_checksum_for_bytes(G_CHECKSUM_MD5, bytes);
        if (!g_str_equal(md5, transfer->md5))
            transfer->error =
                g_error_new(CONNECTION_ERROR, CONNECTION_ERROR_FAILED, "a download is damaged");
        if (transfer->error && transfer->by_stream)
            stream_distrust(queue_stream(transfer->queue));
    }
    if (!transfer->source || transfer->error)
        queue_discard(transfer->queue, transfer->name, transfer->source != NULL);
    transfer->done(transfer->error ? NULL : &(Result){bytes}, transfer->error, transfer->data);
    g_clear_error(&transfer->error);
    g_bytes_unref(transfer->source);
    g_free(transfer->name);
    g_free(transfer->md5);
    g_free(transfer);
    return G_SOURCE_REMOVE;
}

/* An upload is cut up as it goes, since its first parts show how fast the connection is. */
static guint64 next_part_size(const Transfer *transfer)
{
    guint64 left = transfer->size - transfer->next;
    if (transfer->is_inline)
        return MIN(left, transfer->source ? INLINE_UP_BYTES : INLINE_DOWN_BYTES);
    if (transfer->by_stream || (transfer->source && queue_uses_stream(transfer->queue)))
        return MIN(left, STREAM_PART_BYTES);
    if (!transfer->source)
        return left;
    /* A tar of whole pieces is just over a round size, and a small tail is not worth a call. */
    guint64 most = MIN(queue_copy_limit(transfer->queue), queue_upload_pace(transfer->queue));
    guint64 parts = (left - left / 64) / most + 1;
    return (left + parts - 1) / parts;
}

/* The command that waits for the rest has a time limit of its own. Over the stream, waiting for
 * many parts would also cost more than the round trip that it saves. */
static bool is_nearly_there(const Transfer *transfer)
{
    guint64 pace = queue_upload_pace(transfer->queue);
    guint64 most =
        queue_uses_stream(transfer->queue) ? MIN(pace, STREAM_PART_BYTES) : PACE_COPIES * pace;
    return transfer->next == transfer->size && transfer->unfinished &&
           transfer->size - transfer->arrived <= most;
}

static void start_parts(Transfer *transfer)
{
    while (!transfer->error && transfer->next < transfer->size &&
           transfer->unfinished < (transfer->by_stream ? STREAM_PARTS_AT_ONCE : PARTS_AT_ONCE)) {
        Part *part = g_new(Part, 1);
        *part = (Part){transfer, transfer->next, next_part_size(transfer), transfer->parts++};
        transfer->next += part->size;
        transfer->unfinished++;
        start_part(part);
    }
    if (!transfer->error && transfer->nearly_there && is_nearly_there(transfer)) {
        transfer->nearly_there(transfer->data);
        transfer->nearly_there = NULL;
    }
}

static void on_part_done(const Result *result, const GError *error, gpointer data)
{
    Part *part = data;
    Transfer *transfer = part->transfer;
    bool arrived = result && (transfer->source || g_bytes_get_size(result->bytes) == part->size);
    /* A part that was cut for a faster connection would only time out again. */
    bool fits = !transfer->source || part->size <= 2 * queue_upload_pace(transfer->queue);
    bool worth_retry = !transfer->error && fits && part->size < transfer->size &&
                       part->tries < TRIES_PER_PART && !transfer->by_stream &&
                       (!error || error->code == CONNECTION_ERROR_FAILED);
    if (!arrived && worth_retry) {
        start_part(part);
        return;
    }
    if (arrived && !transfer->source)
        memcpy(transfer->received + part->offset, g_bytes_get_data(result->bytes, NULL),
               part->size);
    if (arrived)
        transfer->arrived += part->size;
    if (!arrived && !transfer->error)
        transfer->error =
            error ? g_error_copy(error)
                  : g_error_new(CONNECTION_ERROR, CONNECTION_ERROR_FAILED, "a download is short");
    g_free(part);
    transfer->unfinished--;
    start_parts(transfer);
    if (!transfer->unfinished)
        finish(transfer);
}

void transfer_start(Queue *queue, const Blob *blob, const Call *call, RequestDone done,
                    gpointer data)
{
    guint64 copy_size = queue_copy_limit(queue);
    Transfer *transfer = g_new(Transfer, 1);
    *transfer = (Transfer){
        queue,        call,        g_strdup(blob->name), g_strdup(blob->md5), .size = blob->size,
        .done = done, .data = data};
    transfer->by_stream = queue_uses_stream(queue);
    transfer->is_inline = !transfer->by_stream && (queue_config(queue)->inline_bytes ||
                                                   (blob->is_loggable && blob->size > copy_size));
    if (blob->bytes) {
        transfer->source = g_bytes_ref(blob->bytes);
        transfer->size = g_bytes_get_size(blob->bytes);
        transfer->nearly_there = transfer->is_inline ? NULL : blob->nearly_there;
    } else {
        transfer->received = g_malloc(blob->size);
    }
    start_parts(transfer);
    if (!transfer->unfinished)
        g_idle_add_full(G_PRIORITY_DEFAULT, finish, transfer, NULL);
}
