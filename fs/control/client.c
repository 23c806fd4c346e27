#include "fs/control/client.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gunixsocketaddress.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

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

int client_open_socket_folder(void)
{
    g_autofree char *state = g_build_filename(g_get_user_state_dir(), "islofs", NULL);
    return open(state, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

char *client_socket_path(int folder, const MountInfo *mount)
{
    /* By way of the descriptor, since the folder's own path may be too long for an address. */
    return g_strdup_printf("/proc/self/fd/%d/control-%s", folder, mount->device);
}

static GSocket *connect_to(GSocketAddress *address, uid_t owner)
{
    g_autoptr(GSocket) socket = g_socket_new(G_SOCKET_FAMILY_UNIX, G_SOCKET_TYPE_STREAM, 0, NULL);
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool is_owners =
        socket && g_socket_connect(socket, address, NULL, NULL) &&
        getsockopt(g_socket_get_fd(socket), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        peer.uid == owner;
    return is_owners ? g_steal_pointer(&socket) : NULL;
}

/* An abstract address reaches no further than its network namespace. */
static GSocket *try_addresses(const MountInfo *mount)
{
    g_autoptr(GSocketAddress) abstract = client_address(mount);
    GSocket *socket = connect_to(abstract, mount->owner);
    int folder = socket ? -1 : client_open_socket_folder();
    if (folder < 0)
        return socket;
    g_autofree char *path = client_socket_path(folder, mount);
    g_autoptr(GSocketAddress) file = g_unix_socket_address_new(path);
    socket = connect_to(file, mount->owner);
    close(folder);
    return socket;
}

/* Only the kernel can say so. A live daemon answers for a reserved name at once. */
static bool is_dead(const MountInfo *mount)
{
    g_autofree char *reserved = g_build_filename(mount->point, ".islofs-0000000000000000", NULL);
    return access(reserved, F_OK) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Client *client_connect(const MountInfo *mount, GError **error)
{
    if (mount->owner != getuid()) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_PERMISSION_DENIED,
                    "%s was mounted by user %u; only its owner can use it this way", mount->point,
                    mount->owner);
        return NULL;
    }
    g_autoptr(GSocket) socket = try_addresses(mount);
    /* A daemon that is just starting listens before it answers the kernel. */
    if (!socket && is_dead(mount)) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_CONNECTION_REFUSED,
                    "the mount at %s is dead; mount it again, which also sends any unsent changes",
                    mount->point);
        return NULL;
    }
    if (!socket)
        socket = try_addresses(mount);
    if (!socket) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_HOST_UNREACHABLE,
                    "cannot reach the daemon of %s from here: that needs its network namespace, or "
                    "its folder under XDG_STATE_HOME",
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

int client_socket(const Client *client)
{
    return g_socket_get_fd(g_socket_connection_get_socket(client->connection));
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
        const char *notice = cJSON_GetStringValue(cJSON_GetObjectItem(answer, "notice"));
        if (notice && progress)
            progress(NULL, data);
        if (notice)
            fprintf(stderr, "%s: %s\n", program_invocation_short_name, notice);
        const char *refusal = cJSON_GetStringValue(cJSON_GetObjectItem(answer, "error"));
        if (refusal) {
            bool is_held = cJSON_IsTrue(cJSON_GetObjectItem(answer, "held"));
            g_set_error_literal(error, G_IO_ERROR, is_held ? G_IO_ERROR_PENDING : G_IO_ERROR_FAILED,
                                refusal);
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

void client_await_close(Client *client)
{
    for (char *line; (line = g_data_input_stream_read_line(client->lines, NULL, NULL, NULL));)
        g_free(line);
}

bool client_await_exit(Client *client, GError **error)
{
    g_autoptr(GError) failure = NULL;
    cJSON_Delete(client_ask(client, "unmounted", NULL, NULL, NULL, &failure));
    if (failure && failure->code != G_IO_ERROR_CLOSED) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    client_await_close(client);
    return true;
}
