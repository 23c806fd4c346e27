#include "fs/sync/scan.h"

#include "fs/islo/clock.h"
#include "fs/remote/scripts.h"
#include "fs/sync/nearby.h"

#include <errno.h>
#include <string.h>

/* Entries that come unasked with one miss, with the mount, and with the misses of a walk. The
 * largest still fits in one reply. */
#define FIRST_BUDGET 4000
#define MOUNT_BUDGET 12000
#define WALK_BUDGET 20000
/* Entries that one call checks, beyond those that someone waits for. */
#define MOST_CHECKED 40000
/* After a pause, the directories used last are the likeliest to be used next. */
#define RECENT_DIRECTORIES 16
/* A miss this soon after the last answer comes from a program, not from a person. */
#define WALK_PAUSE (300 * MILLISECOND)
/* A directory larger than this, in bytes, would take a whole budget. So too in scan.sh. */
#define LARGEST_GUESS (512 << 10)
#define MOST_SCANS 3
/* What a rider leaves for the arguments of the call that carries it. */
#define RIDER_PADDING (40 << 10)

struct Scanner {
    Sync *sync;
    GArray *awaited; /* node ids */
    guint idle, running;
    bool refreshing;
    gint64 answered_at, refreshed_at, rider_began_at;
    guint riders;
};

typedef struct {
    Scanner *scanner;
    Survey *survey;
    bool ahead;
} Scan;

Scanner *scanner_new(Sync *sync)
{
    Scanner *scanner = g_new(Scanner, 1);
    *scanner = (Scanner){.sync = sync, .awaited = g_array_new(FALSE, FALSE, sizeof(guint64))};
    return scanner;
}

void scanner_free(Scanner *scanner)
{
    g_clear_handle_id(&scanner->idle, g_source_remove);
    g_array_unref(scanner->awaited);
    g_free(scanner);
}

static guint within_cache(guint budget, guint64 attribute_capacity)
{
    return (guint)MIN(budget, attribute_capacity / TREE_ENTRY_BYTES / 4);
}

GStrv scan_first_call(guint64 attribute_capacity)
{
    g_auto(GStrv) arguments =
        survey_first_arguments(within_cache(MOUNT_BUDGET, attribute_capacity));
    g_autoptr(GStrvBuilder) call = g_strv_builder_new();
    g_strv_builder_add(call, "scan");
    g_strv_builder_addv(call, (const char **)arguments);
    return g_strv_builder_end(call);
}

void scan_take_first(Scanner *scanner, GBytes *reply, bool outdated)
{
    g_autoptr(Survey) survey = survey_new(scanner->sync, 0);
    survey_add(survey, tree_root(scanner->sync->cache->tree), false);
    survey_take(survey, reply, survey_tick(survey));
    for (const GList *item = tree_by_use(scanner->sync->cache->tree); outdated && item;
         item = item->next)
        tree_distrust(item->data);
    scanner->answered_at = scanner->refreshed_at = clock_now();
}

gint64 scan_time_left(const Scanner *scanner, const Node *directory)
{
    const Directory *known = directory->directory;
    if (known->unborn)
        return G_MAXINT64;
    if (!known->listed || known->scanned <= scanner->sync->valid_after)
        return 0;
    return known->fresh_at + scanner->sync->ttl - clock_now();
}

static bool is_being_scanned(const Scanner *scanner, const Node *directory, guint64 tick)
{
    return directory->directory->scanning > MAX(tick, scanner->sync->valid_after);
}

static bool is_due(const Scanner *scanner, const Node *directory)
{
    return scan_time_left(scanner, directory) < scanner->sync->ttl * 3 / 4 &&
           !is_being_scanned(scanner, directory, 0);
}

static guint entry_count(const Node *directory)
{
    return g_hash_table_size(directory->directory->entries) + 1;
}

/* Adds the directories in use, and `extra` more of those used last. */
static void add_used(Scanner *scanner, Survey *survey, guint extra, bool even_fresh)
{
    const Sync *sync = scanner->sync;
    gint64 in_use_since = clock_now() - MAX(3 * sync->ttl, 8 * link_health(sync->link).latency);
    guint entries = 0;
    guint rank = 0;
    for (const GList *item = tree_by_use(sync->cache->tree); item; item = item->next, rank++) {
        Node *directory = item->data;
        bool in_use = directory->directory->used_at >= in_use_since;
        if (!in_use && rank >= extra)
            return;
        bool affordable =
            entries + entry_count(directory) <= (in_use ? MOST_CHECKED : FIRST_BUDGET);
        if (!directory->directory->listed || (!affordable && rank > 0) ||
            !(even_fresh || is_due(scanner, directory)))
            continue;
        entries += entry_count(directory);
        if (!survey_add(survey, directory, false))
            return;
    }
}

