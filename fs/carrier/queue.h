/* Starts requests when it is safe and there is room, and learns from how they end.
 *
 * `islo use` creates a sandbox that is missing, so after a failure or a silence all requests wait
 * behind a preflight: a look at the list of sandboxes, and if need be a call that resumes ours. A
 * request then goes by the stream if that is open, and otherwise as one of a few CLI processes. The
 * queue repeats nothing. It only backs off, and reports each end to the sandbox's state. */
#pragma once

#include "fs/carrier/stream/stream.h"

/* Holds the listing of the largest directory that the default attribute cache can take. */
#define QUEUE_REPLY_BYTES (64 << 20)

typedef struct Queue Queue;

typedef struct {
    GBytes *bytes;  /* a command's reply, or the file that was got */
    bool is_stored; /* the reply was too long; `bytes` has the "SIZE MD5" of a file with its name */
    GBytes *along;  /* the command's payload, if that came with its reply */
} Result;

/* One of `result` and `error` is set. */
typedef void (*RequestDone)(const Result *result, const GError *error, gpointer data);

Queue *queue_new(SandboxState *sandbox_state);
void queue_close(Queue *queue);
void queue_free(Queue *queue);

/* Takes over what `request` points to. `cancellable` may be NULL. */
void queue_add(Queue *queue, const CarrierRequest *request, GCancellable *cancellable,
               RequestDone done, gpointer data);
void queue_hurry(Queue *queue);
/* Reads the list of sandboxes, which wakes none. */
void queue_look(Queue *queue);
bool queue_is_looking(const Queue *queue);
/* While it is offline, nothing is under way and nothing starts. */
void queue_set_offline(Queue *queue, bool is_offline);

/* Has the next command remove the files in the work directory whose names start with `name`. If
 * they `may_come_late`, from a request that failed, later commands do so too. */
void queue_discard(Queue *queue, const char *name, bool may_come_late);

/* Whether a request would go by the stream now. */
bool queue_uses_stream(const Queue *queue);
/* How long a call of the CLI takes that does no work. Zero if that is not known, or while requests
 * wait to start. */
gint64 queue_cli_delay(const Queue *queue);
/* The largest copy that the CLI is likely to accept. */
guint64 queue_copy_limit(const Queue *queue);
/* The largest upload that the connection is known to carry in good time. See pace.h. */
guint64 queue_upload_pace(const Queue *queue);
bool queue_needs_list(const Queue *queue);
Stream *queue_stream(const Queue *queue);
const ConnectionConfig *queue_config(const Queue *queue);
ConnectionHealth queue_health(const Queue *queue);
