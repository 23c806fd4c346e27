/* The real carrier, as those who set it up see it. */
#pragma once

#include "fs/carrier/sandbox_state.h"

typedef struct Connection Connection;

/* The strings in `config` must outlive the connection. */
Connection *connection_new(const ConnectionConfig *config);
void connection_free(Connection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Connection, connection_free)

Carrier *connection_carrier(Connection *connection);
const ConnectionConfig *connection_config(const Connection *connection);
ConnectionIdentity *connection_identity(Connection *connection);

/* For a caller that learns where its scratch directory is only once the connection is open. */
void connection_set_scratch(Connection *connection, const char *scratch);

/* Joins a sandbox that another process has opened. A lost work directory is then final. */
void connection_adopt(Connection *connection, const ConnectionIdentity *identity, bool verified);
/* Whether the sandbox was heard from so lately that no look at the list is due. */
bool connection_is_verified(const Connection *connection);
/* Has the next call look in the list first, however lately the sandbox was heard from. */
void connection_doubt(Connection *connection);

/* Reads the list now, which wakes no sandbox. */
void connection_look(Connection *connection);
bool connection_is_looking(const Connection *connection);
/* See CONNECTION_OFFLINE. */
void connection_set_offline(Connection *connection, bool is_offline);

/* Has the stream opened, if it can be. Returns whether calls go by it now. */
bool connection_offer_stream(Connection *connection);
bool connection_is_connecting(const Connection *connection);
/* "cli", "ssh" or "via". */
const char *connection_carrier_name(const Connection *connection);
