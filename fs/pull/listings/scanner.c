#include "fs/pull/listings/scanner.h"

#include "fs/base/clock.h"
#include "fs/pull/walk.h"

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

struct Scanner {
    Session *session;
    GArray *awaited; /* node ids */
    guint idle, running;
    gint64 answered_at;
};

typedef struct {
    Scanner *scanner;
    Scan *scan;
} Running;

Scanner *scanner_new(Session *session)
{
    Scanner *scanner = g_new(Scanner, 1);
    *scanner = (Scanner){.session = session, .awaited = g_array_new(FALSE, FALSE, sizeof(guint64))};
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

GStrv scanner_first_arguments(guint64 attribute_capacity)
{
    return scan_first_arguments(within_cache(MOUNT_BUDGET, attribute_capacity));
}

void scanner_take_first(Scanner *scanner, GBytes *reply, bool outdated)
{
    g_autoptr(Scan) scan = scan_new(scanner->session, 0);
    scan_add(scan, tree_root(scanner->session->cache->tree), false);
    scan_take(scan, reply, scan_tick(scan));
    for (const GList *item = tree_by_use(scanner->session->cache->tree); outdated && item;
         item = item->next)
        tree_distrust(item->data);
    scanner->answered_at = clock_now();
}

gint64 scanner_time_left(const Scanner *scanner, const Node *directory)
{
    return session_time_left(scanner->session, directory, scanner->session->valid_after);
}

static bool is_being_scanned(const Scanner *scanner, const Node *directory, guint64 tick)
{
    return directory->directory->fresh.scanning > MAX(tick, scanner->session->valid_after);
}

/* On a connection that is slower than the ttl, a path's directories would otherwise expire in
 * turn. */
static bool is_due(const Scanner *scanner, const Node *directory)
{
    gint64 margin = MAX(scanner->session->ttl * 3 / 4,
                        2 * carrier_health(scanner->session->carrier).round_trip);
    return scanner_time_left(scanner, directory) < margin &&
           !session_is_leased(scanner->session, directory, 0) &&
           !is_being_scanned(scanner, directory, 0);
}

static guint entry_count(const Node *directory)
{
    return g_hash_table_size(directory->directory->entries) + 1;
}

/* Adds the directories in use, and `extra` more of those used last. */
static void add_used(Scanner *scanner, Scan *scan, guint extra, bool even_fresh)
{
    const Session *session = scanner->session;
    gint64 in_use_since =
        clock_now() - MAX(3 * session->ttl, 8 * carrier_health(session->carrier).round_trip);
    guint entries = 0;
    guint rank = 0;
    for (const GList *item = tree_by_use(session->cache->tree); item; item = item->next, rank++) {
        Node *directory = item->data;
        bool in_use = directory->directory->used_at >= in_use_since;
        if (!in_use && rank >= extra)
            return;
        bool affordable =
            entries + entry_count(directory) <= (in_use ? MOST_CHECKED : FIRST_BUDGET);
        if (!directory->directory->fresh.listed || (!affordable && rank > 0) ||
            !(even_fresh || is_due(scanner, directory)))
            continue;
        entries += entry_count(directory);
        if (!scan_add(scan, directory, false))
            return;
    }
}

typedef struct {
    Scanner *scanner;
    Scan *scan;
    bool explores; /* looks for unlisted directories, rather than stale ones */
    guint checked, guesses_left;
} Neighbours;

static WalkStep add_neighbour(Entry *entry, gpointer data)
{
    Neighbours *neighbours = data;
    Node *node = entry->node;
    if (!node->directory || !attr_allows(&node->attr, R_OK | X_OK))
        return WALK_SKIP;
    if (!node->directory->fresh.listed) {
        bool was_evicted = node->directory->fresh.scanned != 0;
        if (!neighbours->explores || was_evicted || node->attr.size > LARGEST_GUESS ||
            is_being_scanned(neighbours->scanner, node, 0))
            return WALK_SKIP;
        return neighbours->guesses_left-- && scan_guess(neighbours->scan, node) ? WALK_SKIP
                                                                                : WALK_STOP;
    }
    if (neighbours->explores || !is_due(neighbours->scanner, node))
        return WALK_GO_ON;
    neighbours->checked += entry_count(node);
    return neighbours->checked <= MOST_CHECKED && scan_add(neighbours->scan, node, false)
               ? WALK_GO_ON
               : WALK_STOP;
}

static void on_scanned(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    g_autofree Running *running = data;
    Scanner *scanner = running->scanner;
    scanner->running--;
    if (reply)
        scan_take(running->scan, reply, scan_tick(running->scan));
    else if (session_errno(error))
        scan_fail(running->scan, session_errno(error));
    if (reply)
        scanner->answered_at = scanner->session->fetched_at = clock_now();
    scan_free(running->scan);
    session_wake(scanner->session);
}

static void start(Scanner *scanner, Scan *scan)
{
    Running *running = g_new(Running, 1);
    *running = (Running){scanner, scan};
    g_auto(GStrv) arguments = scan_arguments(scan);
    Call *call = call_new("scan", CALL_WAITED_ON);
    call_add_optional(call, (const char *const *)arguments);
    scan_announce(scan);
    scanner->running++;
    carrier_call(scanner->session->carrier, call, on_scanned, running);
}

/* From an idle callback, so that the misses of parallel programs share a call. */
static gboolean start_awaited(gpointer data)
{
    Scanner *scanner = data;
    Tree *tree = scanner->session->cache->tree;
    scanner->idle = 0;
    Node *first = tree_find(tree, g_array_index(scanner->awaited, guint64, 0));
    if (!first || scanner->running >= MOST_SCANS) {
        g_array_set_size(scanner->awaited, 0);
        return G_SOURCE_REMOVE;
    }

    bool walking =
        clock_now() - MAX(scanner->answered_at, scanner->session->fetched_at) < WALK_PAUSE;
    bool explores = !first->directory->fresh.listed;
    guint budget =
        explores ? within_cache(walking ? WALK_BUDGET : FIRST_BUDGET, tree_capacity(tree)) : 0;
    Scan *scan = scan_new(scanner->session, budget);
    for (guint i = 0; i < scanner->awaited->len; i++) {
        Node *directory = tree_find(tree, g_array_index(scanner->awaited, guint64, i));
        if (directory)
            scan_add(scan, directory, true);
    }
    g_array_set_size(scanner->awaited, 0);
    for (const Node *node = first; node->names; node = node->names->parent) {
        if (node->names->parent->directory->fresh.listed && is_due(scanner, node->names->parent))
            scan_add(scan, node->names->parent, false);
    }
    if (!explores)
        add_used(scanner, scan, RECENT_DIRECTORIES, false);
    if (walking)
        walk_outward(first, "", WALK_FORWARD, add_neighbour,
                     &(Neighbours){scanner, scan, explores, 0, budget / 8});
    start(scanner, scan);
    return G_SOURCE_REMOVE;
}

static int await_scan(Scanner *scanner, Node *directory, guint64 tick)
{
    int failure = session_failure(scanner->session, directory);
    if (failure)
        return failure;
    g_autofree char *path = tree_path(scanner->session->cache->tree, directory);
    if (!path || strlen(path) >= PATH_MAX)
        return path ? -ENAMETOOLONG : -ESTALE;
    if (is_being_scanned(scanner, directory, tick))
        return MUST_WAIT;
    g_array_append_val(scanner->awaited, directory->id);
    if (!scanner->idle)
        scanner->idle = g_idle_add_full(G_PRIORITY_DEFAULT, start_awaited, scanner, NULL);
    return MUST_WAIT;
}

/* Offline, the last listing is the newest that there is. */
static bool is_newer(const Scanner *scanner, const Node *directory, guint64 tick)
{
    const Freshness *fresh = &directory->directory->fresh;
    return fresh->unborn ||
           (fresh->listed && (fresh->scanned > tick || session_is_offline(scanner->session)));
}

/* As the listing above it tells, which saves a call for each. */
static bool is_closed(const Scanner *scanner, const Node *directory)
{
    return !directory->directory->fresh.listed && !directory->base && directory->names &&
           !attr_allows_as(&directory->attr, R_OK | X_OK, scanner->session->cache->serves_root) &&
           scanner_time_left(scanner, directory->names->parent) > 0;
}

int scanner_need(Scanner *scanner, Node *directory, guint64 tick)
{
    if (is_closed(scanner, directory))
        return -EACCES;
    tree_mark_used(scanner->session->cache->tree, directory, clock_now());
    if (scanner_time_left(scanner, directory) <= 0 && !is_newer(scanner, directory, tick))
        return await_scan(scanner, directory, 0);
    return 0;
}

int scanner_need_newer(Scanner *scanner, Node *directory, guint64 tick)
{
    return is_newer(scanner, directory, tick) ? 0 : await_scan(scanner, directory, tick);
}

Scan *scanner_begin_trailing(Scanner *scanner)
{
    Scan *scan = scan_new(scanner->session, 0);
    Node *root = tree_root(scanner->session->cache->tree);
    if (root->directory->fresh.listed && entry_count(root) <= FIRST_BUDGET)
        scan_add(scan, root, false);
    add_used(scanner, scan, RECENT_DIRECTORIES, true);
    return scan;
}

bool scanner_trailing_holds(const Scanner *scanner, const Scan *trailing, guint64 followed)
{
    return scanner->session->valid_after < scan_tick(trailing) &&
           scanner->session->last_settled <= MAX(scan_tick(trailing), followed);
}

void scanner_end_trailing(Scanner *scanner, Scan *trailing, GBytes *reply)
{
    session_invalidate(scanner->session);
    if (reply)
        scan_take(trailing, reply, tree_tick(scanner->session->cache->tree));
    else
        scanner->session->differed_at = clock_now();
    scan_free(trailing);
}
