#include "fs/exec/delivery.h"

#include "fs/base/clock.h"
#include "fs/exec/io/streams.h"

#include <string.h>

/* Between questions to a command that is not reading. */
#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
/* A piece of stdin costs a call's time, and two pieces wait in the sandbox. */
#define PIECE_BYTES (4 << 20)
#define KEYS_AT_ONCE 6
#define STUCK_TIME (3 * SECOND)

struct Delivery {
    DeliveryRoute route;
    bool is_input, is_typed;
    GCancellable *stop;
    GQueue pieces; /* those on their way */
    guint64 count;
    GByteArray *gathered; /* the next piece, or NULL */
    bool is_reading, has_read_all, is_refused;
};

typedef struct {
    Delivery *delivery;
    guint64 number;
    Payload *payload; /* until the sandbox has it */
    bool is_last;
    Retry retry, damage;
    gint64 began_at, pause;
    guint timer;
} Piece;

static gboolean ask(gpointer data);
static void begin_piece(Delivery *delivery, GBytes *bytes, bool is_last);
static void on_read(GObject *source, GAsyncResult *result, gpointer data);

static void piece_free(gpointer data)
{
    Piece *piece = data;
    g_clear_pointer(&piece->payload, payload_free);
    g_free(piece);
}

static void fail(Delivery *delivery, const GError *error)
{
    delivery_stop(delivery);
    delivery->route.failed(error, delivery->route.data);
}

/* The next piece gathers while one travels. Otherwise its writer would stall on a full pipe, and
 * each call would carry little more than that pipe holds. */
static void advance(Delivery *delivery)
{
    if (delivery->is_refused)
        return;
    bool overlaps = delivery->is_typed && !carrier_health(delivery->route.carrier).no_stream;
    if (delivery->gathered && delivery->pieces.length < (overlaps ? KEYS_AT_ONCE : 1)) {
        g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(g_steal_pointer(&delivery->gathered));
        begin_piece(delivery, bytes, delivery->has_read_all);
    }
    gsize size = delivery->gathered ? delivery->gathered->len : 0;
    if (delivery->is_reading || delivery->has_read_all || size >= PIECE_BYTES)
        return;
    delivery->is_reading = true;
    streams_read(delivery->is_typed, PIECE_BYTES - size, delivery->stop, on_read, delivery);
}

static bool says(GBytes *reply, const char *word)
{
    g_autoptr(GBytes) wanted = g_bytes_new_static(word, strlen(word));
    return g_bytes_equal(reply, wanted);
}

/* Without an `error`, the sandbox has answered that the piece is missing. */
static void ask_again(Piece *piece, const GError *error)
{
    Patience *patience = piece->delivery->route.patience;
    if (error)
        piece->damage.failures = 0;
    if (error ? retry_allows(&piece->retry, patience, error)
              : retry_allows_briefly(&piece->damage, patience)) {
        piece->timer = clock_after(retry_pause(&piece->retry), ask, piece);
        return;
    }
    g_autoptr(GError) damage =
        g_error_new(CONNECTION_ERROR, CONNECTION_ERROR_FAILED,
                    "an upload arrives damaged, or the sandbox has no space for it");
    fail(piece->delivery, error ? error : damage);
}

static void on_answer(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Piece *piece = data;
    Delivery *delivery = piece->delivery;
    if (g_cancellable_is_cancelled(delivery->stop))
        return;
    if (error || says(reply, "missing")) {
        ask_again(piece, error);
        return;
    }
    g_clear_pointer(&piece->payload, payload_free);
    piece->retry.failures = 0;
    if (says(reply, "full")) {
        piece->pause = CLAMP(piece->pause * 2, FIRST_PAUSE, LONGEST_PAUSE);
        piece->timer = clock_after(piece->pause, ask, piece);
        return;
    }
    delivery->is_refused |= !says(reply, "taken");
    g_queue_remove(&delivery->pieces, piece);
    piece_free(piece);
    advance(delivery);
}

static gboolean ask(gpointer data)
{
    Piece *piece = data;
    const Delivery *delivery = piece->delivery;
    g_autofree char *file = delivery->is_input
                                ? g_strdup_printf("in.%" G_GUINT64_FORMAT, piece->number)
                                : g_strdup("request");
    Call *call = call_new("exec_accept", CALL_PATIENT);
    call_add_all(call, (const char *[]){delivery->route.spool, file, NULL});
    call_add_number(call, piece->number);
    call_add_number(call, piece->is_last);
    call->payload = piece->payload;
    piece->timer = 0;
    retry_begin(&piece->retry);
    retry_begin(&piece->damage);
    carrier_call(delivery->route.carrier, call, on_answer, piece);
    return G_SOURCE_REMOVE;
}

static void begin_piece(Delivery *delivery, GBytes *bytes, bool is_last)
{
    Piece *piece = g_new(Piece, 1);
    *piece = (Piece){delivery, delivery->count++, payload_new(bytes, true), is_last,
                     .began_at = clock_now()};
    g_queue_push_tail(&delivery->pieces, piece);
    ask(piece);
}

static void on_read(GObject *source, GAsyncResult *result, gpointer data)
{
    bool is_last = false;
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) bytes = streams_read_finish(result, &is_last, &error);
    if (g_error_matches(error, G_IO_ERROR, G_IO_ERROR_CANCELLED))
        return;
    Delivery *delivery = data;
    delivery->is_reading = false;
    if (!bytes) {
        fail(delivery, error);
        return;
    }
    if (!delivery->gathered)
        delivery->gathered = g_byte_array_new();
    g_byte_array_append(delivery->gathered, g_bytes_get_data(bytes, NULL),
                        (guint)g_bytes_get_size(bytes));
    delivery->has_read_all = is_last;
    advance(delivery);
}

static Delivery *delivery_new(const DeliveryRoute *route)
{
    return g_memdup2(&(Delivery){*route, .stop = g_cancellable_new()}, sizeof(Delivery));
}

Delivery *delivery_of_request(const DeliveryRoute *route, GBytes *request)
{
    Delivery *delivery = delivery_new(route);
    delivery->has_read_all = true;
    begin_piece(delivery, request, true);
    return delivery;
}

Delivery *delivery_of_input(const DeliveryRoute *route, bool is_typed)
{
    Delivery *delivery = delivery_new(route);
    delivery->is_input = true;
    delivery->is_typed = is_typed;
    advance(delivery);
    return delivery;
}

bool delivery_is_stuck(const Delivery *delivery)
{
    const Piece *oldest = delivery->pieces.head ? delivery->pieces.head->data : NULL;
    return oldest && clock_now() - oldest->began_at > STUCK_TIME;
}

void delivery_stop(Delivery *delivery)
{
    g_cancellable_cancel(delivery->stop);
    for (GList *item = delivery->pieces.head; item; item = item->next)
        g_clear_handle_id(&((Piece *)item->data)->timer, g_source_remove);
}

void delivery_free(Delivery *delivery)
{
    g_queue_clear_full(&delivery->pieces, piece_free);
    g_clear_pointer(&delivery->gathered, g_byte_array_unref);
    g_object_unref(delivery->stop);
    g_free(delivery);
}
