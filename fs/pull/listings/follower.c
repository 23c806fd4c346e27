#include "fs/pull/listings/follower.h"

#include "fs/base/clock.h"
#include "fs/pull/listings/scan.h"
#include "fs/pull/records.h"

/* Between the starts of two waits, so that a busy sandbox is followed at a bounded cost. */
#define LEAST_GAP (150 * MILLISECOND)
/* After a failure that the carrier's backoff does not cover. */
#define FAILURE_PAUSE (5 * SECOND)
#define LONGEST_WAIT (50 * SECOND)
/* Within this a recursive watcher has entered a new directory. */
#define NEWS_TIME (10 * SECOND)
/* Entries in one scan, whose merge holds up the loop. */
#define MOST_CHECKED 20000

typedef struct {
    guint64 id;
    guint64 looked;  /* the tick of our last scan of it */
    guint64 due;     /* a scan must begin after this tick; zero if none is needed */
    bool is_missing; /* as the last wait found it */
    bool is_lost;    /* and the scan too, but changes of ours keep it in the tree */
    bool is_covered; /* no change to it can slip between the waits */
} Folder;

typedef struct {
    Follower *follower;
    GCancellable *cancellable;
    GPtrArray *paths;
    GArray *ids;
} Wait;

struct Follower {
    Session *session;
    gint64 patience, active_at, not_before;
    GHashTable *folders;
    GPtrArray *held; /* an evicted node would come back under another id, and silence its watch */
    Scan *scan;
    Wait *wait;
    struct timespec stamp; /* of the sandbox's clock: earlier changes are known, or due */
    guint64 catching_up;   /* a tick, or zero */
    guint timer;
    bool is_stopped, has_warned;
};

static Tree *tree_of(const Follower *follower)
{
    return follower->session->cache->tree;
}

static GHashTable *folders_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
}

Follower *follower_new(Session *session, gint64 patience)
{
    Follower follower = {session, patience, .folders = folders_new(), .held = g_ptr_array_new()};
    return g_memdup2(&follower, sizeof follower);
}

static void release_all(const Follower *follower, GPtrArray *held)
{
    for (guint i = 0; i < held->len; i++)
        tree_release(tree_of(follower), held->pdata[i]);
    g_ptr_array_unref(held);
}

static void abandon_wait(Follower *follower)
{
    Wait *wait = g_steal_pointer(&follower->wait);
    if (wait)
        g_cancellable_cancel(wait->cancellable);
}

void follower_stop(Follower *follower)
{
    follower->is_stopped = true;
    g_clear_handle_id(&follower->timer, g_source_remove);
    abandon_wait(follower);
}

void follower_free(Follower *follower)
{
    release_all(follower, follower->held);
    g_hash_table_destroy(follower->folders);
    g_free(follower);
}

bool follower_has(const Follower *follower, guint64 directory)
{
    return g_hash_table_contains(follower->folders, &directory);
}

guint follower_count(const Follower *follower)
{
    return g_hash_table_size(follower->folders);
}

bool follower_is_awake(const Follower *follower)
{
    return !follower->is_stopped && follower_count(follower) &&
           clock_now() - follower->active_at < follower->patience;
}

/* NULL unless the sandbox has it. */
static Node *node_of(const Follower *follower, const Folder *folder)
{
    Node *node = tree_find(tree_of(follower), folder->id);
    return node && !node->directory->fresh.unborn && tree_is_attached(tree_of(follower), node)
               ? node
               : NULL;
}

static void note_failure(Follower *follower, const GError *error)
{
    follower->catching_up = 0;
    follower->not_before = clock_now() + (!error || session_errno(error) ? FAILURE_PAUSE : SECOND);
}

/* On a local disk, a new directory would have been watched while it filled. Returns whether there
 * was any such, since more may lie inside. */