typedef struct {
    Scanner *scanner;
    Survey *survey;
    bool explores; /* looks for unlisted directories, rather than stale ones */
    guint checked, guesses_left;
} Neighbours;

static NearbyStep add_neighbour(Entry *entry, gpointer data)
{
    Neighbours *neighbours = data;
    Node *node = entry->node;
    if (!node->directory || !attr_allows(&node->attr, R_OK | X_OK))
        return NEARBY_SKIP;
    if (!node->directory->listed) {
        bool was_evicted = node->directory->scanned != 0;
        if (!neighbours->explores || was_evicted || node->attr.size > LARGEST_GUESS ||
            is_being_scanned(neighbours->scanner, node, 0))
            return NEARBY_SKIP;
        return neighbours->guesses_left-- && survey_guess(neighbours->survey, node) ? NEARBY_SKIP
                                                                                    : NEARBY_STOP;
    }
    if (neighbours->explores || !is_due(neighbours->scanner, node))
        return NEARBY_GO_ON;
    neighbours->checked += entry_count(node);
    return neighbours->checked <= MOST_CHECKED && survey_add(neighbours->survey, node, false)
               ? NEARBY_GO_ON
               : NEARBY_STOP;
}

static void on_scanned(GBytes *reply, const GError *error, gpointer data)
{
    g_autofree Scan *scan = data;
    Scanner *scanner = scan->scanner;
    scanner->running--;
    scanner->refreshing &= !scan->ahead;
    if (reply)
        survey_take(scan->survey, reply, survey_tick(scan->survey));
    else if (sync_link_errno(error))
        survey_fail(scan->survey, sync_link_errno(error));
    if (reply && !scan->ahead)
        scanner->answered_at = scanner->sync->fetched_at = clock_now();
    scanner->refreshed_at = clock_now();
    survey_free(scan->survey);
    sync_wake(scanner->sync);
}

static Command *fitted_command(Survey *survey, const char *padding)
{
    for (;;) {
        g_autoptr(Command) command =
            command_new("scan", remote_records, remote_mounts, remote_scan, padding, NULL);
        g_auto(GStrv) arguments = survey_arguments(survey);
        command_add_all(command, (const char *const *)arguments);
        if (command_fits(command) || !survey_halve(survey))
            return g_steal_pointer(&command);
    }
}

static void start(Scanner *scanner, Survey *survey, bool ahead)
{
    Scan *scan = g_new(Scan, 1);
    *scan = (Scan){scanner, survey, ahead};
    Command *command = fitted_command(survey, NULL);
    survey_announce(survey);
    scanner->running++;
    scanner->refreshing |= ahead;
    link_run(scanner->sync->link, command, ahead ? LINK_BACKGROUND : LINK_WAITED_ON, NULL,
             on_scanned, scan);
}

/* From an idle callback, so that the misses of parallel programs share a call. */
static gboolean start_awaited(gpointer data)
{
    Scanner *scanner = data;
    Tree *tree = scanner->sync->cache->tree;
    scanner->idle = 0;
    Node *first = tree_find(tree, g_array_index(scanner->awaited, guint64, 0));
    if (!first || scanner->running >= MOST_SCANS) {
        g_array_set_size(scanner->awaited, 0);
        return G_SOURCE_REMOVE;
    }

    bool walking = clock_now() - MAX(scanner->answered_at, scanner->sync->fetched_at) < WALK_PAUSE;
    bool explores = !first->directory->listed;
    guint budget =
        explores ? within_cache(walking ? WALK_BUDGET : FIRST_BUDGET, tree_capacity(tree)) : 0;
    Survey *survey = survey_new(scanner->sync, budget);
    for (guint i = 0; i < scanner->awaited->len; i++) {
        Node *directory = tree_find(tree, g_array_index(scanner->awaited, guint64, i));
        if (directory)
            survey_add(survey, directory, true);
    }
    g_array_set_size(scanner->awaited, 0);
    for (const Node *node = first; node->names; node = node->names->parent) {
        if (node->names->parent->directory->listed && is_due(scanner, node->names->parent))
            survey_add(survey, node->names->parent, false);
    }
    if (!explores)
        add_used(scanner, survey, RECENT_DIRECTORIES, false);
    if (walking)
        nearby_walk(first, "", add_neighbour,
                    &(Neighbours){scanner, survey, explores, 0, budget / 8});
    start(scanner, survey, false);
    return G_SOURCE_REMOVE;
}

