#include "fs/events/replay.h"

#include "fs/base/clock.h"
#include "fs/carrier/process.h"
#include "fs/events/event_replayer.h"
#include "fs/events/event_responder.h"

#include <errno.h>
#include <fuse_lowlevel.h>
#include <glib-unix.h>
#include <string.h>

/* The id of the directory that only the replayer sees. The tree counts up from one. */
#define PROOF_ID (G_MAXUINT64 - 1)
/* What one waiting difference may take of attr_cache_size. */
#define DIFFERENCE_BYTES 512

struct Replay {
    Mount *mount;
    GQueue waiting; /* Differences; the first may be with the replayer */
    /* By node, the first waiting removal or move of a directory, whose old place the kernel knows.
     */
    GHashTable *departures;
    GHashTable *latest; /* by node, the last that waits */
    EventResponder responder;
    GStringChunk *names;
    ReplayJob job;
    GPid replayer;
    int jobs, answers;
    guint source, timer;
    bool has_warned;
};

Replay *replay_new(Mount *mount, dev_t device)
{
    Replay *replay = g_new0(Replay, 1);
    replay->mount = mount;
    replay->departures = g_hash_table_new(g_int64_hash, g_int64_equal);
    replay->latest = g_hash_table_new(g_int64_hash, g_int64_equal);
    replay->responder.sights = g_array_new(FALSE, FALSE, sizeof(Sight));
    replay->names = g_string_chunk_new(PATH_MAX);
    replay->job.device = device;
    g_strlcpy(replay->job.mountpoint, mount->options->mountpoint, sizeof replay->job.mountpoint);
    /* A hidden name, which no mount shows to anyone else. */
    g_autofree char *hidden = tree_make_hidden_name();
    g_strlcpy(replay->job.proof, hidden, strcspn(hidden, "/") + 1);
    return replay;
}

static void warn(Replay *replay, const char *cause)
{
    if (!replay->has_warned)
        g_message("some changes in the sandbox raise no events: %s", cause);
    replay->has_warned = true;
}

static void end_replayer(Replay *replay)
{
    if (!replay->replayer)
        return;
    g_clear_handle_id(&replay->source, g_source_remove);
    close(replay->jobs);
    close(replay->answers);
    process_abandon(replay->replayer);
    replay->replayer = 0;
}

static void drop_first(Replay *replay)
{
    Difference *difference = g_queue_pop_head(&replay->waiting);
    if (g_hash_table_lookup(replay->departures, &difference->node) == difference)
        g_hash_table_remove(replay->departures, &difference->node);
    if (g_hash_table_lookup(replay->latest, &difference->node) == difference)
        g_hash_table_remove(replay->latest, &difference->node);
    replay->mount->events_raised++;
    replay->responder.difference = NULL;

    difference_clear(difference);
    g_free(difference);
}

void replay_free(Replay *replay)
{
    end_replayer(replay);
    g_clear_handle_id(&replay->timer, g_source_remove);
    while (replay->waiting.length)
        drop_first(replay);
    g_hash_table_destroy(replay->departures);
    g_hash_table_destroy(replay->latest);
    g_array_unref(replay->responder.sights);
    g_string_chunk_free(replay->names);
    g_free(replay);
}

static void show(Replay *replay, Sight sight)
{
    sight.name = g_string_chunk_insert(replay->names, sight.name);
    g_array_append_val(replay->responder.sights, sight);
}

/* Where the kernel has the directory, with the differences before this one replayed. */
static bool place_directory(const Replay *replay, guint64 id, Sight *sight)
{
    const Difference *departure = g_hash_table_lookup(replay->departures, &id);
    const Node *node = tree_find(replay->mount->cache->tree, id);
    *sight = (Sight){.node = id, .mode = S_IFDIR | S_IRWXU};
    if (id == PROOF_ID) {
        sight->parent = FUSE_ROOT_ID;
        sight->name = replay->job.proof;
    } else if (departure) {
        sight->parent = departure->former_name ? departure->former_parent : departure->parent;
        sight->name = departure->former_name ? departure->former_name : departure->name;
    } else if (node && node->names) {
        sight->parent = node->names->parent->id;
        sight->name = node->names->name;
    }
    return sight->name != NULL;
}

