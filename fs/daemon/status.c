#include "fs/daemon/status.h"

#include "fs/base/clock.h"
#include "fs/base/lineage.h"
#include "fs/base/text.h"
#include "fs/daemon/advice.h"
#include "fs/mount/handlers/lock_names.h"
#include "fs/push/conflicts.h"
#include "fs/push/plan.h"
#include "fs/push/push.h"

#include <string.h>

#define MOST_HELD_LISTED 200

static const char *const STATES[] = {"up", "retrying", "resuming", "gone", "offline"};

void status_add_text(cJSON *object, const char *name, const char *text)
{
    g_autofree char *printable = text ? text_printable(text) : NULL;
    cJSON_AddItemToObject(object, name, text ? cJSON_CreateString(printable) : cJSON_CreateNull());
}

static cJSON *add_row(cJSON *list)
{
    cJSON *row = cJSON_CreateObject();
    cJSON_AddItemToArray(list, row);
    return row;
}

static void describe_backlog(Cache *cache, cJSON *status)
{
    BacklogTotals totals = backlog_totals(cache->backlog);
    cJSON *unsent = cJSON_AddObjectToObject(status, "unsent");
    cJSON *held = cJSON_AddArrayToObject(status, "held");
    gint64 now = g_get_real_time() / G_USEC_PER_SEC;
    gint64 oldest = now;
    guint listed = 0;
    guint blocked = 0;
    plan_mark_blocked(cache);
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        const Change *change = item->data;
        oldest = MIN(oldest, change->made_at);
        blocked += change_is_held(change);
        if (!change->error || listed++ >= MOST_HELD_LISTED)
            continue;
        cJSON *row = add_row(held);
        status_add_text(row, "path", change_shown_path(change->path));
        status_add_text(row, "change", change_kind_name(change->kind));
        status_add_text(row, "errno", strerrorname_np(change->error));
        status_add_text(row, "cause", change->cause);
    }
    cJSON_AddNumberToObject(unsent, "changes", totals.changes);
    cJSON_AddNumberToObject(unsent, "bytes", (double)totals.bytes);
    cJSON_AddNumberToObject(unsent, "oldest_seconds", (double)(now - oldest));
    cJSON_AddNumberToObject(unsent, "held", blocked);
}

static void describe_refused_symlinks(Mount *mount, cJSON *status)
{
    cJSON *list = cJSON_AddArrayToObject(status, "refused_links");
    for (const RefusedSymlink *symlink = mount->refused_symlinks;
         symlink < mount->refused_symlinks + MOST_REFUSED_SYMLINKS; symlink++) {
        const Node *node = symlink->reason ? tree_find(mount->cache->tree, symlink->id) : NULL;
        g_autofree char *path = node ? tree_path(mount->cache->tree, node) : NULL;
        if (!path)
            continue;
        cJSON *row = add_row(list);
        status_add_text(row, "path", change_shown_path(path));
        status_add_text(row, "target", node->target);
        status_add_text(row, "reason", symlink->reason);
    }
}

static cJSON *add_lock(cJSON *list, const char *path, const char *kind, LockMode mode,
                       const char *state)
{
    cJSON *row = add_row(list);
    status_add_text(row, "path", path ? change_shown_path(path) : NULL);
    status_add_text(row, "kind", kind);
    status_add_text(row, "mode", mode == LOCK_MODE_SHARED ? "read" : "write");
    status_add_text(row, "state", state);
    return cJSON_AddArrayToObject(row, "pids");
}

static void describe_locks(Mount *mount, cJSON *status)
{
    cJSON *list = cJSON_AddArrayToObject(status, "locks");
    g_autoptr(GArray) locks = locks_list(mount->locks);
    for (guint i = 0; i < locks->len; i++) {
        const LockSummary *lock = &g_array_index(locks, LockSummary, i);
        g_autofree char *path = tree_entry_path(mount->cache->tree, tree_visible_name(lock->node));
        cJSON *pids = add_lock(list, path, lock->is_flock ? "flock" : "fcntl",
                               table_mode(lock->table, NULL), lock->state);
        g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
        for (guint j = 0; j < lock->table->len; j++) {
            const LocalLock *held = &g_array_index(lock->table, LocalLock, j);
            /* The process that took a flock for a shell has ended. */
            pid_t pid = lineage_session(held->process) ? held->process : held->opener;
            if (g_hash_table_add(seen, GINT_TO_POINTER(pid)))
                cJSON_AddItemToArray(pids, cJSON_CreateNumber(pid));
        }
    }
    g_autoptr(GPtrArray) names = lock_names_list(mount);
    for (guint i = 0; i < names->len; i++)
        add_lock(list, names->pdata[i], "name", LOCK_MODE_EXCLUSIVE, "held");
}