void scan_keep_fresh(Scanner *scanner)
{
    Sync *sync = scanner->sync;
    gint64 now = clock_now();
    bool rider_is_near = scanner->riders && now - scanner->rider_began_at < sync->ttl;
    if (scanner->refreshing || rider_is_near || !sync->ttl ||
        now - scanner->refreshed_at < sync->ttl / 8 ||
        !g_str_equal(link_health(sync->link).state, "up"))
        return;
    const GList *latest = tree_by_use(sync->cache->tree);
    const Node *directory = latest ? latest->data : NULL;
    if (!directory || !directory->directory->listed || is_being_scanned(scanner, directory, 0) ||
        scan_time_left(scanner, directory) >
            MAX(sync->ttl / 2, link_health(sync->link).latency * 3 / 2))
        return;
    Survey *survey = survey_new(sync, 0);
    add_used(scanner, survey, 1, false);
    if (survey_has(survey, directory))
        start(scanner, survey, true);
    else
        survey_free(survey);
}

static int await_scan(Scanner *scanner, Node *directory, guint64 tick)
{
    int failure = sync_failure(scanner->sync, directory);
    if (failure)
        return failure;
    g_autofree char *path = tree_path(scanner->sync->cache->tree, directory);
    if (!path || strlen(path) >= PATH_MAX)
        return path ? -ENAMETOOLONG : -ESTALE;
    if (is_being_scanned(scanner, directory, tick))
        return SYNC_WAIT;
    g_array_append_val(scanner->awaited, directory->id);
    if (!scanner->idle)
        scanner->idle = g_idle_add_full(G_PRIORITY_DEFAULT, start_awaited, scanner, NULL);
    return SYNC_WAIT;
}

static bool is_newer(const Node *directory, guint64 tick)
{
    return directory->directory->unborn ||
           (directory->directory->listed && directory->directory->scanned > tick);
}

/* As the listing above it tells, which saves a call for each. */
static bool is_closed(const Scanner *scanner, const Node *directory)
{
    return !directory->directory->listed && !directory->base && directory->names &&
           !attr_allows(&directory->attr, R_OK | X_OK) &&
           scan_time_left(scanner, directory->names->parent) > 0;
}

int scan_need(Scanner *scanner, Node *directory, guint64 tick)
{
    if (is_closed(scanner, directory))
        return -EACCES;
    tree_mark_used(scanner->sync->cache->tree, directory, clock_now());
    if (scan_time_left(scanner, directory) <= 0 && !is_newer(directory, tick))
        return await_scan(scanner, directory, 0);
    scan_keep_fresh(scanner);
    return 0;
}

int scan_need_newer(Scanner *scanner, Node *directory, guint64 tick)
{
    return is_newer(directory, tick) ? 0 : await_scan(scanner, directory, tick);
}

Survey *scan_begin_rider(Scanner *scanner)
{
    Survey *survey = survey_new(scanner->sync, 0);
    Node *root = tree_root(scanner->sync->cache->tree);
    if (root->directory->listed && entry_count(root) <= FIRST_BUDGET)
        survey_add(survey, root, false);
    add_used(scanner, survey, RECENT_DIRECTORIES, true);
    g_autofree char *padding = g_strnfill(RIDER_PADDING, ' ');
    command_free(fitted_command(survey, padding));
    scanner->riders++;
    scanner->rider_began_at = clock_now();
    return survey;
}

bool scan_rider_holds(const Scanner *scanner, const Survey *rider)
{
    return MAX(scanner->sync->valid_after, scanner->sync->last_settled) < survey_tick(rider);
}

void scan_end_rider(Scanner *scanner, Survey *rider, GBytes *reply)
{
    sync_invalidate(scanner->sync);
    if (reply)
        survey_take(rider, reply, tree_tick(scanner->sync->cache->tree));
    survey_free(rider);
    scanner->riders--;
}
