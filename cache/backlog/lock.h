/* A flock or fcntl lock that the mount has in the sandbox, as far as the backlog must know it.
 *
 * Each change that a local holder makes refers to the lock, and runs only while the sandbox has it.
 * If the lock has lapsed by then, the change takes it again, provided that the locked file is still
 * the version that we left. So that version follows our own changes as they are applied.
 * fs/locks decides when locks are taken and released. */
#pragma once

#include "cache/store/ranges.h"
#include "cache/tree/attr.h"

/* The numbers are part of the journal's format. */
typedef enum {
    LOCK_MODE_NONE = 0,
    LOCK_MODE_SHARED = 1,
    LOCK_MODE_EXCLUSIVE = 2,
} LockMode;

typedef struct {
    guint64 token; /* names it in the sandbox */
    bool is_flock;
    LockMode mode;
    char *path;   /* in the sandbox, as of the changes that have been applied */
    Attr version; /* its mode is zero once we have removed the file */
    /* A commit in SQLite's WAL mode leaves the database as it is, and shows only in its -wal file.
     */
    bool expects_no_log;

    /* The rest is not journalled. */
    guint references;
    GQueue *all;
    GList listed;
    guint64 followed_at; /* the journal's number when the path or the version last moved */
    bool is_held;        /* when the sandbox last said */
    bool is_lost;        /* it has lapsed, and the sandbox has made use of that */
    gint64 renewed_at;   /* when the call began that last confirmed it */
    /* By the sandbox's clock. The second pair is zero if it has never lapsed. */
    struct timespec renewed; /* the same moment */
    struct timespec lapsed_from, lapsed_until;
} Lock;

/* It is in the list `all` for as long as it lives. */
Lock *lock_new(GQueue *all, guint64 token, bool is_flock, const char *path);
Lock *lock_ref(Lock *lock);
void lock_unref(Lock *lock);
/* The sandbox has turned out not to have it. */
void lock_note_lapse(Lock *lock);
/* Whether a file may have got this ctime while the lock had lapsed. */
bool lock_has_missed(const Lock *lock, struct timespec ctime);

typedef enum {
    LOCK_TAKE,    /* on whichever file has the path */
    LOCK_CONFIRM, /* makes it stronger, or takes it again after a lapse */
    LOCK_TEST,    /* as F_GETLK does */
    LOCK_SHARE,   /* makes it weaker */
    LOCK_RELEASE,
} LockAction;

typedef struct {
    bool was_held;          /* before the step ran */
    int error;              /* a positive errno: EAGAIN if a program in the sandbox is in the way */
    LockMode conflict_mode; /* of the lock that a test has found */
    Range conflict;
} LockAnswer;

/* What a change of the kind CHANGE_LOCK does. The change shares it with whoever awaits the answer.
 */
typedef struct {
    Lock *lock;
    LockAction action;
    LockMode mode;
    guint64 node_id;
    Range range;       /* of a test */
    guint seconds;     /* after which the lock lapses, unless it is renewed */
    bool is_forced;    /* the local descriptor may write, whatever the file's mode says */
    bool follows_name; /* if another file has the name now, the node becomes that one */
    bool creates;      /* the file, if it is missing */
    bool is_answered;
    guint64 answered_tick;
    LockAnswer answer;
} LockOp;

/* A copy with one reference. It takes a reference to the lock. */
LockOp *lock_op_new(const LockOp *model);
LockOp *lock_op_ref(LockOp *op);
void lock_op_unref(LockOp *op);
/* Whether others may have held the lock until now, so that the cache needs another look. */
bool lock_op_refreshes(const LockOp *op);