/* Shows the replayer `sight` and the way to it, and leaves that in `path`. */
static bool show_way(Replay *replay, Sight sight, char path[PATH_MAX])
{
    g_autoptr(GString) way = g_string_new(NULL);
    for (;;) {
        show(replay, sight);
        g_string_prepend_c(g_string_prepend(way, sight.name), '/');
        if (sight.parent == FUSE_ROOT_ID)
            return g_strlcpy(path, g_string_prepend_c(way, '.')->str, PATH_MAX) < PATH_MAX;
        if (way->len >= PATH_MAX || !place_directory(replay, sight.parent, &sight))
            return false;
    }
}

static bool is_worth_raising(const Replay *replay, const Difference *difference)
{
    const Tree *tree = replay->mount->cache->tree;
    const Node *node = tree_find(tree, difference->node);
    if (event_responder_is_overtaken(tree, difference))
        return false;
    /* The kernel would take a removed directory for dead, wherever it is now. */
    if (difference->kind == DIFFERENCE_REMOVED)
        return !node || !node->directory || !tree_is_attached(tree, node);
    return node || difference->kind == DIFFERENCE_MADE || difference->kind == DIFFERENCE_MOVED;
}

static bool prepare_job(Replay *replay, const Difference *difference)
{
    ReplayJob *job = &replay->job;
    DifferenceKind kind = difference->kind;
    bool arrives = kind == DIFFERENCE_MADE || kind == DIFFERENCE_MOVED;
    job->action = kind == DIFFERENCE_REMOVED                       ? REPLAY_REMOVE
                  : kind == DIFFERENCE_MOVED || difference->victim ? REPLAY_MOVE
                  : arrives                                        ? REPLAY_MAKE
                                                                   : REPLAY_NOTHING;
    job->type = difference->attr.mode & S_IFMT;
    job->closes = kind == DIFFERENCE_CHANGED || difference->is_written;
    job->modifies = job->closes && (job->action != REPLAY_MAKE || difference->attr.size);
    job->touches = kind == DIFFERENCE_TOUCHED || difference->is_touched;

    g_array_set_size(replay->responder.sights, 0);
    g_string_chunk_clear(replay->names);
    show(replay, (Sight){FUSE_ROOT_ID, job->proof, PROOF_ID, S_IFDIR | S_IRWXU});
    replay->responder.target = replay->responder.sights->len;
    Sight target = {difference->parent, difference->name,
                    arrives ? difference->victim : difference->node,
                    arrives ? difference->victim_mode : difference->attr.mode};
    /* A file that replaces another comes from where nobody can watch. */
    Sight source = {difference->former_name ? difference->former_parent : PROOF_ID,
                    difference->former_name ? difference->former_name : difference->name,
                    difference->node, difference->attr.mode};
    return show_way(replay, target, job->path) &&
           (job->action != REPLAY_MOVE || show_way(replay, source, job->source));
}

static void advance(Replay *replay);

static gboolean on_answer(int fd, GIOCondition condition, gpointer data)
{
    Replay *replay = data;
    int error = EPIPE;
    if (read(fd, &error, sizeof error) != sizeof error)
        end_replayer(replay);
    const Difference *done = error ? NULL : replay->responder.difference;
    const Node *moved =
        done && done->former_name ? tree_find(replay->mount->cache->tree, done->node) : NULL;
    if (moved && moved->directory && moved->directory->untold_moves)
        moved->directory->untold_moves--;
    if (error == ENOSYS || error == EROFS)
        warn(replay, error == EROFS ? "the mount is read-only" : "that needs Linux 5.8");
    else if (error)
        g_debug("an event was not raised: %s", g_strerror(error));
    if (replay->responder.difference)
        drop_first(replay);
    advance(replay);
    return G_SOURCE_CONTINUE;
}

/* A process of its own: one that shared /dev/fuse would hang the mount if the daemon were killed.
 */
