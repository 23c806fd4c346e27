#include "fs/pull/listings/scan.h"

#include "cache/tree/merge.h"
#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/pull/databases.h"
#include "fs/pull/listings/renames.h"
#include "fs/pull/listings/reuse.h"
#include "fs/pull/records.h"

#include <errno.h>
#include <string.h>

/* More would seldom fit in one call. */
#define MOST_PATH_BYTES (160 << 10)
/* A difference of clocks below this could be the call's own delay. */
#define LEAST_CLOCK_OFFSET 5

typedef enum {
    ASK_WHOLE,
    ASK_CHANGES,
    ASK_GUESS,
    ASK_COUNT,
} Ask;

typedef struct {
    guint64 id;
    char *path;
    Ask ask;
    bool awaited, answered, left_off;
} Asked;

struct Scan {
    Session *session;
    guint64 tick, merge_tick;
    gint64 began_at, since; /* wall-clock seconds: ours, and the sandbox's */
    gint64 made_at;
    guint64 looks; /* as the sandbox had counted them before */
    bool wants_report;
    guint budget;
    gsize path_bytes;
    GPtrArray *asked;
    GHashTable *by_path, *by_id;
};

static void asked_free(gpointer data)
{
    g_free(((Asked *)data)->path);
    g_free(data);
}

Scan *scan_new(Session *session, guint budget)
{
    Scan *scan = g_new(Scan, 1);
    *scan = (Scan){
        .session = session,
        .tick = tree_tick(session->cache->tree),
        .began_at = g_get_real_time() / G_USEC_PER_SEC,
        .since = G_MAXINT32,
        .made_at = clock_now(),
        .looks = session->looks,
        .budget = budget,
        .asked = g_ptr_array_new_with_free_func(asked_free),
        .by_path = g_hash_table_new(g_str_hash, g_str_equal),
        .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
    };
    return scan;
}

static Node *node_of(const Scan *scan, const Asked *asked)
{
    return asked ? tree_find(scan->session->cache->tree, asked->id) : NULL;
}

void scan_free(Scan *scan)
{
    for (guint i = 0; i < scan->asked->len; i++) {
        Node *node = node_of(scan, scan->asked->pdata[i]);
        if (node)
            freshness_end_scan(&node->directory->fresh, scan->tick);
    }
    g_hash_table_destroy(scan->by_path);
    g_hash_table_destroy(scan->by_id);
    g_ptr_array_unref(scan->asked);
    g_free(scan);
}

guint64 scan_tick(const Scan *scan)
{
    return scan->tick;
}

void scan_want_report(Scan *scan)
{
    scan->wants_report = true;
}

bool scan_has(const Scan *scan, const Node *directory)
{
    return g_hash_table_contains(scan->by_id, &directory->id);
}

bool scan_had_room_for(const Scan *scan, const Node *directory)
{
    const Asked *asked = g_hash_table_lookup(scan->by_id, &directory->id);
    return asked && !asked->left_off;
}

static Asked *add_asked(Scan *scan, const Node *directory, char *path, Ask ask)
{
    Asked *asked = g_new(Asked, 1);
    *asked = (Asked){.id = directory->id, .path = path, .ask = ask};
    g_ptr_array_add(scan->asked, asked);
    g_hash_table_insert(scan->by_path, asked->path, asked);
    g_hash_table_add(scan->by_id, asked);
    return asked;
}

static bool ask_for(Scan *scan, Node *directory, Ask ask, bool awaited)
{
    if (scan_has(scan, directory) || directory->directory->fresh.unborn)
        return true;
    g_autofree char *path = backlog_sandbox_path(scan->session->cache->backlog, directory);
    if (!path || g_hash_table_contains(scan->by_path, path))
        return true;
    scan->path_bytes += strlen(path) + 1;
    if (scan->path_bytes > MOST_PATH_BYTES)
        return false;
    /* For one that is listed whole, this says which subdirectories may have been renamed. */
    if (ask == ASK_CHANGES ||
        (directory->directory->fresh.listed && directory->directory->fresh.since))
        scan->since = MIN(scan->since, directory->directory->fresh.since);
    add_asked(scan, directory, g_steal_pointer(&path), ask)->awaited = awaited;
    return true;
}

bool scan_add(Scan *scan, Node *directory, bool awaited)
{
    bool is_known = directory->directory->fresh.listed && directory->directory->fresh.exact;
    return ask_for(scan, directory, is_known ? ASK_CHANGES : ASK_WHOLE, awaited);
}

bool scan_guess(Scan *scan, Node *directory)
{
    return ask_for(scan, directory, ASK_GUESS, false);
}

/* One directory may fill the whole cache, and no more. */
static guint64 most_entries(const Scan *scan)
{
    return tree_capacity(scan->session->cache->tree) / TREE_ENTRY_BYTES;
}

