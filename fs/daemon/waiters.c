#include "fs/daemon/waiters.h"

#include "fs/base/clock.h"
#include "fs/git/locks.h"
#include "fs/mount/handlers/request.h"

#define TICK (50 * MILLISECOND)

void waiters_wake(Waiters *waiters)
{
    mount_update_busy(waiters->mount);
    git_locks_drop_homeless(waiters->mount->git_locks);
    request_run_parked(waiters->mount);
    if (waiters->server)
        server_wake(waiters->server);
}

static gboolean on_tick(gpointer data)
{
    Waiters *waiters = data;
    Mount *mount = waiters->mount;
    if (!mount->parked.length && !(waiters->server && server_is_waiting(waiters->server))) {
        waiters->ticker = 0;
        return G_SOURCE_REMOVE;
    }
    push_hurry(mount->pusher);
    waiters_wake(waiters);
    return G_SOURCE_CONTINUE;
}

static void on_wait(gpointer data)
{
    Waiters *waiters = data;
    if (!waiters->ticker)
        waiters->ticker = clock_after(TICK, on_tick, waiters);
}

void waiters_init(Waiters *waiters, Mount *mount)
{
    *waiters = (Waiters){mount};
    mount->on_wait = on_wait;
    mount->on_wait_data = waiters;
}

void waiters_clear(Waiters *waiters)
{
    g_clear_handle_id(&waiters->ticker, g_source_remove);
    g_clear_pointer(&waiters->server, server_free);
}
