/* A request of the kernel's, and the checks that handlers share.
 *
 * The daemon has one thread, so a handler never blocks. If it needs the sandbox it starts a call
 * and returns MUST_WAIT. Its request is then parked, and the handler runs again from the top
 * whenever a call ends, until it answers, its caller is killed, or waits.h ends the wait. So a
 * handler must change nothing before its last check. */
#pragma once

#include "fs/mount/mount.h"
#include "fs/pull/query.h"
#include "fs/push/barrier.h"

#include <fuse_lowlevel.h>

typedef struct Request Request;

/* Returns zero once it has replied, MUST_WAIT, or a negative errno for the reply. */
typedef int (*Handler)(Request *request);

struct Request {
    fuse_req_t req;
    Handler handler;
    fuse_ino_t id, other_id;
    const char *name, *other_name;
    const char *bytes;
    gsize size;
    off_t offset;
    int to_set;        /* setattr's FUSE_SET_ATTR_ bits */
    guint32 rights;    /* that access asks about */
    int allocate_mode; /* of fallocate */
    guint rename_flags;
    bool is_stat;          /* a getattr that a program will see */
    bool wants_attributes; /* a readdirplus */
    mode_t mode;
    struct timespec mtime;
    struct fuse_file_info file;
    LockRequest *lock; /* for flock and fcntl; freed with the request */
    bool is_by_name;   /* may get ESTALE for a replaced file, and then has a last try */
    bool changes_path; /* and so must not follow a file that the sandbox has moved from there */

    /* Set by request_run. The nodes are held while it lasts. */
    Mount *mount;
    Node *node, *other, *result;
    guint64 tick;
    gint64 began_at, locked_at;
    gint64 repeated_at; /* when the kernel began to look its path up again, if it did */
    bool is_last_try;
    bool is_poll; /* it only repeats a question of a program that watches */

    void (*on_failure)(Request *request, int error);
    bool checked;      /* for a handler that must not repeat its first half */
    bool must_confirm; /* the cache cannot foresee the outcome, so the change waits as under -o sync
                        */
    bool has_waited, waits_on_push, interrupted, takes_back, has_followed;
    Barrier barrier;
    Query *query;
    Handler then;
};

void request_run(Request *request);
void request_run_parked(Mount *mount);
void request_fail_parked(Mount *mount, int error);

/* The caller may do what the sandbox's user may. No mode stops root on that user's own files. */
bool request_allows(const Request *request, const Node *node, guint32 wanted);

/* Zero if the directory's listing is fresh, and the caller has `rights` on it. */
int request_need_listing(Request *request, Node *directory, guint32 rights);

/* Zero if the node's attributes are fresh. */
int request_need_attributes(Request *request, Node *node);

/* The request's file is not at its path. Runs the handler once more, after a look at where it has
 * gone, and gives ESTALE the second time. */
int request_follow_file(Request *request);

/* Whether the sandbox has replaced or removed the node since the kernel looked it up. */
bool request_is_replaced(const Request *request, const Node *node);

/* EACCES if `name`, or the request's node, belongs to a database that is read-only here: see
 * fs/pull/databases.h. */
int request_check_database(Request *request, Node *directory, const char *name);
int request_check_database_file(Request *request);
/* Zero if the locks that the caller has on the request's node are known to hold. */
int request_check_locks(Request *request);
/* The request as fs/git/locks.h knows it. Any wait that follows is for a batch. */
GitCaller request_as_git(Request *request);
/* The last check before a change: zero if the caller's locks hold, and the backlog has room for it
 * and for `bytes` of `file`. */
int request_admit(Request *request, Node *file, guint64 bytes);

/* After a change: runs `then`, under -o sync only once the sandbox has the change. */
int request_confirm(Request *request, Handler then);

/* Runs `then` once the request's barrier is passed. */
int request_await_barrier(Request *request, Handler then);

int request_reply_ok(Request *request);
/* Replies once the sandbox has flushed the request's node to its disk. */
int request_reply_flushed(Request *request);

/* Registers something that the kernel holds by number, and returns the number. */
guint64 request_add_handle(Mount *mount, gpointer handle, GDestroyNotify destroy);
gpointer request_handle(const struct fuse_file_info *file);
void request_remove_handle(Mount *mount, gpointer handle);
