/* Answers the requests of fs/control/client.h. */
#pragma once

#include "fs/carrier/connection.h"
#include "fs/control/mounts.h"
#include "fs/mount/mount.h"

typedef struct Server Server;

Server *server_new(Mount *mount, Connection *connection, const MountInfo *info, GError **error);

/* Stops listening, since the kernel may give the address to the next mount. Connections stay open,
 * so that a client can wait for the exit. */
void server_stop(Server *server);
void server_free(Server *server);

void server_wake(Server *server);
bool server_is_waiting(const Server *server);