GStrv scan_arguments(const Scan *scan)
{
    static const char LETTERS[ASK_COUNT] = {
        [ASK_WHOLE] = 'w', [ASK_CHANGES] = 'k', [ASK_GUESS] = 'g'};
    GPtrArray *words = g_ptr_array_new();
    g_ptr_array_add(words,
                    g_strdup_printf("%" G_GINT64_FORMAT " %" G_GUINT64_FORMAT " %u",
                                    MAX(scan->since, 0), most_entries(scan) + 2, scan->budget));
    const LeaseTerm *term = &scan->session->term;
    if (term->helper_sum && (term->epoch || scan->wants_report))
        g_ptr_array_add(words, g_strdup_printf("r%s %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT,
                                               term->helper_sum, term->epoch, term->cursor));
    g_autoptr(GPtrArray) open = reuse_list_paths(scan->session->cache);
    g_ptr_array_set_free_func(open, g_free);
    for (guint i = 0; i < open->len; i++)
        g_ptr_array_add(words, g_strconcat("o", open->pdata[i], NULL));
    renames_add_items(scan->session->cache, words);
    for (guint i = 0; i < scan->asked->len; i++) {
        const Asked *asked = scan->asked->pdata[i];
        g_ptr_array_add(words, g_strdup_printf("%c%s", LETTERS[asked->ask], asked->path));
    }
    g_ptr_array_add(words, NULL);
    return (GStrv)g_ptr_array_free(words, FALSE);
}

GStrv scan_first_arguments(guint budget)
{
    g_autofree char *settings = g_strdup_printf("0 %d %u", G_MAXINT32, budget);
    return g_strdupv((char **)(const char *[]){settings, "w.", NULL});
}

void scan_restart(Scan *scan)
{
    scan->made_at = clock_now();
}

void scan_announce(Scan *scan)
{
    for (guint i = 0; i < scan->asked->len; i++) {
        Node *node = node_of(scan, scan->asked->pdata[i]);
        if (node)
            freshness_begin_scan(&node->directory->fresh, scan->tick);
    }
}

/* A directory below one that this reply has listed, and that no change of ours has moved. */
static Asked *discover(Scan *scan, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash || strlen(path) >= PATH_MAX)
        return NULL;
    g_autofree char *parent_path = g_strndup(path, (gsize)(slash - path));
    const Node *parent = node_of(scan, g_hash_table_lookup(scan->by_path, parent_path));
    const Entry *entry = parent ? tree_entry(parent, slash + 1) : NULL;
    if (!entry || !entry->node || !entry->node->directory || entry->pins ||
        entry->settled > scan->merge_tick || scan_has(scan, entry->node))
        return NULL;
    return add_asked(scan, entry->node, g_strdup(path), ASK_GUESS);
}

static void fail_asked(Scan *scan, Asked *asked, const Node *node, int error)
{
    asked->answered = true;
    if (asked->awaited && !session_may_have_raced(scan->session, node, scan->tick))
        session_fail(scan->session, node, error);
}

typedef struct {
    Listing listing;
    const char *path; /* NULL between directories */
    GArray *found;
    guint64 cost; /* of them all, in the tree */
    bool senseless;
} Block;

static bool is_too_large(const Scan *scan, const Block *block)
{
    return block->cost > tree_capacity(scan->session->cache->tree);
}

/* Open directories cannot be evicted. Rather than fail a walk, they may double the cache. */
static bool make_room(const Scan *scan, const Block *block, const Node *node, const Asked *asked)
{
    Tree *tree = scan->session->cache->tree;
    if (is_too_large(scan, block))
        return false;
    guint64 growth = 0;
    for (guint i = 0; block->listing.complete && i < block->found->len; i++) {
        const Found *found = &g_array_index(block->found, Found, i);
        if (!tree_child(node, found->name))
            growth += tree_cost(found->name, &found->attr, found->target);
    }
    return tree_make_room(tree, growth) ||
           (asked->ask != ASK_GUESS && tree_used(tree) + growth <= 2 * tree_capacity(tree));
}

