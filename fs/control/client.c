#include "fs/control/client.h"

#include <gio/gunixsocketaddress.h>
#include <stdbool.h>
#include <unistd.h>

/* A daemon learns its address from the mount table, so it listens a moment after it shows there. */
#define CONNECT_TRIES 15
#define CONNECT_PAUSE_US 20000

struct Client {
    GSocketConnection *connection;
    GDataInputStream *lines;
};

GSocketAddress *client_address(const MountInfo *mount)
{
    /* Abstract, so that it needs no shared environment and a crash leaves nothing behind. */
    g_autofree char *name = g_strdup_printf("islofs/%u/%s", mount->owner, mount->device);
    return g_unix_socket_address_new_with_type(name, -1, G_UNIX_SOCKET_ADDRESS_ABSTRACT);
}

Client *client_connect(const MountInfo *mount, GError **error)
{
    if (mount->owner != getuid()) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_PERMISSION_DENIED,
                    "%s was mounted by user %u; only its owner can use it this way", mount->point,
                    mount->owner);
        return NULL;
    }
    g_autoptr(GSocket) socket = g_socket_new(G_SOCKET_FAMILY_UNIX, G_SOCKET_TYPE_STREAM, 0, error);
    if (!socket)
        return NULL;
    g_autoptr(GSocketAddress) address = client_address(mount);
    int tries = CONNECT_TRIES;
    while (!g_socket_connect(socket, address, NULL, NULL) && --tries)
        g_usleep(CONNECT_PAUSE_US);
    g_autoptr(GCredentials) peer = tries ? g_socket_get_credentials(socket, NULL) : NULL;
    if (!peer || g_credentials_get_unix_user(peer, NULL) != mount->owner) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_CONNECTION_REFUSED,
                    "the mount at %s is dead; mount it again, which also sends any unsent changes",
                    mount->point);
        return NULL;
    }
    Client *client = g_new(Client, 1);
    client->connection = g_socket_connection_factory_create_connection(socket);
    client->lines =
        g_data_input_stream_new(g_io_stream_get_input_stream(G_IO_STREAM(client->connection)));
    return client;
}

void client_free(Client *client)
{
    g_object_unref(client->lines);
    g_object_unref(client->connection);
    g_free(client);
}

cJSON *client_ask(Client *client, const char *request, const char *const *fields,
                  ClientProgress progress, gpointer data, GError **error)
{
    g_autoptr(cJSON) message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "request", request);
    for (; fields && *fields; fields += 2)
        cJSON_AddStringToObject(message, fields[0], fields[1]);
    g_autofree char *text = cJSON_PrintUnformatted(message);
    GOutputStream *out = g_io_stream_get_output_stream(G_IO_STREAM(client->connection));
    bool sent = g_output_stream_printf(out, NULL, NULL, NULL, "%s\n", text);

    while (sent) {
        g_autofree char *line = g_data_input_stream_read_line(client->lines, NULL, NULL, NULL);
        g_autoptr(cJSON) answer = line ? cJSON_Parse(line) : NULL;
        if (!answer)
            break;
        const char *refusal = cJSON_GetStringValue(cJSON_GetObjectItem(answer, "error"));
        if (refusal) {
            g_set_error_literal(error, G_IO_ERROR, G_IO_ERROR_FAILED, refusal);
            return NULL;
        }
        const cJSON *step = cJSON_GetObjectItem(answer, "progress");
        if (!step)
            return g_steal_pointer(&answer);
        if (progress)
            progress(step, data);
    }
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_CLOSED,
                "the mount ended before it answered; see `islofs --status`");
    return NULL;
}

void client_await_exit(Client *client)
{
    for (char *line; (line = g_data_input_stream_read_line(client->lines, NULL, NULL, NULL));)
        g_free(line);
}
