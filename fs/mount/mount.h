/* One running mount: what its handlers share. */
#pragma once

#include "fs/git/locks.h"
#include "fs/locks/locks.h"
#include "fs/mount/kernel_cache.h"
#include "fs/mount/runs.h"
#include "fs/mount/settings.h"
#include "fs/mount/symlink_rules.h"
#include "fs/mount/users.h"
#include "fs/pull/bytes/fetch.h"
#include "fs/pull/listings/follower.h"
#include "fs/pull/outage.h"
#include "fs/push/push.h"

/* For what kernel_cache.h does not let the kernel keep. This is outwaited. */
#define MOUNT_KERNEL_MEMORY (100 * MILLISECOND)
/* The kernel counts in jiffies, and from when it takes the reply. */
#define MOUNT_KERNEL_TICK (20 * MILLISECOND)
#define MOST_REFUSED_SYMLINKS 50

typedef struct {
    guint64 id;
    const char *reason; /* NULL once it has been shown */
} RefusedSymlink;

typedef struct {
    const Options *options;
    Cache *cache;
    Carrier *carrier;
    Session *session;
    Scanner *scanner;
    Fetcher *fetcher;
    Pusher *pusher;
    Outage *outage;
    Follower *follower;
    Lease *lease;
    KernelCache *kernel; /* NULL until the kernel has greeted us */
    Users *users;
    Runs *runs;
    pid_t caller;    /* of the request whose handler is running, or zero */
    guint run_timer; /* looks for the end of runs that their commands have outlived */
    Locks *locks;
    GitLocks *git_locks;
    /* Sees each message of the kernel's first, and returns whether it has answered it. */
    bool (*intercept)(const void *message, gpointer data);
    gpointer intercept_data;
    bool is_poll; /* that message only repeats a question of a program that watches */
    guint64 events_queued, events_raised;
    gint64 woke_at; /* when a watch last came back from its rest */
    void (*on_wait)(
        gpointer data); /* something has begun to wait, and its deadline needs watching */
    struct fuse_session *fuse;
    gpointer on_wait_data;
    GQueue parked;        /* Requests */
    GHashTable *handles;  /* of open files and directories, each with its destructor */
    gint64 kernel_expiry; /* when the last attribute or name that the kernel may cache runs out */
    int busy;          /* a descriptor that keeps `umount` away while changes are unsent, or a run
                        * goes on; or -1 */
    GQueue retries;    /* system calls that the kernel is about to repeat */
    GQueue lock_names; /* the paths of the latest that were made here */
    pid_t renamer;     /* the last caller of rename */
    gint64 renamed_at, successor_wait;
    char *device;                                           /* MAJOR:MINOR, once it is mounted */
    RefusedSymlink refused_symlinks[MOST_REFUSED_SYMLINKS]; /* the latest */
    guint refusals;
    bool stopping, ended;
} Mount;

static inline bool mount_is_replaying(const Mount *mount)
{
    return mount->events_raised < mount->events_queued;
}

/* Starts pulling and pushing. The cache and the carrier are set. */
void mount_begin_calls(Mount *mount);
/* Lets the kernel cache, from its greeting until the mount ends. */
void mount_begin_caching(Mount *mount, unsigned protocol);
void mount_end_caching(Mount *mount);
/* Ends the calls in flight. What they carried stays in the journal. */
void mount_end_calls(Mount *mount);

/* Where the mount is for that process. Zero stands for one outside of any `islofs --run`. */
const char *mount_place_for(const Mount *mount, pid_t pid);
SymlinkRules mount_symlink_rules(const Mount *mount, pid_t pid);

/* Whether the kernel may still show something that the sandbox had changed by `locked_at`, when a
 * lock was taken and the cache refreshed. */
bool mount_kernel_is_behind(const Mount *mount, gint64 locked_at);

/* Whether programs that watch have been left to themselves for so long that the sandbox may pause.
 */
bool mount_is_resting(const Mount *mount);
/* Whether events are still owed for what changed during such a rest. */
bool mount_is_waking(Mount *mount);

void mount_set_busy(Mount *mount, bool busy);
void mount_update_busy(Mount *mount);
