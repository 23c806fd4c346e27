#include "fs/mount/waits.h"

#include "fs/base/clock.h"

#include <errno.h>

/* Answers to other requests extend a wait for one, but not without end. */
#define MOST_TIMEOUTS 3
/* Offline, a request can only be waiting for the kernel. */
#define LONGEST_OFFLINE_WAIT (3 * SECOND)

static bool has_stalled(const Mount *mount, gint64 began_at, WaitKind kind)
{
    gint64 timeout = mount->options->timeout;
    gint64 progress = kind == WAIT_FOR_DATA
                          ? MIN(mount->session->fetched_at, began_at + MOST_TIMEOUTS * timeout)
                          : push_progress_at(mount->pusher);
    if (clock_now() - MAX(began_at, progress) <= timeout)
        return outage_ends_wait(mount->outage, began_at, kind == WAIT_OF_COMMAND);
    outage_note_timeout(mount->outage);
    return true;
}

int waits_judge(const Mount *mount, gint64 began_at, WaitKind kind)
{
    ConnectionHealth health = carrier_health(mount->carrier);
    if (kind == WAIT_FOR_LOCAL_LOCK)
        return MUST_WAIT;
    /* Under -o offline the mount keeps trying to connect, and a command waits for that. */
    if (kind == WAIT_OF_COMMAND ? health.state == CONNECTION_OFFLINE
                                : session_is_offline(mount->session))
        return kind == WAIT_FOR_BATCH && clock_now() - began_at < LONGEST_OFFLINE_WAIT
                   ? MUST_WAIT
                   : -EHOSTUNREACH;
    return health.denied_at > began_at || has_stalled(mount, began_at, kind) ? -ETIMEDOUT
                                                                             : MUST_WAIT;
}
