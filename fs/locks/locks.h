/* flock and fcntl locks, which hold among local processes and against the sandbox.
 *
 * For each file and kind of lock there is a table of the local holders, and one claim on the
 * sandbox's file. A lock is granted when neither has anything against it. Whatever a holder changes
 * is then made under the claim: see cache/backlog/lock.h. A holder is a process that has the lock,
 * or a descendant in its session, as the command of `flock FILE COMMAND` is.
 *
 * Functions return zero, MUST_WAIT or a negative errno. */
#pragma once

#include "fs/locks/table.h"
#include "fs/push/push.h"

typedef struct Locks Locks;
typedef struct LockedFile LockedFile;

typedef enum {
    BLOCKED_NOT,
    BLOCKED_HERE,
    BLOCKED_IN_SANDBOX,
} Blocked;

/* One system call. */
typedef struct {
    LocalLock lock;
    bool is_flock;
    bool waits;
    bool is_writable;   /* its descriptor */
    bool follows_name;  /* nothing of the file has been read */
    bool shares_memory; /* it is to be a write lock in the sandbox, whatever its mode */

    /* These are for the functions below to set. */
    LockedFile *file;
    guint64 tick;
    Blocked blocked;
    bool is_refused_there; /* a program in the sandbox is in the way of its write lock */
    guint64 blocker;       /* the owner of the local lock that it waits for */
    gint64 taken_at;       /* when the sandbox granted the lock that it goes by, or zero */
    LockOp *test;
} LockRequest;

Locks *locks_new(Session *session, Scanner *scanner, Pusher *pusher, gint64 linger);
/* Queues the release of every lock, for a mount that has ended. */
void locks_release_all(Locks *locks);
/* Makes no more calls. Free it after closing the carrier. */
void locks_stop(Locks *locks);
void locks_free(Locks *locks);
/* Call whenever a call has ended, before the requests that wait. */
void locks_advance(Locks *locks);
void locks_note_use(Locks *locks);

/* Zero if the request can be granted now. -EAGAIN or -EDEADLK if it cannot. */
int locks_prepare(Locks *locks, Node *node, LockRequest *request);
/* Whether its owner has a lock on the file already. */
bool locks_is_held_by(const LockRequest *request);
/* Call right after locks_prepare. Returns whether the owner had no lock on the file before. */
bool locks_grant(Locks *locks, LockRequest *request);
/* As F_GETLK. `conflict` gets LOCK_MODE_NONE, or the lock in the way. */
int locks_test(Locks *locks, Node *node, LockRequest *request, LocalLock *conflict);
/* Call when a request that was given to those has been answered. */
void locks_end_request(Locks *locks, LockRequest *request);
/* Gives up the owner's locks in the range. -EIO if the sandbox's lock had been lost. */
int locks_unlock(Locks *locks, const Node *node, bool is_flock, const LocalLock *lock);
/* Whether that would end a write lock in the sandbox. */
bool locks_is_last_write(const Locks *locks, const Node *node, bool is_flock,
                         const LocalLock *lock);
/* Gives up the locks that were taken through an open file description which is now closed. */
void locks_close(Locks *locks, const Node *node, const void *handle);

/* Zero if the thread may change `node`, which may be NULL: its locks are known to hold. */
int locks_admit_change(Locks *locks, pid_t thread, const Node *node);
/* The same for reading a file, which only a lock on that very file concerns. */
int locks_admit_read(Locks *locks, pid_t thread, const Node *node);
/* Whether a lock on the sandbox's file may be ours. */
bool locks_may_be_ours(const Locks *locks, const Node *node);

typedef struct {
    const Node *node;
    bool is_flock;
    const GArray *table; /* LocalLocks */
    const char *state;   /* "held", "lapsed", "lost" or "local" */
} LockSummary;

GArray *locks_list(const Locks *locks);
