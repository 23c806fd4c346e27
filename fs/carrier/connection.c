#include "fs/carrier/connection.h"

#include "fs/base/clock.h"
#include "fs/carrier/exchange.h"

struct Connection {
    Carrier carrier;
    SandboxState sandbox_state;
    Queue *queue;
    guint exchanges;
};

static void start_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    Connection *connection = (Connection *)carrier;
    exchange_start(connection->queue, call, &connection->exchanges, done, data);
}

static ConnectionHealth tell_health(const Carrier *carrier)
{
    return queue_health(((const Connection *)carrier)->queue);
}

static void hurry_calls(Carrier *carrier)
{
    queue_hurry(((Connection *)carrier)->queue);
}

static void close_calls(Carrier *carrier)
{
    Connection *connection = (Connection *)carrier;
    for (queue_close(connection->queue); connection->exchanges; queue_close(connection->queue))
        g_main_context_iteration(NULL, TRUE);
}

static void discard_files(Carrier *carrier, const char *name)
{
    queue_discard(((Connection *)carrier)->queue, name, false);
}

Connection *connection_new(const ConnectionConfig *config)
{
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){
        .carrier = {start_call, tell_health, hurry_calls, close_calls, config->timeout,
                    discard_files},
        .sandbox_state = {*config, .needs_list = true},
    };
    connection->queue = queue_new(&connection->sandbox_state);
    return connection;
}

void connection_free(Connection *connection)
{
    carrier_close(&connection->carrier);
    queue_free(connection->queue);
    sandbox_state_clear(&connection->sandbox_state);
    g_free(connection);
}

Carrier *connection_carrier(Connection *connection)
{
    return &connection->carrier;
}

const ConnectionConfig *connection_config(const Connection *connection)
{
    return &connection->sandbox_state.config;
}

ConnectionIdentity *connection_identity(Connection *connection)
{
    return &connection->sandbox_state.identity;
}

void connection_set_scratch(Connection *connection, const char *scratch)
{
    connection->sandbox_state.config.scratch = scratch;
}

void connection_adopt(Connection *connection, const ConnectionIdentity *identity, bool verified)
{
    SandboxState *sandbox_state = &connection->sandbox_state;
    sandbox_state->identity =
        (ConnectionIdentity){g_strdup(identity->id), g_strdup(identity->fingerprint),
                             g_strdup(identity->work), g_strdup(identity->root)};
    sandbox_state->is_adopted = true;
    sandbox_state->needs_list = !verified;
    sandbox_state->heard_at = clock_now();
}

bool connection_is_verified(const Connection *connection)
{
    return !queue_needs_list(connection->queue);
}

static void ignore_answer(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
}

bool connection_offer_stream(Connection *connection)
{
    Stream *stream = queue_stream(connection->queue);
    if (connection_is_verified(connection) && connection->sandbox_state.state == CONNECTION_UP)
        stream_want(stream);
    else if (stream_is_resting(stream) && !connection->exchanges)
        carrier_call(&connection->carrier, call_new("wake", CALL_PATIENT), ignore_answer, NULL);
    return queue_uses_stream(connection->queue);
}

bool connection_is_connecting(const Connection *connection)
{
    return stream_is_opening(queue_stream(connection->queue));
}

const char *connection_carrier_name(const Connection *connection)
{
    if (connection->sandbox_state.config.via)
        return "via";
    return queue_uses_stream(connection->queue) ||
                   stream_is_resting(queue_stream(connection->queue))
               ? "ssh"
               : "cli";
}

void connection_doubt(Connection *connection)
{
    connection->sandbox_state.needs_list = true;
}

void connection_set_offline(Connection *connection, bool is_offline)
{
    queue_set_offline(connection->queue, is_offline);
}

void connection_look(Connection *connection)
{
    queue_look(connection->queue);
}

bool connection_is_looking(const Connection *connection)
{
    return queue_is_looking(connection->queue);
}