static void describe_lease(const Mount *mount, cJSON *status)
{
    guint folders = 0;
    for (const GList *item = tree_by_use(mount->cache->tree); item; item = item->next)
        folders += session_is_leased(mount->session, item->data, 0);
    cJSON *lease = cJSON_AddObjectToObject(status, "lease");
    cJSON_AddNumberToObject(lease, "folders", folders);
    cJSON_AddBoolToObject(lease, "active", lease_is_awake(mount->lease));

    const Options *options = mount->options;
    gint64 memory =
        follower_is_awake(mount->follower) ? MAX(options->watch, options->linger) : options->linger;
    g_autoptr(GArray) users = users_list(mount->users, clock_now() - memory);
    cJSON *list = cJSON_AddArrayToObject(status, "users");
    for (guint i = 0; i < users->len; i++) {
        const User *user = &g_array_index(users, User, i);
        gint64 seconds = (clock_now() - user->used_at) / SECOND;
        cJSON *row = add_row(list);
        status_add_text(row, "command", user->name);
        cJSON_AddNumberToObject(row, "pid", user->process);
        cJSON_AddNumberToObject(row, "seconds", (double)seconds);
    }
}

static const char *name_state(const ConnectionHealth *health)
{
    if (health->state == CONNECTION_RETRYING && health->halted)
        return health->halted;
    return health->state == CONNECTION_UP && health->is_asleep ? "paused" : STATES[health->state];
}

cJSON *status_describe(Mount *mount, const Connection *connection)
{
    Cache *cache = mount->cache;
    ConnectionHealth health = carrier_health(mount->carrier);
    const GPtrArray *conflicts = conflicts_list(push_conflicts(mount->pusher));
    cJSON *status = cJSON_CreateObject();
    status_add_text(status, "mountpoint", mount->options->mountpoint);
    status_add_text(status, "sandbox", mount->options->sandbox);
    status_add_text(status, "directory", mount->options->directory);
    cJSON_AddNumberToObject(status, "pid", getpid());
    cJSON_AddBoolToObject(status, "needs_attention",
                          (health.state != CONNECTION_UP && health.state != CONNECTION_OFFLINE) ||
                              conflicts->len || backlog_totals(cache->backlog).held);

    status_add_text(status, "carrier", connection_carrier_name(connection));
    status_add_text(status, "carrier_note", health.no_stream);
    const char *why_shell = executor_why_shell(mount->session->executor);
    status_add_text(status, "executor", why_shell ? "shell" : "helper");
    status_add_text(status, "executor_note", why_shell);
    cJSON *way = cJSON_AddObjectToObject(status, "link");
    status_add_text(way, "state", name_state(&health));
    status_add_text(way, "last_error", health.last_error);
    gint64 error_age = (clock_now() - health.failed_at) / SECOND;
    if (health.last_error && (health.state == CONNECTION_UP || health.state == CONNECTION_RETRYING))
        cJSON_AddNumberToObject(way, "last_error_seconds", (double)error_age);
    g_autofree char *way_out = advice_for_connection(mount->options->mountpoint, health.state);
    status_add_text(way, "advice", way_out);
    gint64 latency_ms = health.round_trip / MILLISECOND;
    cJSON_AddNumberToObject(way, "latency_ms", (double)latency_ms);
    cJSON_AddNumberToObject(way, "calls", (double)health.calls);

    cJSON *watch = cJSON_AddObjectToObject(status, "watch");
    cJSON_AddNumberToObject(watch, "folders", follower_count(mount->follower));
    cJSON_AddBoolToObject(watch, "active",
                          follower_is_awake(mount->follower) && health.state != CONNECTION_OFFLINE);

    describe_lease(mount, status);

    cJSON *use = cJSON_AddObjectToObject(status, "cache");
    cJSON_AddNumberToObject(use, "bytes", (double)store_used(cache->store));
    cJSON_AddNumberToObject(use, "bytes_limit", (double)store_capacity(cache->store));
    cJSON_AddNumberToObject(use, "attribute_bytes", (double)tree_used(cache->tree));
    cJSON_AddNumberToObject(use, "attribute_bytes_limit", (double)tree_capacity(cache->tree));

    describe_backlog(cache, status);
    if (backlog_totals(cache->backlog).held) {
        g_autofree char *sync = advice_sync(mount->options->mountpoint);
        g_autofree char *salvage = advice_salvage(mount->options->mountpoint);
        g_autofree char *advice =
            g_strdup_printf("Fix the cause and run %s, or use %s.", sync, salvage);
        status_add_text(status, "advice", advice);
    }
    cJSON *list = cJSON_AddArrayToObject(status, "conflicts");
    for (guint i = 0; i < conflicts->len; i++) {
        const Conflict *conflict = conflicts->pdata[i];
        cJSON *row = add_row(list);
        status_add_text(row, "path", conflict->path);
        status_add_text(row, "copy", conflict->copy);
        g_autofree char *compare = advice_compare(mount->options->mountpoint, conflict);
        status_add_text(row, "compare", compare);
    }
    describe_locks(mount, status);
    describe_refused_symlinks(mount, status);
    return status;
}
