/* What one client of the control socket has asked, and how far the answer has got.
 *
 * A request is a step function. It returns the answer, or NULL to be run again when a call ends or
 * a timer ticks, just as a parked request of the kernel's is. A step may hand over to another, as a
 * sync does once its barrier has passed. Whatever the client has begun is ended when it hangs
 * up. */
#pragma once

#include "fs/carrier/connection.h"
#include "fs/mount/mount.h"

#include <cJSON.h>

typedef struct Conversation Conversation;

/* `commands` begins empty. In it, the conversations of a mount list what islofs-exec is running. */
Conversation *conversation_new(Mount *mount, Connection *connection, GQueue *commands);
void conversation_free(Conversation *conversation);

/* Takes over `request`, which may be NULL for one that was not JSON. */
void conversation_hear(Conversation *conversation, cJSON *request);

/* The next message for the client, or NULL. Progress comes only if it is `welcome`. */
cJSON *conversation_advance(Conversation *conversation, bool welcome);

bool conversation_is_waiting(const Conversation *conversation);
