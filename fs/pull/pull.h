/* Keeps a cache and a sandbox in step. This is what its parts share.
 *
 * A function that needs the sandbox starts the call and returns MUST_WAIT. Its caller asks again
 * from `wake`, which runs whenever a call has ended. */
#pragma once

#include "cache/cache.h"
#include "fs/carrier/link.h"

#include <sys/statvfs.h>

#define MUST_WAIT 1

typedef struct Scanner Scanner;
typedef struct Fetcher Fetcher;
typedef struct Pusher Pusher;
typedef struct Outage Outage;

typedef struct {
    Cache *cache;
    Link *link;
    gint64 ttl;
    Scanner *scanner;
    Fetcher *fetcher;
    Pusher *pusher;

    guint64 valid_after;  /* only calls that began after this tick vouch for the cache */
    guint64 last_settled; /* the tick at which a batch last ended */
    gint64 fetched_at;    /* when something that a caller waited for last arrived */
    gint64 pushed_at;     /* when a batch, or part of one, last arrived */
    struct statvfs space;
    guint64 space_tick;

    GHashTable *locked; /* the inodes that programs in the sandbox have locked */
    guint64 locks_tick;
    Outage *outage;
    GHashTable *failures;
    void (*wake)(gpointer data);
    gpointer wake_data;
} Sync;

Sync *sync_new(Cache *cache, Link *link, gint64 ttl);

/* Ends the calls in flight. What they carried stays in the journal. */
void sync_free(Sync *sync);

void sync_wake(Sync *sync);

/* Gives those who wait on `node` a negative errno at the next wake. */
void sync_fail(Sync *sync, const Node *node, int error);
int sync_failure(const Sync *sync, const Node *node);

/* The negative errno for a link error, or zero if another try may work. */
int sync_link_errno(const GError *error);

/* Whether a change of ours may explain why a call that began at `tick` did not find `node` as it
 * should. If so, another try is due. */
bool sync_may_have_raced(const Sync *sync, const Node *node, guint64 tick);

/* The sandbox may have changed in any way, so all that is cached needs another look. */
void sync_invalidate(Sync *sync);

/* Takes the body of an F record from a call that began at `tick`. */
void sync_take_space(Sync *sync, const char *record, guint64 tick);