static bool announce_contents(Follower *follower)
{
    bool has_news = false;
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer folder; g_hash_table_iter_next(&folders, &folder, NULL);) {
        Node *node = ((const Folder *)folder)->looked ? node_of(follower, folder) : NULL;
        gint64 appeared_at = node ? node->directory->appeared_at : 0;
        if (!appeared_at)
            continue;
        node->directory->appeared_at = 0;
        if (clock_now() - appeared_at > NEWS_TIME)
            continue;
        g_autoptr(GPtrArray) entries = tree_sorted_entries(node);
        for (guint i = 0; i < entries->len; i++) {
            const Entry *entry = entries->pdata[i];
            if (!entry->pins && !entry->settled)
                differences_add(follower->session->differences, DIFFERENCE_MADE, entry);
        }
        has_news = true;
    }
    session_announce(follower->session, 0);
    return has_news;
}

static void on_scanned(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Follower *follower = data;
    Scan *scan = g_steal_pointer(&follower->scan);
    guint64 tick = scan_tick(scan);
    if (reply)
        scan_take(scan, reply, tick);
    else
        note_failure(follower, error);
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer item; reply && g_hash_table_iter_next(&folders, &item, NULL);) {
        Folder *folder = item;
        const Node *node = node_of(follower, folder);
        /* One that has moved was asked for under its old path. */
        bool has_moved =
            node && follower->session->last_moved > tick && node->directory->fresh.scanned < tick;
        if (!node || folder->due > tick || has_moved || !scan_had_room_for(scan, node))
            continue;
        bool is_lost = folder->is_missing && node->directory->fresh.scanned < tick;
        *folder = (Folder){folder->id, tick, .is_lost = is_lost, .is_covered = folder->is_covered};
    }
    while (announce_contents(follower))
        continue;
    if (follower->session->last_moved > tick)
        abandon_wait(follower);
    scan_free(scan);
    follower_advance(follower);
    session_wake(follower->session);
}

/* A change of ours may have kept the last look from being taken whole. */
static bool is_due(const Follower *follower, const Folder *folder, const Node *node)
{
    return folder->due ||
           (!node->directory->fresh.exact && follower->session->last_settled > folder->looked);
}

static bool start_scan(Follower *follower)
{
    g_autoptr(Scan) scan = NULL;
    guint entries = 0;
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer item; entries < MOST_CHECKED && g_hash_table_iter_next(&folders, &item, NULL);) {
        const Folder *folder = item;
        Node *node = node_of(follower, folder);
        if (!node || !is_due(follower, folder, node))
            continue;
        scan = scan ? scan : scan_new(follower->session, 0);
        entries += g_hash_table_size(node->directory->entries) + 1;
        if (!scan_add(scan, node, false))
            break;
        for (; folder->is_missing && node->names; node = node->names->parent)
            scan_add(scan, node->names->parent, false);
    }
    if (!scan)
        return false;
    g_auto(GStrv) arguments = scan_arguments(scan);
    Call *call =
        call_new("scan", follower->catching_up ? CALL_WAITED_ON : CALL_BACKGROUND | CALL_UNASKED);
    call_add_optional(call, (const char *const *)arguments);
    follower->scan = g_steal_pointer(&scan);
    carrier_call(follower->session->carrier, call, on_scanned, follower);
    return true;
}

static void mark_due(Follower *follower, const Wait *wait, guint64 index, bool is_missing)
{
    Folder *folder =
        index < wait->ids->len
            ? g_hash_table_lookup(follower->folders, &g_array_index(wait->ids, guint64, index))
            : NULL;
    if (folder) {
        folder->due = tree_tick(tree_of(follower));
        folder->is_missing |= is_missing;
    }
}

