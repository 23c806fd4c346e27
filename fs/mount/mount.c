#include "fs/mount/mount.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/daemon/advice.h"
#include "fs/daemon/server.h"
#include "fs/mount/request.h"
#include "fs/pull/outage.h"
#include "fs/pull/scanner.h"
#include "fs/push/push.h"

#include <errno.h>
#include <fcntl.h>

#define TICK (50 * MILLISECOND)
/* Answers to other requests extend a wait for one, but not without end. */
#define MOST_TIMEOUTS 3

void mount_set_busy(Mount *mount, bool busy)
{
    /* O_PATH asks nothing of the filesystem, which is this process. Never stat it. */
    if (busy && mount->busy < 0 && mount->server && !mount->ended)
        mount->busy = open(mount->options->mountpoint, O_PATH | O_CLOEXEC);
    if (!busy && mount->busy >= 0) {
        close(mount->busy);
        mount->busy = -1;
    }
}

void mount_update_busy(Mount *mount)
{
    mount_set_busy(mount, backlog_first(mount->cache->backlog) != NULL);
}

void mount_wake(gpointer data)
{
    Mount *mount = data;
    mount_update_busy(mount);
    request_run_parked(mount);
    if (mount->server)
        server_wake(mount->server);
}

static gboolean on_tick(gpointer data)
{
    Mount *mount = data;
    if (!mount->parked.length && !(mount->server && server_is_waiting(mount->server))) {
        mount->ticker = 0;
        return G_SOURCE_REMOVE;
    }
    push_hurry(mount->sync->pusher);
    if (mount->parked.length)
        scanner_keep_fresh(mount->sync->scanner);
    mount_wake(mount);
    return G_SOURCE_CONTINUE;
}

void mount_watch(Mount *mount)
{
    if (!mount->ticker)
        mount->ticker = clock_after(TICK, on_tick, mount);
}

bool mount_has_stalled(const Mount *mount, gint64 began_at, WaitKind wait)
{
    gint64 timeout = mount->options->timeout;
    gint64 progress = wait != WAIT_ON_PULL
                          ? mount->sync->pushed_at
                          : MIN(mount->sync->fetched_at, began_at + MOST_TIMEOUTS * timeout);
    if (clock_now() - MAX(began_at, progress) <= timeout)
        return outage_ends_wait(mount->sync->outage, began_at, wait == WAIT_OF_COMMAND);
    outage_note_timeout(mount->sync->outage);
    return true;
}

char *mount_explain_failure(const Mount *mount, int error, const Change *refused)
{
    const Options *options = mount->options;
    BacklogTotals totals = backlog_totals(mount->cache->backlog);
    const char *cause = link_health(mount->sync->link).last_error;
    g_autofree char *salvage = advice_salvage(options->mountpoint);
    if (refused) {
        g_autofree char *path = text_printable(change_shown_path(refused->path));
        g_autofree char *more = totals.changes > 1
                                    ? g_strdup_printf(", with %u more changes", totals.changes - 1)
                                    : g_strdup("");
        return g_strdup_printf("%s is held%s: %s; fix that and sync again, or use %s", path, more,
                               refused->cause ? refused->cause : g_strerror(-error), salvage);
    }
    if (error == -EHOSTDOWN)
        return g_strdup_printf("%s; rescue unsent changes with %s", cause, salvage);
    if (error == -ETIMEDOUT)
        return g_strdup_printf(
            "timed out waiting for sandbox %s (%s); the journal keeps %u unsent change%s",
            options->sandbox, cause ? cause : "no answer", totals.changes,
            totals.changes == 1 ? "" : "s");
    return g_strdup_printf("cannot write the journal in %s: %s",
                           journal_directory(mount->cache->journal), g_strerror(-error));
}