static bool start_replayer(Replay *replay)
{
    g_autoptr(GError) error = NULL;
    int complaints = -1;
    replay->replayer = process_spawn((const char *[]){"/proc/self/exe", REPLAYER_ARGUMENT, NULL},
                                     &replay->jobs, &replay->answers, &complaints, &error);
    if (!replay->replayer) {
        warn(replay, error->message);
        return false;
    }
    close(complaints);
    replay->source = g_unix_fd_add(replay->answers, G_IO_IN | G_IO_HUP, on_answer, replay);
    return true;
}

static bool send_job(Replay *replay)
{
    if (!replay->replayer && !start_replayer(replay))
        return false;
    if (write(replay->jobs, &replay->job, sizeof replay->job) == sizeof replay->job)
        return true;
    end_replayer(replay);
    return false;
}

static gboolean on_timer(gpointer data)
{
    Replay *replay = data;
    replay->timer = 0;
    advance(replay);
    return G_SOURCE_REMOVE;
}

static void advance(Replay *replay)
{
    while (replay->waiting.length && !replay->responder.difference && !replay->timer) {
        const Difference *difference = g_queue_peek_head(&replay->waiting);
        if (!kernel_cache_is_told(replay->mount->kernel, G_MAXINT64))
            replay->timer = clock_after(MILLISECOND, on_timer, replay);
        else if (is_worth_raising(replay, difference) && prepare_job(replay, difference) &&
                 send_job(replay))
            replay->responder.difference = difference;
        else
            drop_first(replay);
    }
    replay_rest(replay);
}

void replay_rest(Replay *replay)
{
    if (!replay->waiting.length && !follower_count(replay->mount->follower))
        end_replayer(replay);
}

static bool stays_in_place(const Difference *difference)
{
    return difference->kind == DIFFERENCE_CHANGED || difference->kind == DIFFERENCE_TOUCHED;
}

/* A file that changes faster than events are raised would otherwise fill the queue. */
static bool join_with_waiting(Replay *replay, const Difference *difference)
{
    Difference *waiting = g_hash_table_lookup(replay->latest, &difference->node);
    if (!waiting || waiting == replay->responder.difference || !stays_in_place(waiting) ||
        !stays_in_place(difference) || waiting->parent != difference->parent ||
        !g_str_equal(waiting->name, difference->name))
        return false;
    waiting->is_touched |= difference->is_touched || waiting->kind != difference->kind;
    if (difference->kind == DIFFERENCE_CHANGED)
        waiting->kind = DIFFERENCE_CHANGED;
    waiting->attr = difference->attr;
    waiting->merged_at = tree_tick(replay->mount->cache->tree);
    return true;
}

void replay_add(Replay *replay, Difference *difference)
{
    Mount *mount = replay->mount;
    if (join_with_waiting(replay, difference))
        return;
    if (replay->waiting.length >= mount->options->attr_cache_size / DIFFERENCE_BYTES) {
        warn(replay, "too many came at once; raise attr_cache_size");
        return;
    }
    Difference *kept = g_memdup2(difference, sizeof *difference);
    *difference = (Difference){0};
    kept->merged_at = tree_tick(mount->cache->tree);
    if (S_ISDIR(kept->attr.mode) && (kept->kind == DIFFERENCE_REMOVED || kept->former_name) &&
        !g_hash_table_contains(replay->departures, &kept->node))
        g_hash_table_insert(replay->departures, &kept->node, kept);
    g_queue_push_tail(&replay->waiting, kept);
    g_hash_table_replace(replay->latest, &kept->node, kept);
    mount->events_queued++;
    /* The replayer must not meet a name that the kernel remembers, and from now on it keeps
     * none. */
    if (replay->waiting.length == 1 && !replay->timer)
        replay->timer = clock_after(MAX(mount->kernel_expiry - clock_now(), 0), on_timer, replay);
}

bool replay_answer(Replay *replay, const void *message)
{
    bool is_claimed = event_responder_claims(message, replay->replayer);
    if (is_claimed)
        event_responder_answer(&replay->responder, replay->mount, message);
    return is_claimed;
}
