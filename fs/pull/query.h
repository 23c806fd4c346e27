/* A small question to the sandbox, whose asker may leave before the answer comes. */
#pragma once

#include "fs/pull/session.h"

typedef struct Query Query;

/* Each of these starts a call if `*query` is NULL, and returns MUST_WAIT. Ask again with the same
 * arguments until the result is zero or a negative errno. `*query` is then NULL again. */

/* Has the sandbox flush the file or directory to its disk, unless it has done so. */
int query_flush(Session *session, Query **query, Node *node);
/* -ESTALE unless the first `length` bytes of the sandbox's file have this MD5. */
int query_start_is(Session *session, Query **query, Node *file, guint64 length, const char *md5);

/* For an asker that gives up. */
void query_drop(Query **query);
