/* Decides when a batch leaves, and when writers must wait.
 *
 * Changes gather until they pause for a few milliseconds, or until someone waits for them. plan.h
 * then chooses a batch, and batch.h carries it. Two batches of a kind may be under way, so one
 * travels while the other runs. When too much is unsent, push_admit holds writers back, which slows
 * a large copy to the speed of the connection. */
#pragma once

#include "fs/push/conflicts.h"

typedef struct Pusher Pusher;

/* Takes up the batches that an earlier mount left under way. */
Pusher *pusher_new(Session *session, Scanner *scanner);
void pusher_stop(Pusher *pusher);
void pusher_free(Pusher *pusher);

/* The backlog has changed. A batch leaves once the burst of changes pauses. */
void push_soon(Pusher *pusher);

/* A change that will wait for the earlier ones is likely to follow. They all then share its call.
 */
void push_linger(Pusher *pusher);

/* Starts what can start. */
void push_now(Pusher *pusher);

/* Someone waits, so pauses between tries are cut short. */
void push_hurry(Pusher *pusher);

/* Gives every held change another try. */
void push_retry_held(Pusher *pusher);

/* The mount is in use, so held changes get another try now and then. */
void push_note_use(Pusher *pusher);

void push_note_open(Pusher *pusher, const Node *file);

/* Whether what may be an editor is waiting for the mount. A file renamed aside then waits too. */
void push_set_editor_waiting(Pusher *pusher, bool waiting);

/* Waits that have ended by now are no part of a save that begins with this rename. */
void push_note_rename(Pusher *pusher, gint64 successor_wait);

const Session *push_session(const Pusher *pusher);
/* When a batch, or part of one, last arrived. */
gint64 push_progress_at(const Pusher *pusher);
/* About how many bytes of the backlog have reached the sandbox, in batches that are under way. */
guint64 push_arrived(const Pusher *pusher);
bool push_is_sending(const Pusher *pusher);

/* Whether a batch waits for a call just now, rather than for its next try. */
bool push_is_calling(const Pusher *pusher);

/* Gives up all batches, for a sandbox that is gone. None may be calling. */
void push_abandon(Pusher *pusher);

/* Zero if the backlog has room for a change, with `bytes` more for `file` if that is set.
 * Only a look at the sandbox's disk from after `tick` can make it ENOSPC. */
int push_admit(Pusher *pusher, Node *file, guint64 bytes, guint64 tick);

Conflicts *push_conflicts(const Pusher *pusher);
