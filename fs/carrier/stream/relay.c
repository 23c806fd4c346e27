#include "fs/carrier/stream/relay.h"

#include <fcntl.h>
#include <gio/gunixfdlist.h>
#include <sys/mman.h>

#define INTERFACE "islofs.Relay"
/* Beside the connection's errors. */
#define ANSWERED (-1)
#define NO_STREAM (-2)

/* In: operation, flags, arguments, how many are optional, most back, whether the payload is
 * private. Out: one of the codes, the reply or the error's message, the round trip. */
static const char DESCRIPTION[] =
    "<node><interface name='" INTERFACE
    "'><method name='Call'><arg type='(suaayutb)' direction='in'/><arg type='(iayx)' "
    "direction='out'/></method></interface></node>";

static GIOStream *stream_on(int socket)
{
    g_autoptr(GSocket) own = g_socket_new_from_fd(fcntl(socket, F_DUPFD_CLOEXEC, 0), NULL);
    return own ? G_IO_STREAM(g_socket_connection_factory_create_connection(own)) : NULL;
}

/* If the payload cannot be passed, it is missing at the other end, which every operation allows. */
static GUnixFDList *wrap(GBytes *payload)
{
    int fd = payload ? memfd_create("payload", MFD_CLOEXEC) : -1;
    if (fd < 0)
        return NULL;
    g_autoptr(GUnixFDList) list = g_unix_fd_list_new_from_array(&fd, 1);
    gsize size = g_bytes_get_size(payload);
    return write(fd, size ? g_bytes_get_data(payload, NULL) : "", size) == (gssize)size
               ? g_steal_pointer(&list)
               : NULL;
}

static GBytes *unwrap(GUnixFDList *list)
{
    g_autoptr(GMappedFile) file =
        list && g_unix_fd_list_get_length(list)
            ? g_mapped_file_new_from_fd(*g_unix_fd_list_peek_fds(list, NULL), FALSE, NULL)
            : NULL;
    return file ? g_mapped_file_get_bytes(file) : NULL;
}

struct RelayServer {
    Connection *connection;
    GDBusConnection *bus;
    guint registration;
};

typedef struct {
    Connection *connection;
    GDBusMethodInvocation *invocation;
    Payload *payload;
} Served;

static void answer(const Served *served, int code, GBytes *bytes, GBytes *payload)
{
    g_autoptr(GUnixFDList) list = wrap(payload);
    g_dbus_method_invocation_return_value_with_unix_fd_list(
        served->invocation,
        g_variant_new("((i@ayx))", code,
                      g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, bytes, TRUE),
                      carrier_health(connection_carrier(served->connection)).round_trip),
        list);
}

static void on_served(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    g_autofree Served *served = data;
    g_autoptr(GBytes) bytes =
        reply ? g_bytes_ref(reply) : g_bytes_new(error->message, strlen(error->message));
    /* A daemon that ends cancels calls that their caller still wants. */
    answer(served,
           reply                                       ? ANSWERED
           : error->code == CONNECTION_ERROR_CANCELLED ? CONNECTION_ERROR_FAILED
                                                       : error->code,
           bytes, payload);
    if (served->payload && served->payload->stored_as)
        carrier_discard(connection_carrier(served->connection), served->payload->stored_as);
    g_clear_pointer(&served->payload, payload_free);
}

static void on_asked(GDBusConnection *bus, const char *sender, const char *path,
                     const char *interface, const char *method, GVariant *parameters,
                     GDBusMethodInvocation *invocation, gpointer data)
{
    Served served = {data, invocation};
    if (!connection_offer_stream(served.connection)) {
        g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
        answer(&served, NO_STREAM, nothing, NULL);
        return;
    }
    Call *call = call_new(NULL, 0);
    g_autofree const char **arguments = NULL;
    gboolean is_private = FALSE;
    g_variant_get(parameters, "((su^a&ayutb))", &call->operation, &call->flags, &arguments,
                  &call->optional, &call->most_back, &is_private);
    call_add_all(call, arguments);
    call->optional = MIN(call->optional, call->arguments->len);
    g_autoptr(GBytes) bytes =
        unwrap(g_dbus_message_get_unix_fd_list(g_dbus_method_invocation_get_message(invocation)));
    call->payload = served.payload = bytes ? payload_new(bytes, is_private) : NULL;
    carrier_call(connection_carrier(served.connection), call, on_served,
                 g_memdup2(&served, sizeof served));
}

static void on_connected(GObject *source, GAsyncResult *result, gpointer data)
{
    static const GDBusInterfaceVTable METHODS = {on_asked};
    RelayServer *server = data;
    g_autoptr(GDBusConnection) bus = g_dbus_connection_new_finish(result, NULL);
    if (bus && server->connection) {
        g_autoptr(GDBusNodeInfo) description = g_dbus_node_info_new_for_xml(DESCRIPTION, NULL);
        server->registration = g_dbus_connection_register_object(
            bus, "/", description->interfaces[0], &METHODS, server->connection, NULL, NULL);
        g_dbus_connection_start_message_processing(bus);
        server->bus = g_steal_pointer(&bus);
    }
    g_rc_box_release(server);
}

