/* One change that the mount owes the sandbox. */
#pragma once

#include "cache/backlog/lock.h"
#include "cache/tree/base.h"

/* The numbers of kinds and flags are part of the journal's format. */
typedef enum {
    CHANGE_PUT = 0,   /* a whole file */
    CHANGE_PATCH = 1, /* writes and truncations, in place */
    CHANGE_ATTR = 2,
    CHANGE_MKDIR = 3,
    CHANGE_SYMLINK = 4,
    CHANGE_FIFO = 5,
    CHANGE_LINK = 6,
    CHANGE_RENAME = 7,
    CHANGE_UNLINK = 8,
    CHANGE_RMDIR = 9,
    CHANGE_LOCK = 10, /* takes or releases a lock. It has a place in the order, but no row */
} ChangeKind;

typedef enum {
    CHANGE_SETS_MODE = 1 << 0,
    CHANGE_SETS_MTIME = 1 << 1,
    CHANGE_APPENDS = 1 << 2,     /* the bytes go at the end of whatever is there */
    CHANGE_EXCLUSIVE = 1 << 3,   /* fails if the name is taken */
    CHANGE_BACKUP = 1 << 4,      /* a link that stands for a rename whose old name is then reused */
    CHANGE_FORCED = 1 << 5,      /* written through a descriptor, though the mode forbids it */
    CHANGE_OVER_UNSEEN = 1 << 6, /* written through a descriptor older than the sandbox's version */
    CHANGE_CRASH_REMOVAL = 1 << 7, /* removes a hidden name, if the mount dies before it can */
    CHANGE_DOUBTFUL = 1 << 8,   /* may have been applied, and the ledger that would tell is gone */
    CHANGE_DAMAGED = 1 << 9,    /* its bytes did not survive a power cut */
    CHANGE_LOOSE = 1 << 10,     /* attributes of a directory, on which nothing inside depends */
    CHANGE_SHELTERED = 1 << 11, /* removes the last name of a file but for a hidden one */
    CHANGE_COPIES = 1 << 12,    /* a backup whose successor was given up */
    /* 1 << 13 is how the journal stores CHANGE_DELIVERED. */
    CHANGE_OVERRIDES = 1 << 14, /* allowed, though a folder on its way is closed to its owner */
    CHANGE_REWRITES = 1 << 15,  /* ends a spill whose file was emptied, rather than made anew */
    CHANGE_OVER_UNSEEN_AFTER_READ = 1 << 16, /* stale, and its program had read the older version */
} ChangeFlags;

/* docs/internals/architecture.md has a table. change_set_state allows only its steps. */
typedef enum {
    CHANGE_READY,     /* may leave; with an `error`, it is due another try */
    CHANGE_DRAFT,     /* its file is still being written */
    CHANGE_SENT,      /* in a batch, so the sandbox may have applied it */
    CHANGE_HELD,      /* refused, and waiting for a reason to try again */
    CHANGE_DELIVERED, /* a piece of a spill that has arrived, kept in case it vanishes */
} ChangeState;

/* Who waits for a change, or for one that depends on it. */
typedef enum {
    URGENCY_NONE,
    URGENCY_BARRIER,
    URGENCY_PRECEDES, /* an urgent change does not depend on it, but must not pass it */
    URGENCY_FSYNC,
} Urgency;

typedef struct {
    guint64 number; /* gives the order */
    guint64 born;   /* the lowest number among the changes folded into this one */
    ChangeKind kind;
    ChangeState state;
    ChangeFlags flags;
    guint32 mode;
    char *path;
    char *source; /* the old path of a link or rename, or a symlink's target */
    struct timespec mtime;
    Layer *layer;
    Base *subject;  /* the file that it makes, alters or moves */
    Base *victim;   /* what it replaces or removes at `path`; NULL if the name should be free */
    GSList *locks;  /* under which it was made */
    gint64 made_at; /* wall-clock seconds */

    guint64 batch; /* set from the first try until the sandbox's outcome */
    char *work;    /* where that batch's ledger is */
    int error;     /* the positive errno of its last refusal */
    char *cause;
    guint64 arrived; /* of an append that failed: the bytes that are in the file */

    /* The rest is not journalled. */
    LockOp *lock_op;
    Node *node;
    Entry *at, *from; /* the entries of `path` and `source`, pinned */
    GList queued;
    guint64 bytes;      /* as counted among the unsent */
    gint64 not_before;  /* it waits until then for a change that makes it whole */
    guint64 refused_in; /* the batch of its last refusal */
    Urgency urgency;
    bool stored;
    bool durable;      /* an fsync waits for it, so the sandbox flushes it to its disk */
    bool asked_again;  /* after the try that is under way began */
    guint misses;      /* tries in a row that something in the sandbox has spoilt */
    pid_t sid;         /* of the process that made it, or zero if that is not one known session */
    bool has_caller;   /* the call that made it has waited for its outcome */
    bool is_returning; /* it is sent, but its batch will not run now */
    /* What earlier tries have shown of the sandbox. */
    bool was_examined;  /* a guard has failed, and the file that was found has been compared */
    bool needs_folders; /* one on its way is missing */
    bool is_in_place;   /* a rename cannot replace its file without loss */
    int blocked;        /* the errno of this held change, or of one that it depends on */
} Change;