/* Returns whether the reply was whole. */
static bool take_wait(Follower *follower, const Wait *wait, GBytes *reply)
{
    Records records = records_begin(reply);
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        guint64 index = 0;
        if (tag == 'T')
            return record_time(&text, &follower->stamp);
        if (!record_number(&text, &index))
            return false;
        /* The call had no room for the rest, which are scanned after every wait. */
        for (; tag == 'A' && index < wait->ids->len; index++)
            mark_due(follower, wait, index, false);
        mark_due(follower, wait, index, tag == 'M');
    }
    return false;
}

static void on_waited(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    g_autofree Wait *wait = data;
    Follower *follower = wait->follower;
    if (follower->wait == wait) {
        follower->wait = NULL;
        if (!reply || !take_wait(follower, wait, reply))
            note_failure(follower, error);
        follower_advance(follower);
    }
    g_object_unref(wait->cancellable);
    g_ptr_array_unref(wait->paths);
    g_array_unref(wait->ids);
}

static bool is_coverable(const Follower *follower, const Folder *folder)
{
    const Node *node = node_of(follower, folder);
    return node && folder->looked && node->directory->fresh.listed &&
           (!follower->session->term.helper_sum || node->directory->fresh.is_unwatchable) &&
           (!folder->is_lost || node->directory->fresh.scanned > folder->looked);
}

static bool has_uncovered(const Follower *follower)
{
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer folder; g_hash_table_iter_next(&folders, &folder, NULL);) {
        if (!((const Folder *)folder)->is_covered && is_coverable(follower, folder))
            return true;
    }
    return false;
}

/* One that the waits have not covered counts from its own listing. */
static void cover(Follower *follower, Wait *wait, Folder *folder)
{
    bool was_covered = folder->is_covered;
    folder->is_covered = is_coverable(follower, folder);
    if (!folder->is_covered)
        return;
    const Node *node = node_of(follower, folder);
    gint64 since = MAX(node->directory->fresh.since, 1);
    if (!was_covered && (!follower->stamp.tv_sec || since <= follower->stamp.tv_sec))
        follower->stamp = (struct timespec){since};
    g_ptr_array_add(wait->paths, backlog_sandbox_path(follower->session->cache->backlog, node));
    g_array_append_val(wait->ids, folder->id);
}

static void start_wait(Follower *follower)
{
    Carrier *carrier = follower->session->carrier;
    Wait wait = {follower, NULL, g_ptr_array_new_with_free_func(g_free),
                 g_array_new(FALSE, FALSE, sizeof(guint64))};
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer folder; g_hash_table_iter_next(&folders, &folder, NULL);)
        cover(follower, &wait, folder);
    if (!wait.ids->len) {
        g_ptr_array_unref(wait.paths);
        g_array_unref(wait.ids);
        return;
    }
    gint64 margin = MAX(carrier->timeout / 6, 2 * carrier_health(carrier).round_trip);
    gint64 time = MIN(MIN(carrier->timeout - margin, LONGEST_WAIT),
                      follower->active_at + follower->patience - clock_now());
    g_autofree char *stamp =
        g_strdup_printf("%lld.%09ld", (long long)follower->stamp.tv_sec, follower->stamp.tv_nsec);
    Call *call = call_new("watch_folders", CALL_BACKGROUND | CALL_PATIENT | CALL_UNASKED);
    call_add_number(call, (guint64)MAX(time / SECOND, 1));
    call_add(call, stamp);
    g_ptr_array_add(wait.paths, NULL);
    call_add_optional(call, (const char *const *)wait.paths->pdata);
    call->cancellable = wait.cancellable = g_cancellable_new();
    follower->wait = g_memdup2(&wait, sizeof wait);
    follower->not_before = clock_now() + LEAST_GAP;
    carrier_call(carrier, call, on_waited, follower->wait);
}

static gboolean on_timer(gpointer data)
{
    Follower *follower = data;
    follower->timer = 0;
    follower_advance(follower);
    return G_SOURCE_REMOVE;
}