static void take_block(Scan *scan, Block *block, bool whole)
{
    Cache *cache = scan->session->cache;
    const char *path = g_steal_pointer(&block->path);
    Asked *asked = path ? g_hash_table_lookup(scan->by_path, path) : NULL;
    if (path && !asked)
        asked = discover(scan, path);
    Node *node = node_of(scan, asked);
    if (!node || node->directory->fresh.scanned > scan->merge_tick ||
        (node->directory->fresh.scanned > scan->tick &&
         node->directory->fresh.scanned != scan->merge_tick))
        return;
    const Attr *self = &block->listing.self;
    if (!attr_same_file(&node->attr, self) && node->attr.inode &&
        (!tree_path_is_settled(node, scan->merge_tick) || scan->session->last_moved > scan->tick) &&
        session_may_have_raced(scan->session, node, scan->merge_tick))
        return;

    bool overrides = cache->serves_root && (self->access & ACCESS_OVERRIDDEN);
    int error = block->senseless                                ? -EIO
                : !attr_allows_as(self, R_OK | X_OK, overrides) ? -EACCES
                                                                : 0;
    tree_hold(node);
    if (!error && (whole || is_too_large(scan, block)) && !make_room(scan, block, node, asked)) {
        g_autofree char *shown = text_printable(change_shown_path(asked->path));
        if (asked->awaited)
            g_message("%s has too many entries to list; raise attr_cache_size", shown);
        error = -EFBIG;
    }
    asked->answered = true;
    if (error || !whole) {
        merge_attributes(cache->tree, node, self, scan->merge_tick, scan->session->differences);
        if (error)
            fail_asked(scan, asked, node, error);
    } else {
        if (!node->directory->fresh.listed)
            tree_mark_used(cache->tree, node, clock_now());
        block->listing.found = (const Found *)(gconstpointer)block->found->data;
        block->listing.count = block->found->len;
        merge_listing(cache->tree, node, &block->listing, scan->session->differences);
    }
    tree_release(cache->tree, node);
}

static void begin_block(Block *block, const Records *records, const char *text)
{
    g_array_set_size(block->found, 0);
    block->senseless = false;
    block->cost = 0;
    if (record_attr(records, &text, &block->listing.self) && S_ISDIR(block->listing.self.mode))
        block->path = text;
}

/* A directory is printed as its path, and anything else as NAME/TARGET. */
static void add_found(Block *block, const Records *records, const char *text, GStringChunk *names)
{
    Found found = {.target = ""};
    const char *end = NULL;
    if (record_attr(records, &text, &found.attr) && !S_ISDIR(found.attr.mode)) {
        end = strchr(text, '/');
        found.target = end ? end + 1 : "";
    } else if (found.attr.mode && change_path_is_within(text, block->path) &&
               text[strlen(block->path)]) {
        text += strlen(block->path) + 1;
        end = text + strlen(text);
    }
    bool has_target = *found.target != '\0';
    if (!end || !record_is_name(text, (gsize)(end - text)) || strlen(found.target) >= PATH_MAX ||
        has_target != S_ISLNK(found.attr.mode)) {
        /* A symlink that was removed as find looked at it has no target. */
        block->senseless |= !end || has_target || !S_ISLNK(found.attr.mode);
        return;
    }
    found.name = g_string_chunk_insert_len(names, text, end - text);
    block->cost += tree_cost(found.name, &found.attr, found.target);
    if (!tree_is_hidden_name(found.name))
        g_array_append_val(block->found, found);
}

static bool admits_errors(Records records)
{
    const char *text = NULL;
    char tag = 0;
    while ((tag = records_next(&records, &text)) && tag != 'X')
        continue;
    return tag == 'X';
}

static void take_clock(Scan *scan, const char *text, gint64 *clock)
{
    guint64 seconds = 0;
    if (!record_number(&text, &seconds) || seconds > G_MAXINT32 * G_GUINT64_CONSTANT(4))
        return;
    *clock = (gint64)seconds;
    session_take_looks(scan->session, text, scan->looks);
    gint64 now = g_get_real_time() / G_USEC_PER_SEC;
    gint64 *offset = &scan->session->cache->clock_offset;
    gint64 local = *clock - *offset;
    if (local > scan->began_at - LEAST_CLOCK_OFFSET && local < now + LEAST_CLOCK_OFFSET)
        return;
    *offset = ABS(*clock - now) < LEAST_CLOCK_OFFSET ? 0 : *clock - now;
    tree_set_clock_offset(scan->session->cache->tree, *offset);
}

/* The call had room for only so many directories. Silence on the others means nothing. */
static void take_count(Scan *scan, const char *text)
{
    guint64 count = 0;
    if (!record_number(&text, &count))
        return;
    for (; count < scan->asked->len; count++) {
        Asked *asked = scan->asked->pdata[count];
        asked->answered = asked->left_off = true;
    }
}

static bool holds_changes(const Node *directory)
{
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer value; g_hash_table_iter_next(&entries, NULL, &value);) {
        const Entry *entry = value;
        const Node *node = entry->node;
        if (entry->pins ? !(node && node->is_local)
                        : node && node->directory && holds_changes(node))
            return true;
    }
    return false;
}

/* An unanswered directory is gone or replaced, as the listings above it will show. One that held
 * changes keep in the tree shows just those. `empty` has the reply's times. */
