/* The queue of changes that the sandbox does not have yet, in the order in which they were
 * completed.
 *
 * Every alteration goes through a Revision, which writes to the journal first and alters the queue
 * only if that has worked. So memory and disk never disagree. A pending change pins the names that
 * it touches, and holds a Base for each file, which keeps replies from the sandbox from undoing it.
 * This file queues changes, and settle.c ends them. */
#pragma once

#include "cache/backlog/outcome.h"

#define BACKLOG_DAMAGED_CAUSE "its bytes in the journal are incomplete, as after a power cut"

typedef struct Backlog Backlog;

/* Alterations of the backlog that reach the journal together or not at all. */
typedef struct {
    Backlog *backlog;
    GPtrArray *added, *dropped, *stored;
    GArray *deleted_rows;
} Revision;

typedef struct {
    guint changes, held; /* locks are not counted, since they hold nobody's work */
    guint64 bytes;
} BacklogTotals;

/* Takes up the changes that the journal holds. */
Backlog *backlog_new(Tree *tree, Journal *journal);

/* The journal keeps whatever is still pending. */
void backlog_free(Backlog *backlog);

/* Has changes from now on pass the modes of the sandbox user's own folders. */
void backlog_serve_root(Backlog *backlog);

/* Changes from now on are made by the process `caller`, or by nobody in particular if it is zero.
 */
void backlog_set_caller(Backlog *backlog, pid_t caller);
void backlog_set_observer(Backlog *backlog, LockObserver observer);
/* Puts a change under the locks that the caller holds. Call it when adding to an existing one. */
void backlog_note_caller(Backlog *backlog, Change *change);
/* Every Lock that something refers to. */
const GQueue *backlog_locks(const Backlog *backlog);
/* A lock with a new token, which the sandbox does not have yet. */
Lock *backlog_new_lock(Backlog *backlog, bool is_flock, const char *path);

/* The items are Changes, in the order in which they are to be applied. */
const GList *backlog_first(const Backlog *backlog);
const GList *backlog_last(const Backlog *backlog);
Change *backlog_find(const Backlog *backlog, guint64 number);
BacklogTotals backlog_totals(const Backlog *backlog);

/* Whether no complete change lies between `change` and `until`, or the end if that is NULL. Those
 * that `revision` drops do not count; it may be NULL. Only then can the two be joined without
 * altering the order in which the sandbox sees things. */
bool backlog_is_latest(const Change *change, const Change *until, const Revision *revision);

/* A draft is about to be journalled for the first time, and so takes its place in the order: last,
 * under the path that its file has now. Does nothing to any other change. */
void backlog_place_draft(Backlog *backlog, Change *draft);

/* Makes a patch that is under way a save of the whole file, from the cached bytes beneath it.
 * Returns false if some of those are not cached. */
bool backlog_make_whole(Backlog *backlog, Change *patch);

/* Call after writing to the layer of a pending change. */
void backlog_recount(Backlog *backlog, Change *change);

/* The node's base, made from its attributes if it has none. Release it with base_unref. */
Base *backlog_base(Backlog *backlog, Node *node);
/* A base for a file that the sandbox has, and that the mount does not show. */
Base *backlog_base_of(Backlog *backlog, const Attr *attr);
Base *base_ref(Base *base);
void base_unref(Backlog *backlog, Base *base);

/* The path under which the sandbox has `node` for as long as no pending change is applied. */
char *backlog_sandbox_path(const Backlog *backlog, const Node *node);

Revision revision_begin(Backlog *backlog);

/* A new last change, to `node` (or NULL) at `at` (NULL for the root). Fill it in before commit. */
Change *revision_add(Revision *revision, ChangeKind kind, Node *node, Entry *at);

/* A new change in the place of `former`, which has been dropped. It has no path or base yet. */
Change *revision_replace(Revision *revision, Change *former, ChangeKind kind);

Change *revision_add_lock(Revision *revision, LockOp *op, const char *path);
void revision_drop(Revision *revision, Change *change);

/* Writes an altered change to the journal again. If it was held, it gets a new try. */
void revision_store(Revision *revision, Change *change);

/* Ends the revision. A new change that is a draft is not journalled yet. On failure, a negative
 * errno, the backlog is as it was. */
int revision_commit(Revision *revision);

/* Journals the removal of a hidden name, for the next mount to do. Returns its row, or zero. */
guint64 backlog_note_crash_removal(Backlog *backlog, const Entry *hidden);

/* Records on disk that `changes` may be applied from now on, as the batch numbered `batch`. */
int backlog_mark_sent(Backlog *backlog, GPtrArray *changes, guint64 batch, const char *work);

/* Takes the outcomes on a whole batch, in the order in which its changes ran. */
void backlog_settle(Backlog *backlog, const Outcome *outcomes, guint count, gint64 now,
                    guint64 tick);

/* Gives up changes, so that the mount shows the sandbox's state of their paths again. */
int backlog_discard(Backlog *backlog, GPtrArray *changes);
/* Lets go of the delivered pieces of a spill. `file` may be NULL. Returns whether there were any.
 */
bool backlog_release_pieces(Backlog *backlog, Base *file);
/* The journal has lost its latest rows, so any change that passes for unsent may have been applied.
 */
void backlog_doubt_all(Backlog *backlog);
