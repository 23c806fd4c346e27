#include "fs/mount/mount.h"

#include "fs/base/clock.h"
#include "fs/mount/handlers/handle.h"

#include <errno.h>
#include <fcntl.h>

/* A request that waits for events may hold a lock that raising them needs. */
#define LONGEST_WAKING (5 * SECOND)

void mount_begin_calls(Mount *mount)
{
    g_autoptr(GBytes) helper = mount->options->no_helper ? NULL : executor_built_helper();
    mount->session = session_new(mount->cache, mount->carrier, mount->options->ttl, helper);
    mount->session->allows_offline = mount->options->offline;
    mount->outage = outage_new(mount->session);
    mount->scanner = scanner_new(mount->session);
    mount->fetcher = fetcher_new(mount->session);
    mount->follower = follower_new(mount->session, mount->options->watch);
    mount->lease = lease_new(mount->session, mount->follower, mount->options->linger);
    mount->users = users_new(mount->cache->tree);
    mount->runs = runs_new();
    mount->pusher = pusher_new(mount->session, mount->scanner);
    mount->locks = locks_new(mount->session, mount->scanner, mount->pusher, mount->options->linger);
    mount->git_locks = git_locks_new(mount->session, mount->scanner, mount->fetcher, mount->pusher);
}

static void on_name_outdated(Entry *entry, gpointer mount)
{
    kernel_cache_expire_name(((Mount *)mount)->kernel, entry);
}

static void on_attributes_outdated(Node *node, gpointer mount)
{
    kernel_cache_expire_attributes(((Mount *)mount)->kernel, node);
}

static void on_bytes_outdated(const Node *file, gpointer mount)
{
    handle_assume_unseen_reads(((Mount *)mount)->handles, file);
}

void mount_begin_caching(Mount *mount, unsigned protocol)
{
    mount->kernel = kernel_cache_new(mount->session, mount->lease, mount->fuse, protocol);
    tree_set_observer(mount->cache->tree, (TreeObserver){on_name_outdated, on_attributes_outdated,
                                                         on_bytes_outdated, mount});
}

void mount_end_caching(Mount *mount)
{
    tree_set_observer(mount->cache->tree, (TreeObserver){0});
    g_clear_pointer(&mount->kernel, kernel_cache_free);
}

void mount_end_calls(Mount *mount)
{
    mount->session->wake = NULL;
    pusher_stop(mount->pusher);
    follower_stop(mount->follower);
    lease_stop(mount->lease);
    locks_stop(mount->locks);
    while (mount->session->threads)
        g_main_context_iteration(NULL, TRUE);
    carrier_close(mount->carrier);
    locks_free(mount->locks);
    g_queue_clear_full(&mount->lock_names, g_free);
    git_locks_free(mount->git_locks);
    users_free(mount->users);
    g_clear_handle_id(&mount->run_timer, g_source_remove);
    runs_free(mount->runs);
    lease_free(mount->lease);
    follower_free(mount->follower);
    pusher_free(mount->pusher);
    fetcher_free(mount->fetcher);
    scanner_free(mount->scanner);
    g_free(mount->outage);
    g_clear_pointer(&mount->session, session_free);
}

const char *mount_place_for(const Mount *mount, pid_t pid)
{
    return runs_hold(mount->runs, pid) ? mount->options->directory : mount->options->mountpoint;
}

SymlinkRules mount_symlink_rules(const Mount *mount, pid_t pid)
{
    return (SymlinkRules){mount_place_for(mount, pid), mount->options->directory,
                          carrier_health(mount->carrier).root, mount->options->unsafe_links};
}

bool mount_kernel_is_behind(const Mount *mount, gint64 locked_at)
{
    gint64 outdated_at = MIN(mount->session->differed_at, locked_at);
    return clock_now() <
           MIN(mount->kernel_expiry, outdated_at + MOUNT_KERNEL_MEMORY + MOUNT_KERNEL_TICK);
}

bool mount_is_resting(const Mount *mount)
{
    return follower_idle_time(mount->follower) > MAX(mount->options->watch, mount->options->linger);
}

bool mount_is_waking(Mount *mount)
{
    if (clock_now() - mount->woke_at > LONGEST_WAKING || session_is_offline(mount->session) ||
        (!follower_is_catching_up(mount->follower) && !mount_is_replaying(mount)))
        mount->woke_at = 0;
    return mount->woke_at != 0;
}

void mount_set_busy(Mount *mount, bool busy)
{
    /* O_PATH asks nothing of the filesystem, which is this process. Never stat it. */
    if (busy && mount->busy < 0 && mount->device && !mount->ended)
        mount->busy = open(mount->options->mountpoint, O_PATH | O_CLOEXEC);
    if (!busy && mount->busy >= 0) {
        close(mount->busy);
        mount->busy = -1;
    }
}

void mount_update_busy(Mount *mount)
{
    mount_set_busy(mount,
                   backlog_totals(mount->cache->backlog).changes > 0 || runs_count(mount->runs));
}
