/* The local stdin, stdout and stderr.
 *
 * They may be files on the mount or pipes that stall, and their flags are shared with other
 * processes. So they stay blocking, and threads do the waiting. */
#pragma once

#include "fs/exec/reply.h"

#include <gio/gio.h>

/* Opens /dev/null on any of the three that is closed, so that nothing else takes its number. */
void streams_reserve(void);

/* False for a terminal, and for what is already known to be empty. */
bool streams_have_input(void);

/* Whether stdout and stderr lead to one place, where their order matters. */
bool streams_are_merged(void);

/* Reads what stdin has to give, once it has something. What `is_typed` waits for no more. */
void streams_read(bool is_typed, gsize most, GCancellable *cancellable, GAsyncReadyCallback done,
                  gpointer data);
GBytes *streams_read_finish(GAsyncResult *result, bool *is_last, GError **error);

/* Which of stdout and stderr have lost their reader: bit 1 and bit 2. */
typedef guint ClosedStreams;

/* Writes the output in `reply`. A lost reader is no error: it is added to `closed`. */
bool streams_write_now(const Reply *reply, ClosedStreams *closed, GError **error);

/* The same in a thread, which takes over `reply`. */
void streams_write(Reply *reply, GCancellable *cancellable, GAsyncReadyCallback done,
                   gpointer data);
bool streams_write_finish(GAsyncResult *result, ClosedStreams *closed, GError **error);
