/* One running mount: what its handlers, its control server and its loop share. */
#pragma once

#include "fs/cli/options.h"
#include "fs/pull/pull.h"

typedef struct Server Server;

typedef struct {
    const Options *options;
    Cache *cache;
    Sync *sync;
    Server *server;
    struct fuse_session *session;
    GQueue parked;        /* Requests */
    GHashTable *handles;  /* of open files and directories, each with its destructor */
    gint64 kernel_expiry; /* when the last attribute or name that the kernel may cache runs out */
    int busy;       /* a descriptor that keeps `umount` away while changes are unsent, or -1 */
    GQueue retries; /* system calls that the kernel is about to repeat */
    pid_t renamer;  /* the last caller of rename */
    gint64 renamed_at, successor_wait;
    guint ticker;
    char *device; /* MAJOR:MINOR */
    bool stopping, ended;
} Mount;

/* Runs again all that waits. */
void mount_wake(gpointer data);

/* Something has begun to wait: watches its deadline. */
void mount_watch(Mount *mount);

void mount_set_busy(Mount *mount, bool busy);
void mount_update_busy(Mount *mount);

typedef enum {
    WAIT_ON_PULL,
    WAIT_ON_PUSH,
    WAIT_OF_COMMAND, /* on a push, by someone who has asked for just that */
} WaitKind;

/* Whether a wait that began at `began_at` has gone without progress for the whole timeout, or meets
 * an outage that is known already. */
bool mount_has_stalled(const Mount *mount, gint64 began_at, WaitKind wait);

/* Why a barrier failed with `error`, and what to do. `refused` may be NULL. */
char *mount_explain_failure(const Mount *mount, int error, const Change *refused);
