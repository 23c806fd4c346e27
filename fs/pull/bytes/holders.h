/* Keeps an open file readable when the sandbox removes or replaces it.
 *
 * The download that opens a file, and does not bring all of it, leaves a holder in the sandbox: a
 * process with a descriptor on it. Later downloads read through that. When the file has been closed
 * here, the next call of any kind ends the holder, unless a lease keeps it as a spare. A call is
 * made for the purpose if the file has been removed, since its room is not free until then, and
 * when the lease ends. */
#pragma once

#include "fs/pull/session.h"

/* The token of the file's holder, or an empty string. With `starts`, one is made if there is room.
 * The sandbox starts the holder when it first meets the token. */
char *holders_token(Session *session, Node *file, bool starts);
/* Whether holders_token has given a token for the file that the node now is, or has no room. */
bool holders_is_settled(const Session *session, const Node *file);
void holders_drop(Session *session, const Node *file);
/* Drops those of the files that are neither open nor on their way to that. */
void holders_sweep(Session *session, bool (*is_awaited)(const Node *file, gpointer data),
                   gpointer data);