RelayServer *relay_server_new(Connection *connection, int socket)
{
    g_autoptr(GIOStream) stream = stream_on(socket);
    g_autofree char *guid = g_dbus_generate_guid();
    RelayServer *server = g_rc_box_dup(sizeof(RelayServer), &(RelayServer){connection});
    /* The handshake is what lets descriptors pass. */
    if (stream)
        g_dbus_connection_new(stream, guid,
                              G_DBUS_CONNECTION_FLAGS_AUTHENTICATION_SERVER |
                                  G_DBUS_CONNECTION_FLAGS_DELAY_MESSAGE_PROCESSING,
                              NULL, NULL, on_connected, g_rc_box_acquire(server));
    return server;
}

void relay_server_free(RelayServer *server)
{
    if (server->bus) {
        g_dbus_connection_unregister_object(server->bus, server->registration);
        g_dbus_connection_close(server->bus, NULL, NULL, NULL);
        g_object_unref(server->bus);
    }
    server->connection = NULL;
    g_rc_box_release(server);
}

struct Relay {
    Carrier carrier;
    Carrier *own;
    GDBusConnection *bus;
    GCancellable *closing;
    guint unanswered;
    gint64 round_trip; /* of the stream, or zero if the last call found none */
};

typedef struct {
    Relay *relay;
    Call *call;
    CallDone done;
    gpointer data;
} Relayed;

static void on_relayed(GObject *source, GAsyncResult *result, gpointer data)
{
    g_autofree Relayed *relayed = data;
    Relay *relay = relayed->relay;
    g_autoptr(Call) call = relayed->call;
    g_autoptr(GUnixFDList) list = NULL;
    g_autoptr(GVariant) answered =
        g_dbus_connection_call_with_unix_fd_list_finish(relay->bus, &list, result, NULL);
    g_autoptr(GVariant) text = NULL;
    int code = g_cancellable_is_cancelled(relay->closing) ? CONNECTION_ERROR_CANCELLED
                                                          : CONNECTION_ERROR_FAILED;
    relay->unanswered--;
    if (answered)
        g_variant_get(answered, "((i@ayx))", &code, &text, &relay->round_trip);
    if (!answered || code == NO_STREAM)
        relay->round_trip = 0;
    g_autoptr(GBytes) bytes = text ? g_variant_get_data_as_bytes(text) : NULL;
    if (code == NO_STREAM) {
        carrier_call(relay->own, g_steal_pointer(&call), relayed->done, relayed->data);
    } else if (code == ANSWERED) {
        g_autoptr(GBytes) payload = unwrap(list);
        relayed->done(bytes, payload, NULL, relayed->data);
    } else {
        g_autofree char *message =
            bytes ? g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)) : NULL;
        g_autoptr(GError) error =
            g_error_new_literal(CONNECTION_ERROR, code, message ? message : "the mount has ended");
        relayed->done(NULL, NULL, error, relayed->data);
    }
}

static void relay_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    Relay *relay = (Relay *)carrier;
    if (!relay->bus || g_dbus_connection_is_closed(relay->bus)) {
        carrier_call(relay->own, call, done, data);
        return;
    }
    GVariant *arguments = g_variant_new_bytestring_array(
        (const char *const *)call->arguments->pdata, call->arguments->len);
    g_autoptr(GUnixFDList) list = wrap(call->payload ? call->payload->bytes : NULL);
    relay->unanswered++;
    g_dbus_connection_call_with_unix_fd_list(
        relay->bus, NULL, "/", INTERFACE, "Call",
        g_variant_new("((su@aayutb))", call->operation, call->flags, arguments, call->optional,
                      call->most_back, call->payload && call->payload->is_private),
        G_VARIANT_TYPE("((iayx))"), G_DBUS_CALL_FLAGS_NONE, G_MAXINT, list, relay->closing,
        on_relayed, g_memdup2(&(Relayed){relay, call, done, data}, sizeof(Relayed)));
}

static ConnectionHealth relay_health(const Carrier *carrier)
{
    const Relay *relay = (const Relay *)carrier;
    ConnectionHealth health = carrier_health(relay->own);
    if (relay->round_trip) {
        health.round_trip = relay->round_trip;
        health.no_stream = NULL;
    }
    return health;
}

static void relay_hurry(Carrier *carrier)
{
    carrier_hurry(((Relay *)carrier)->own);
}

static void relay_close(Carrier *carrier)
{
    Relay *relay = (Relay *)carrier;
    g_cancellable_cancel(relay->closing);
    while (relay->unanswered)
        g_main_context_iteration(NULL, TRUE);
    carrier_close(relay->own);
}

Relay *relay_new(int socket, Carrier *own)
{
    g_autoptr(GIOStream) stream = stream_on(socket);
    GDBusConnection *bus =
        stream ? g_dbus_connection_new_sync(
                     stream, NULL, G_DBUS_CONNECTION_FLAGS_AUTHENTICATION_CLIENT, NULL, NULL, NULL)
               : NULL;
    Relay relay = {{relay_call, relay_health, relay_hurry, relay_close, own->timeout},
                   own,
                   bus,
                   g_cancellable_new()};

    return g_memdup2(&relay, sizeof relay);
}

void relay_free(Relay *relay)
{
    relay_close(&relay->carrier);
    if (relay->bus)
        g_dbus_connection_close_sync(relay->bus, NULL, NULL);
    g_clear_object(&relay->bus);
    g_object_unref(relay->closing);
    g_free(relay);
}

Carrier *relay_carrier(Relay *relay)
{
    return &relay->carrier;
}