void follower_advance(Follower *follower)
{
    if (follower->scan || !follower_is_awake(follower))
        return;
    gint64 delay = follower->catching_up ? 0 : follower->not_before - clock_now();
    if (delay > 0 && !follower->timer)
        follower->timer = clock_after(delay, on_timer, follower);
    if (delay > 0 || start_scan(follower))
        return;
    follower->catching_up = 0;
    if (has_uncovered(follower))
        abandon_wait(follower);
    if (!follower->wait)
        start_wait(follower);
}

void follower_note_activity(Follower *follower)
{
    bool was_awake = follower_is_awake(follower);
    follower->active_at = clock_now();
    if (!was_awake)
        follower_advance(follower);
}

gint64 follower_idle_time(const Follower *follower)
{
    return clock_now() - follower->active_at;
}

/* Returns how many entries that adds to those followed. */
static guint keep_folder(Follower *follower, GHashTable *former, Node *directory)
{
    if (follower_has(follower, directory->id))
        return 0;
    gpointer folder = NULL;
    if (!g_hash_table_steal_extended(former, &directory->id, &folder, NULL)) {
        folder = g_memdup2(&(Folder){directory->id, .due = tree_tick(tree_of(follower))},
                           sizeof(Folder));
        follower->active_at = clock_now();
    }
    g_hash_table_add(follower->folders, folder);
    g_ptr_array_add(follower->held, tree_hold(directory));
    return g_hash_table_size(directory->directory->entries) + 1;
}

static int compare_ids(gconstpointer a, gconstpointer b)
{
    return *(const guint64 *)a < *(const guint64 *)b ? -1 : 1;
}

void follower_set_watched(Follower *follower, GHashTable *ids)
{
    Tree *tree = tree_of(follower);
    g_autoptr(GHashTable) former = follower->folders;
    GPtrArray *held = follower->held;
    follower->folders = folders_new();
    follower->held = g_ptr_array_new();
    /* Held listings cannot be evicted, so they get half of the cache, the oldest nodes first. */
    guint64 room = tree_capacity(tree) / TREE_ENTRY_BYTES / 2;
    guint64 entries = 0;
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(ids), compare_ids);
    for (const GList *item = sorted; item && entries <= room; item = item->next) {
        Node *node = tree_find(tree, *(const guint64 *)item->data);
        if (!node || !tree_is_attached(tree, node))
            continue;
        if (node->directory) {
            entries += keep_folder(follower, former, node);
            continue;
        }
        g_ptr_array_add(follower->held, tree_hold(node));
        entries += keep_folder(follower, former, node->names->parent);
    }
    if (entries > room && !follower->has_warned)
        g_message("programs watch more than fits in the cache, so some folders raise no events; "
                  "raise attr_cache_size");
    follower->has_warned |= entries > room;
    release_all(follower, held);
    if (!follower_count(follower)) {
        abandon_wait(follower);
        follower->stamp = (struct timespec){0};
    }
    follower_advance(follower);
}

/* A folder that the watcher has reported is fresh for a while yet, but its events are due. */
static bool is_current(const Session *session, const Node *node)
{
    return node->directory->fresh.scanned > session->valid_after ||
           session_is_leased(session, node, session->valid_after);
}

static void catch_up(Follower *follower, bool doubts_all)
{
    follower->catching_up = tree_tick(tree_of(follower));
    follower->active_at = clock_now();
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, follower->folders);
    for (gpointer item; g_hash_table_iter_next(&folders, &item, NULL);) {
        Folder *folder = item;
        const Node *node = node_of(follower, folder);
        if (node && (doubts_all || !is_current(follower->session, node)))
            folder->due = follower->catching_up;
    }
    follower_advance(follower);
}

void follower_catch_up(Follower *follower)
{
    catch_up(follower, false);
}

void follower_wake(Follower *follower)
{
    catch_up(follower, true);
}

bool follower_is_catching_up(const Follower *follower)
{
    return follower->catching_up && follower_is_awake(follower);
}
