#include "fs/exec/permit.h"

#include <gio/gunixsocketaddress.h>

/* Twelve processes are known to have shared one login, and the mount takes up to six. */
#define PERMITS 6
/* Only this many may wait long, so that a new command need not queue behind quiet ones. */
#define LONG_PERMITS 3

GSocket *permit_take(const MountInfo *mount, bool *is_long)
{
    /* An abstract address is a lock that leaves no file behind. Nothing listens on it. */
    g_autoptr(GSocket) socket = g_socket_new(G_SOCKET_FAMILY_UNIX, G_SOCKET_TYPE_STREAM, 0, NULL);
    for (int i = 0; socket && i < PERMITS; i++) {
        g_autofree char *name =
            g_strdup_printf("islofs/%u/%s/permit-%d", mount->owner, mount->device, i);
        g_autoptr(GSocketAddress) address =
            g_unix_socket_address_new_with_type(name, -1, G_UNIX_SOCKET_ADDRESS_ABSTRACT);
        if (g_socket_bind(socket, address, FALSE, NULL)) {
            *is_long = i < LONG_PERMITS;
            return g_steal_pointer(&socket);
        }
    }
    *is_long = false;
    return NULL;
}
