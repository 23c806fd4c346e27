#include "fs/events/events.h"

#include "fs/base/clock.h"
#include "fs/events/replay.h"
#include "fs/events/watches.h"

#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/sysmacros.h>

/* The pause between two searches for watches, and its least ratio to the processor time of one.
 * Most watches are set just after a use of the mount. */
#define PAUSE_IN_USE (100 * MILLISECOND)
#define PAUSE_AT_REST SECOND
#define RATIO_IN_USE 30
#define RATIO_AT_REST 200

typedef struct {
    Events *events; /* NULL once that is freed */
    dev_t device;
    gint64 cost;
    Watches found;
} Search;

struct Events {
    Mount *mount;
    Replay *replay;
    dev_t device;
    Search *search;
    gint64 searched_at, search_cost;
    guint timer;
    bool is_used; /* since the last search began */
};

static gint64 thread_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

static void search_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    Search *search = data;
    gint64 began = thread_time();
    search->found = watches_find(search->device);
    search->cost = thread_time() - began;
    g_task_return_boolean(task, TRUE);
}

static void schedule_search(Events *events);

static void on_searched(GObject *source, GAsyncResult *result, gpointer data)
{
    const Search *search = data;
    Events *events = search->events;
    g_autoptr(GHashTable) ids = search->found.ids;
    g_autoptr(GHashTable) pids = search->found.pids;
    if (!events)
        return;
    events->search = NULL;
    events->search_cost = search->cost;
    events->searched_at = clock_now();
    users_set_watchers(events->mount->users, pids);
    if (events->mount->options->watch)
        follower_set_watched(events->mount->follower, ids);
    lease_advance(events->mount->lease);
    replay_rest(events->replay);
    schedule_search(events);
}

static gboolean start_search(gpointer data)
{
    Events *events = data;
    events->timer = 0;
    events->is_used = false;
    events->search = g_memdup2(&(Search){events, events->device}, sizeof(Search));
    g_autoptr(GTask) task = g_task_new(NULL, NULL, on_searched, events->search);
    g_task_set_task_data(task, events->search, g_free);
    g_task_run_in_thread(task, search_in_thread);
    return G_SOURCE_REMOVE;
}

static void schedule_search(Events *events)
{
    if (events->search)
        return;
    gint64 pause = events->is_used ? MAX(PAUSE_IN_USE, RATIO_IN_USE * events->search_cost)
                                   : MAX(PAUSE_AT_REST, RATIO_AT_REST * events->search_cost);
    g_clear_handle_id(&events->timer, g_source_remove);
    /* Never at once: the request that comes before a watch is still to be answered. */
    events->timer = clock_after(MAX(events->searched_at + pause - clock_now(), PAUSE_IN_USE / 2),
                                start_search, events);
}

static bool on_message(const void *message, gpointer data)
{
    Events *events = data;
    if (replay_answer(events->replay, message))
        return true;
    guint32 opcode = ((const struct fuse_in_header *)message)->opcode;
    Mount *mount = events->mount;
    mount->is_poll = opcode == FUSE_INIT || opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET ||
                     opcode == FUSE_RELEASEDIR || users_is_poll(mount->users, message);
    if (mount->is_poll)
        return false;
    if (follower_count(mount->follower) && !follower_is_awake(mount->follower)) {
        mount->woke_at = clock_now();
        follower_wake(mount->follower);
    }
    follower_note_activity(mount->follower);
    lease_note_use(mount->lease);
    if (!events->is_used) {
        events->is_used = true;
        schedule_search(events);
    }
    return false;
}

/* Nothing can watch what the kernel has never been shown, or is not about to be. */
static bool is_in_kernel(const Tree *tree, guint64 id)
{
    const Node *node = tree_find(tree, id);
    return id == FUSE_ROOT_ID || (node && node->lookups);
}

static void follow_conflicts(const Mount *mount, const Difference *move, const Node *folder)
{
    const Tree *tree = mount->cache->tree;
    const Node *former = tree_find(tree, move->former_parent);
    g_autofree char *above = former ? tree_path(tree, former) : NULL;
    g_autofree char *from = above ? g_strconcat(above, "/", move->former_name, NULL) : NULL;
    g_autofree char *to = tree_path(tree, folder);
    if (from && to)
        conflicts_follow(push_conflicts(mount->pusher), from, to);
}

static void note_unseen_looks(Cache *cache, const GArray *differences)
{
    for (guint i = 0; i < differences->len; i++) {
        const Difference *difference = &g_array_index(differences, Difference, i);
        const Node *parent = tree_find(cache->tree, difference->parent);
        const Entry *entry = parent ? tree_entry(parent, difference->name) : NULL;
        const Node *victim = difference->victim ? tree_find(cache->tree, difference->victim) : NULL;
        if (entry && ((victim && victim->was_in_kernel) ||
                      (difference->kind == DIFFERENCE_CHANGED && entry->in_kernel)))
            shown_note_unseen_look(cache->shown, entry);
    }
}

static void on_differences(GArray *differences, gpointer data)
{
    Events *events = data;
    Tree *tree = events->mount->cache->tree;
    Follower *follower = events->mount->follower;
    bool is_watched = follower_count(follower) > 0;
    fetch_note_close(events->mount->fetcher);
    note_unseen_looks(events->mount->cache, differences);
    if (lease_is_scanning(events->mount->lease))
        fetch_changed(events->mount->fetcher, differences);
    for (guint i = 0; i < differences->len; i++) {
        Difference *difference = &g_array_index(differences, Difference, i);
        Node *node = tree_find(tree, difference->node);
        bool is_move = difference->kind == DIFFERENCE_MOVED;
        if (is_move && node && node->directory)
            follow_conflicts(events->mount, difference, node);
        /* Watcher or not, the kernel must learn the new path of a working directory. */
        bool moves_path = is_move && node && (node->lookups || mount_is_replaying(events->mount)) &&
                          (node->directory || node->open);
        if (difference->kind == DIFFERENCE_MADE && node && node->directory &&
            follower_has(follower, difference->parent))
            node->directory->appeared_at = clock_now();
        if (moves_path ||
            (is_watched && (is_in_kernel(tree, difference->parent) ||
                            (is_move && is_in_kernel(tree, difference->former_parent)))))
            replay_add(events->replay, difference);
        else if (is_move && node && node->directory)
            node->directory->untold_moves = 0;
    }
    follower_note_activity(follower);
}

Events *events_new(Mount *mount)
{
    char *rest = NULL;
    guint major = (guint)g_ascii_strtoull(mount->device, &rest, 10);
    dev_t device = makedev(major, (guint)g_ascii_strtoull(rest + 1, NULL, 10));
    Events *events = g_memdup2(&(Events){mount, replay_new(mount, device), device}, sizeof(Events));
    mount->intercept = on_message;
    mount->session->announce = on_differences;
    mount->intercept_data = mount->session->announce_data = events;
    schedule_search(events);
    return events;
}

void events_free(Events *events)
{
    Mount *mount = events->mount;
    mount->intercept = NULL;
    mount->session->announce = NULL;
    follower_stop(mount->follower);
    lease_stop(mount->lease);
    if (events->search)
        events->search->events = NULL;
    g_clear_handle_id(&events->timer, g_source_remove);
    replay_free(events->replay);
    g_free(events);
}
