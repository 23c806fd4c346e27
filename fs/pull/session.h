/* The session with the sandbox, which all layers above the carrier share: the cache and the
 * carrier, what has been learnt of the sandbox beside the cache, and who waits to learn more.
 *
 * A function that needs the sandbox starts the call and returns MUST_WAIT. Its caller asks again
 * from `wake`, which runs whenever a call has ended. */
#pragma once

#include "cache/cache.h"
#include "cache/tree/differences.h"
#include "fs/pull/executor.h"
#include "fs/pull/lease_term.h"

#include <sys/statvfs.h>

#define MUST_WAIT 1

/* A process in the sandbox that keeps a file open: see holders.h. */
typedef struct {
    guint64 node, inode, token;
} Holder;

typedef struct {
    Cache *cache;
    Carrier *carrier;
    gint64 ttl;
    bool allows_offline;  /* -o offline */
    guint64 valid_after;  /* only calls that began after this tick vouch for the cache */
    guint64 invalidated;  /* the same, but not counting what git's order of writes demands */
    guint64 last_settled; /* the tick at which a batch last ended */
    guint64 last_moved;   /* the tick at which a rename in the sandbox was last followed */
    guint threads;        /* at work for a download */
    guint batches;        /* under way */
    gint64 fetched_at;    /* when something that a caller waited for last arrived */
    gint64 differed_at; /* when the sandbox was last found, or had to be assumed, to have changed */
    struct statvfs space;
    guint64 space_tick;
    Executor *executor;
    LeaseTerm term;
    guint64 looks;      /* the sandbox's count of them */
    GHashTable *locked; /* the inodes that programs in the sandbox have locked */
    guint64 locks_tick;
    GArray *holders;
    GHashTable *failures;
    void (*wake)(gpointer data);
    gpointer wake_data;
    GArray *differences; /* of the reply that is being merged */
    void (*announce)(GArray *differences, gpointer data);
    gpointer announce_data;
} Session;

/* `helper` is the program, or NULL if the shell must do everything. */
Session *session_new(Cache *cache, Carrier *carrier, gint64 ttl, GBytes *helper);
void session_free(Session *session);

void session_wake(Session *session);
/* Whether the mount does without the sandbox: by the user's choice, or under -o offline because the
 * connection is down. The cache then counts as fresh, locks are local, and nothing waits for a
 * batch. */
bool session_is_offline(const Session *session);

/* How long the listing stays fresh, if only calls that began after `tick` count. Zero or less if it
 * is not. */
gint64 session_time_left(const Session *session, const Node *directory, guint64 tick);
/* Whether the lease vouches for the listing, by calls that began after `tick`. */
bool session_is_leased(const Session *session, const Node *directory, guint64 tick);
/* Takes the body of an R record from a call that began at `tick`, and that counts as of `time`. */
void session_take_report(Session *session, const char *record, guint64 tick, gint64 time);
/* Takes the rest of a T record, from a call that began when the count of looks was `known`. If
 * that has not risen, the sandbox's disk has gone back to an earlier state. A scan for what has
 * changed since would miss that, so every directory is then listed anew. */
void session_take_looks(Session *session, const char *record, guint64 known);

/* A reply has been merged: passes on its differences. Listings from up to `tick` may be older than
 * what it shows. */
void session_announce(Session *session, guint64 tick);

/* Gives those who wait on `node` a negative errno at the next wake. */
void session_fail(Session *session, const Node *node, int error);
int session_failure(const Session *session, const Node *node);

/* The negative errno for a connection error, or zero if another try may work. */
int session_errno(const GError *error);

/* Whether a change of ours, or a rename, may explain why a call that began at `tick` did not find
 * `node` as it should. If so, another try is due. */
bool session_may_have_raced(const Session *session, const Node *node, guint64 tick);

/* The sandbox may have changed in any way, so all that is cached needs another look. */
void session_invalidate(Session *session);

/* Takes the body of an F record from a call that began at `tick`. */
void session_take_space(Session *session, const char *record, guint64 tick);
