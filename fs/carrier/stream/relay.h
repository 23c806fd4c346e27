/* Lends the daemon's stream to islofs-exec, for which a connection of its own would take longer
 * than most commands. The two speak D-Bus on a socket of their own, with payloads as memory files.
 */
#pragma once

#include "fs/carrier/connection.h"

/* Makes the calls that come over `socket`, until that closes or the result is freed. */
typedef struct RelayServer RelayServer;
RelayServer *relay_server_new(Connection *connection, int socket);
void relay_server_free(RelayServer *server);

/* A carrier that uses the daemon's stream whenever that is open, and otherwise `own`. */
typedef struct Relay Relay;
Relay *relay_new(int socket, Carrier *own);
void relay_free(Relay *relay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Relay, relay_free)
Carrier *relay_carrier(Relay *relay);
