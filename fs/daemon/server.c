#include "fs/daemon/server.h"

#include "fs/carrier/stream/relay.h"
#include "fs/control/client.h"
#include "fs/daemon/conversation.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gunixsocketaddress.h>
#include <glib-unix.h>
#include <sys/socket.h>

/* The longest request carries a scan. */
#define LONGEST_REQUEST (96 << 20)
/* A daemon that has just lost this address is still closing it. */
#define BIND_TRIES 100
#define BIND_PAUSE_US 20000

struct Server {
    Mount *mount;
    Connection *connection;
    GSocket *sockets[2]; /* at the abstract address, and at the file */
    guint sources[2];
    int folder;
    char *file;
    GList *peers;
    GQueue commands;
};

typedef struct {
    Server *server;
    int fd;
    guint reading, writing;
    GString *in, *out;
    Conversation *conversation;
    RelayServer *relay; /* once the client has asked for that, it does all the reading */
} Peer;

static void peer_free(gpointer data)
{
    Peer *peer = data;
    g_clear_handle_id(&peer->reading, g_source_remove);
    g_clear_handle_id(&peer->writing, g_source_remove);
    g_clear_pointer(&peer->relay, relay_server_free);
    conversation_free(peer->conversation);
    g_string_free(peer->in, TRUE);
    g_string_free(peer->out, TRUE);
    close(peer->fd);
    g_free(peer);
}

/* A client that has stopped reading must not stop the mount. */
static gboolean on_writable(int fd, GIOCondition condition, gpointer data)
{
    Peer *peer = data;
    ssize_t sent = send(fd, peer->out->str, peer->out->len, MSG_NOSIGNAL);
    g_string_erase(peer->out, 0, sent >= 0 ? sent : errno == EAGAIN ? 0 : -1);
    if (!peer->out->len)
        peer->writing = 0;
    return peer->out->len > 0;
}

static void advance(Peer *peer)
{
    g_autoptr(cJSON) message = conversation_advance(peer->conversation, !peer->out->len);
    if (!message)
        return;
    g_autofree char *text = cJSON_PrintUnformatted(message);
    g_string_append_printf(peer->out, "%s\n", text);
    if (!peer->writing && on_writable(peer->fd, G_IO_OUT, peer))
        peer->writing = g_unix_fd_add(peer->fd, G_IO_OUT, on_writable, peer);
}

static gboolean on_hung_up(int fd, GIOCondition condition, gpointer data)
{
    Peer *peer = data;
    peer->reading = 0;
    peer->server->peers = g_list_remove(peer->server->peers, peer);
    peer_free(peer);
    return G_SOURCE_REMOVE;
}

static gboolean begin_relay(Peer *peer)
{
    g_string_assign(peer->out, "{}\n");
    on_writable(peer->fd, G_IO_OUT, peer);
    peer->relay = relay_server_new(peer->server->connection, peer->fd);
    peer->reading = g_unix_fd_add(peer->fd, G_IO_HUP, on_hung_up, peer);
    return G_SOURCE_REMOVE;
}

static gboolean on_readable(int fd, GIOCondition condition, gpointer data)
{
    Peer *peer = data;
    char buffer[64 << 10];
    ssize_t got = read(fd, buffer, sizeof buffer);
    if (got < 0 && errno == EAGAIN)
        return G_SOURCE_CONTINUE;
    if (got <= 0 || peer->in->len > LONGEST_REQUEST)
        return on_hung_up(fd, condition, peer);
    g_string_append_len(peer->in, buffer, got);
    if (g_str_equal(peer->in->str, "{\"request\":\"relay\"}\n"))
        return begin_relay(peer);
    /* A client waits for each answer, so a request ends with what was read. */
    if (buffer[got - 1] == '\n') {
        conversation_hear(peer->conversation, cJSON_Parse(peer->in->str));
        g_string_truncate(peer->in, 0);
        advance(peer);
        peer->server->mount->on_wait(peer->server->mount->on_wait_data);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean on_connecting(int listener, GIOCondition condition, gpointer data)
{
    Server *server = data;
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return G_SOURCE_CONTINUE;
    struct ucred user;
    socklen_t size = sizeof user;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &user, &size) != 0 || user.uid != getuid()) {
        close(fd);
        return G_SOURCE_CONTINUE;
    }
    Peer *peer = g_new(Peer, 1);
    *peer = (Peer){server, fd, .in = g_string_new(NULL), .out = g_string_new(NULL),
                   .conversation =
                       conversation_new(server->mount, server->connection, &server->commands)};
    peer->reading = g_unix_fd_add(fd, G_IO_IN | G_IO_HUP, on_readable, peer);
    server->peers = g_list_append(server->peers, peer);
    return G_SOURCE_CONTINUE;
}

static GSocket *listen_at(GSocketAddress *address, int most_tries, GError **error)
{
    g_autoptr(GSocket) socket = g_socket_new(G_SOCKET_FAMILY_UNIX, G_SOCKET_TYPE_STREAM, 0, error);
    if (!socket)
        return NULL;
    for (int tries = 1; !g_socket_bind(socket, address, FALSE, tries < most_tries ? NULL : error);
         tries++) {
        if (tries == most_tries)
            return NULL;
        g_usleep(BIND_PAUSE_US);
    }
    g_socket_set_listen_backlog(socket, SOMAXCONN);
    return g_socket_listen(socket, error) ? g_steal_pointer(&socket) : NULL;
}

Server *server_new(Mount *mount, Connection *connection, const MountInfo *info, GError **error)
{
    g_autoptr(GSocketAddress) abstract = client_address(info);
    GSocket *socket = listen_at(abstract, BIND_TRIES, error);
    if (!socket)
        return NULL;
    Server *server = g_new(Server, 1);
    *server = (Server){mount, connection, {socket}, .folder = client_open_socket_folder()};
    server->file = client_socket_path(server->folder, info);
    unlink(server->file);
    g_autoptr(GSocketAddress) file = g_unix_socket_address_new(server->file);
    server->sockets[1] = listen_at(file, 1, NULL);
    for (gsize i = 0; i < G_N_ELEMENTS(server->sockets) && server->sockets[i]; i++)
        server->sources[i] =
            g_unix_fd_add(g_socket_get_fd(server->sockets[i]), G_IO_IN, on_connecting, server);
    return server;
}

void server_stop(Server *server)
{
    /* The file goes first: the next mount makes its own once it has the abstract address. */
    if (server->sockets[1])
        unlink(server->file);
    for (gsize i = 0; i < G_N_ELEMENTS(server->sockets); i++) {
        g_clear_handle_id(&server->sources[i], g_source_remove);
        g_clear_object(&server->sockets[i]);
    }
}

void server_free(Server *server)
{
    server_stop(server);
    /* These close with the process, after the journal has been released. */
    for (GList *item = server->peers; item; item = item->next)
        fcntl(((Peer *)item->data)->fd, F_DUPFD_CLOEXEC, 0);
    g_list_free_full(server->peers, peer_free);
    if (server->folder >= 0)
        close(server->folder);
    g_free(server->file);
    g_free(server);
}

void server_wake(Server *server)
{
    for (GList *item = server->peers; item; item = item->next)
        advance(item->data);
}

bool server_is_waiting(const Server *server)
{
    for (const GList *item = server->peers; item; item = item->next) {
        if (conversation_is_waiting(((const Peer *)item->data)->conversation))
            return true;
    }
    return false;
}