/* Whether the sandbox has refused it, or one that it depends on. This is what users call held. A
 * refusal sets `error`, which stays during a retry, while the state is CHANGE_HELD only between
 * tries. plan_mark_blocked works out `blocked` from those. */
static inline bool change_is_held(const Change *change)
{
    return change->error || change->blocked;
}

/* After so many misses, a file is taken to change all the time. */
#define CHANGE_BUSY_MISSES 3

/* Whether the sandbox cannot have seen it, so that it may still be altered or dropped. */
static inline bool change_is_foldable(const Change *change)
{
    return change->state != CHANGE_SENT && change->state != CHANGE_DELIVERED && !change->arrived &&
           change->kind != CHANGE_LOCK && !(change->flags & (CHANGE_EXCLUSIVE | CHANGE_DOUBTFUL));
}

static inline bool change_is_rewrite(const Change *change)
{
    return change->kind == CHANGE_PUT && change->victim == change->subject;
}

static inline bool change_creates(const Change *change)
{
    return (change->kind == CHANGE_PUT && !change_is_rewrite(change)) ||
           change->kind == CHANGE_MKDIR || change->kind == CHANGE_SYMLINK ||
           change->kind == CHANGE_FIFO;
}

static inline bool change_removes(const Change *change)
{
    return change->kind == CHANGE_UNLINK || change->kind == CHANGE_RMDIR;
}

static inline bool change_has_source_path(const Change *change)
{
    return change->kind == CHANGE_RENAME || change->kind == CHANGE_LINK;
}

/* Whether its file afterwards is a new one, or has only our bytes. A create that would not have
 * emptied the file, as for `>> f`, appends if the sandbox turns out to have one. */
static inline bool change_replaces_all(const Change *change)
{
    bool appends = (change->flags & CHANGE_APPENDS) && !change->victim && change->subject->exists;
    return change->kind == CHANGE_PUT ? !appends : change_creates(change);
}

/* A chmod that gives a directory's owner every right, and so may cure a refusal inside. */
static inline bool change_opens_directory(const Change *change)
{
    return change->kind == CHANGE_ATTR && S_ISDIR(change->mode) &&
           (change->flags & CHANGE_SETS_MODE) && (change->mode & S_IRWXU) == S_IRWXU;
}

/* Whether it takes a lock or a lock name, so that the cache is refreshed when it has run. */
static inline bool change_refreshes(const Change *change)
{
    return change->lock_op ? lock_op_refreshes(change->lock_op) : change->flags & CHANGE_EXCLUSIVE;
}

void change_add_lock(Change *change, Lock *lock);

/* Knows which locks the local processes hold. */
typedef struct {
    /* Adds those under which `thread` makes the change. It is zero for nobody in particular. */
    void (*add_locks)(Change *change, pid_t thread, gpointer data);
    gpointer data;
} LockObserver;

/* Whether a pending change but `except` writes over part of the file, other than at its end. */
bool base_has_patch(const Base *base, const Change *except);

void change_set_state(Change *change, ChangeState state);
/* Gives a held change another try. */
void change_retry(Change *change);
/* The try that is under way may have met a cause that is gone by now, so a refusal earns another.
 */
void change_doubt_refusal(Change *change);

/* Whether a folder's mode, as the tree has it now, would stop the sandbox's user. A descriptor
 * or another name leads past one that cannot be searched, and root past any. */
bool change_meets_closed_folder(const Change *change, bool is_roots);

/* Whether `path` is a temporary name of ours. */
bool change_path_is_hidden(const char *path);
/* The hidden folder that such a path is in, or NULL for any other path. */
char *change_hidden_folder(const char *path);
/* Whether it is one of the pieces of a spill, or the rename that gives those their name. */
bool change_is_piece(const Change *change);
bool change_ends_spill(const Change *change);

const char *change_kind_name(ChangeKind kind);

/* The path as a person would write it, relative to the mount point. */
const char *change_shown_path(const char *path);

/* Whether `path` is `directory` or below it. */
bool change_path_is_within(const char *path, const char *directory);

/* Whether a patch keeps bytes of another version than the one that its program had read. */
bool change_mixes_versions(const Change *patch);