static void take_silence(Scan *scan, const bool *ended, Listing empty)
{
    for (guint i = 0; i < scan->asked->len; i++) {
        Asked *asked = scan->asked->pdata[i];
        Node *node = node_of(scan, asked);
        if (!node || asked->answered || asked->ask == ASK_GUESS ||
            node->directory->fresh.scanned > scan->tick)
            continue;
        freshness_loosen(&node->directory->fresh);
        if (!ended[asked->ask]) {
            if (i == 0 && asked->ask == ASK_WHOLE)
                fail_asked(scan, asked, node, -EIO);
            continue;
        }
        if (session_may_have_raced(scan->session, node, scan->tick))
            continue;
        if (node->names && (node->names->pins || holds_changes(node))) {
            empty.self = node->attr;
            merge_listing(scan->session->cache->tree, node, &empty, scan->session->differences);
            continue;
        }
        for (const Node *above = node; asked->awaited && above->names; above = above->names->parent)
            tree_distrust(above->names->parent);
        fail_asked(scan, asked, node, -ESTALE);
    }
}

/* A listing is as fresh as its reply, unless that may have lain unread through a suspend. */
static gint64 time_of_look(const Scan *scan)
{
    gint64 now = clock_now();
    return now - scan->made_at > scan->session->carrier->timeout ? scan->made_at : now;
}

/* Or the rest of the reply could evict them before anyone has looked. */
static GPtrArray *hold_awaited(const Scan *scan)
{
    GPtrArray *held = g_ptr_array_new();
    for (guint i = 0; i < scan->asked->len; i++) {
        const Asked *asked = scan->asked->pdata[i];
        Node *node = asked->awaited ? node_of(scan, asked) : NULL;
        if (node)
            g_ptr_array_add(held, tree_hold(node));
    }
    return held;
}

/* A batch that is under way has its stage in the root. */
static void allow_for_stage(const Session *session, guint64 tick)
{
    if (session->batches)
        tree_note_own_change(session->cache->tree, tree_root(session->cache->tree), tick);
}

/* The records that are not about any one listing. */
static void take_aside(Scan *scan, char tag, const char *text, gint64 looked_at)
{
    if (tag == 'A')
        take_count(scan, text);
    else if (tag == 'F')
        session_take_space(scan->session, text, scan->merge_tick);
    else if (tag == 'L')
        databases_take_locks(scan->session, text, scan->merge_tick);
    else if (tag == 'R')
        session_take_report(scan->session, text, scan->merge_tick, looked_at);
}

void scan_take(Scan *scan, GBytes *reply, guint64 tick)
{
    scan->merge_tick = tick;
    Records records = records_begin(reply);
    if (admits_errors(records)) {
        scan_fail(scan, -EIO);
        return;
    }
    reuse_take(scan->session->cache, reply);
    allow_for_stage(scan->session, tick);
    g_autoptr(GPtrArray) awaited = hold_awaited(scan);
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Found));
    g_autoptr(GStringChunk) names = g_string_chunk_new(64 << 10);
    GPtrArray *moving = renames_begin(scan->session, reply, tick);
    Block block = {.listing = {.tick = tick, .now = time_of_look(scan)}, .found = found};
    bool ended[ASK_COUNT] = {false};
    Ask section = ASK_GUESS;
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        if (tag == '1') {
            if (block.path && !is_too_large(scan, &block))
                add_found(&block, &records, text, names);
            continue;
        }
        take_block(scan, &block, tag == '0' || tag == 'E');
        g_string_chunk_clear(names);
        if (tag == '0') {
            begin_block(&block, &records, text);
        } else if (tag == 'E') {
            ended[section] = true;
        } else if (tag == 'T') {
            take_clock(scan, text, &block.listing.clock);
        } else if (strchr("DWG", tag)) {
            section = tag == 'D' ? ASK_CHANGES : tag == 'W' ? ASK_WHOLE : ASK_GUESS;
            block.listing.complete = section != ASK_CHANGES;
        } else {
            take_aside(scan, tag, text, block.listing.now);
        }
    }
    take_block(scan, &block, false);
    renames_end(scan->session, moving);
    take_silence(scan, ended,
                 (Listing){.complete = true,
                           .tick = tick,
                           .clock = block.listing.clock,
                           .now = block.listing.now});
    session_announce(scan->session, tick - 1);
    for (guint i = 0; i < awaited->len; i++)
        tree_release(scan->session->cache->tree, awaited->pdata[i]);
}

void scan_fail(Scan *scan, int error)
{
    for (guint i = 0; i < scan->asked->len; i++) {
        const Asked *asked = scan->asked->pdata[i];
        const Node *node = node_of(scan, asked);
        if (node && asked->awaited)
            session_fail(scan->session, node, error);
    }
}
