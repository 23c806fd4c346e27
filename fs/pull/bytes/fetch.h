/* Decides which bytes to download: what is being read, what follows it, and its neighbours.
 *
 * A call costs far more than its bytes, so each brings more than was asked for. The window into a
 * large file grows with what its reader has read. A small file brings the files around it, within a
 * budget that grows while those get opened, and shrinks while they do not. Whole files that nobody
 * waits for yet, as for --fetch, go through a queue. */
#pragma once

#include "fs/pull/session.h"

typedef struct Fetcher Fetcher;

Fetcher *fetcher_new(Session *session);
void fetcher_free(Fetcher *fetcher);

/* Zero once `wanted` can be read, and -ENOENT if the sandbox has no file under its name.
 * `bytes_read` is how many bytes the reader has taken so far. */
int fetch_need(Fetcher *fetcher, Node *file, Range wanted, guint64 bytes_read);

/* For a file that is being opened, and is partly cached. Zero once the sandbox has confirmed its
 * version, and keeps it open. */
int fetch_hold(Fetcher *fetcher, Node *file);
/* Brings the rest of an open file that is about to lose its last name, if it is small enough.
 * Zero or MUST_WAIT. */
int fetch_rest(Fetcher *fetcher, Node *file);

/* Fetches on from `offset`, for a reader that goes through the file in order. */
void fetch_ahead(Fetcher *fetcher, Node *file, guint64 offset, guint64 bytes_read);

/* Queues whole files, which then come in as few calls as they fit in. Each is tried once. */
void fetch_soon(Fetcher *fetcher, const GPtrArray *files);
void fetch_cancel_queue(Fetcher *fetcher);
bool fetch_is_busy(const Fetcher *fetcher);
/* Fetches again the small files among the differences that were read here before they changed. */
void fetch_changed(Fetcher *fetcher, const GArray *differences);

/* Counts a use of the file, by which prefetching learns whether it pays. */
void fetch_note_open(Fetcher *fetcher, Node *file);
/* Call when a file has been closed, or may have lost its name. */
void fetch_note_close(Fetcher *fetcher);
/* How many bytes have come for the downloads that are under way. */
guint64 fetch_arrived(const Fetcher *fetcher);
