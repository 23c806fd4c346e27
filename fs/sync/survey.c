#include "fs/sync/survey.h"

#include "cache/merge.h"
#include "fs/islo/clock.h"
#include "fs/islo/text.h"
#include "fs/sync/births.h"
#include "fs/sync/locks.h"
#include "fs/sync/records.h"

#include <errno.h>
#include <string.h>

/* Ordinary paths of this length compress into one command. */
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
    bool awaited, answered;
} Place;

struct Survey {
    Sync *sync;
    guint64 tick, merge_tick;
    gint64 began_at, since; /* wall-clock seconds: ours, and the sandbox's */
    gint64 made_at;
    guint budget;
    gsize path_bytes;
    GPtrArray *places;
    GHashTable *by_path, *by_id;
};

static void place_free(gpointer data)
{
    g_free(((Place *)data)->path);
    g_free(data);
}

Survey *survey_new(Sync *sync, guint budget)
{
    Survey *survey = g_new(Survey, 1);
    *survey = (Survey){
        .sync = sync,
        .tick = tree_tick(sync->cache->tree),
        .began_at = g_get_real_time() / G_USEC_PER_SEC,
        .since = G_MAXINT32,
        .made_at = clock_now(),
        .budget = budget,
        .places = g_ptr_array_new_with_free_func(place_free),
        .by_path = g_hash_table_new(g_str_hash, g_str_equal),
        .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
    };
    return survey;
}

static Node *node_of(const Survey *survey, const Place *place)
{
    return place ? tree_find(survey->sync->cache->tree, place->id) : NULL;
}

void survey_free(Survey *survey)
{
    for (guint i = 0; i < survey->places->len; i++) {
        Node *node = node_of(survey, survey->places->pdata[i]);
        if (node && node->directory->scanning == survey->tick)
            node->directory->scanning = 0;
    }
    g_hash_table_destroy(survey->by_path);
    g_hash_table_destroy(survey->by_id);
    g_ptr_array_unref(survey->places);
    g_free(survey);
}

guint64 survey_tick(const Survey *survey)
{
    return survey->tick;
}

bool survey_has(const Survey *survey, const Node *directory)
{
    return g_hash_table_contains(survey->by_id, &directory->id);
}

static Place *add_place(Survey *survey, const Node *directory, char *path, Ask ask)
{
    Place *place = g_new(Place, 1);
    *place = (Place){.id = directory->id, .path = path, .ask = ask};
    g_ptr_array_add(survey->places, place);
    g_hash_table_insert(survey->by_path, place->path, place);
    g_hash_table_add(survey->by_id, place);
    return place;
}

static bool ask_for(Survey *survey, Node *directory, Ask ask, bool awaited)
{
    if (survey_has(survey, directory) || directory->directory->unborn)
        return true;
    g_autofree char *path = backlog_sandbox_path(survey->sync->cache->backlog, directory);
    if (!path || g_hash_table_contains(survey->by_path, path))
        return true;
    survey->path_bytes += strlen(path) + 1;
    if (survey->path_bytes > MOST_PATH_BYTES)
        return false;
    if (ask == ASK_CHANGES)
        survey->since = MIN(survey->since, directory->directory->since);
    add_place(survey, directory, g_steal_pointer(&path), ask)->awaited = awaited;
    return true;
}

bool survey_add(Survey *survey, Node *directory, bool awaited)
{
    bool is_known = directory->directory->listed && directory->directory->exact;
    return ask_for(survey, directory, is_known ? ASK_CHANGES : ASK_WHOLE, awaited);
}

bool survey_guess(Survey *survey, Node *directory)
{
    return ask_for(survey, directory, ASK_GUESS, false);
}

/* One directory may fill the whole cache, and no more. */
static guint64 most_entries(const Survey *survey)
{
    return tree_capacity(survey->sync->cache->tree) / TREE_ENTRY_BYTES;
}

static GStrv render(gint64 since, guint64 limit, guint budget, GPtrArray *const *paths,
                    GPtrArray *open)
{
    GPtrArray *words = g_ptr_array_new();
    g_ptr_array_add(words, g_strdup_printf("%" G_GINT64_FORMAT, MAX(since, 0)));
    g_ptr_array_add(words, g_strdup_printf("%" G_GUINT64_FORMAT, limit));
    g_ptr_array_add(words, g_strdup_printf("%u", budget));
    g_ptr_array_add(words, g_strdup_printf("%u", paths[ASK_WHOLE]->len));
    g_ptr_array_add(words, g_strdup_printf("%u", paths[ASK_CHANGES]->len));
    g_ptr_array_add(words, g_strdup_printf("%u", open->len));
    g_ptr_array_extend_and_steal(words, paths[ASK_WHOLE]);
    g_ptr_array_extend_and_steal(words, paths[ASK_CHANGES]);
    g_ptr_array_extend_and_steal(words, open);
    g_ptr_array_extend_and_steal(words, paths[ASK_GUESS]);
    g_ptr_array_add(words, NULL);
    return (GStrv)g_ptr_array_free(words, FALSE);
}

GStrv survey_arguments(const Survey *survey)
{
    GPtrArray *paths[] = {g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new()};
    for (guint i = 0; i < survey->places->len; i++) {
        const Place *place = survey->places->pdata[i];
        g_ptr_array_add(paths[place->ask], g_strdup(place->path));
    }
    return render(survey->since, most_entries(survey) + 2, survey->budget, paths,
                  births_list_paths(survey->sync->cache));
}

GStrv survey_first_arguments(guint budget)
{
    GPtrArray *paths[] = {g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new()};
    g_ptr_array_add(paths[ASK_WHOLE], g_strdup("."));
    return render(0, G_MAXINT32, budget, paths, g_ptr_array_new());
}

bool survey_halve(Survey *survey)
{
    guint kept = survey->places->len / 2;
    for (guint i = kept; kept && i < survey->places->len; i++) {
        const Place *place = survey->places->pdata[i];
        g_hash_table_remove(survey->by_path, place->path);
        g_hash_table_remove(survey->by_id, place);
    }
    if (kept)
        g_ptr_array_set_size(survey->places, (int)kept);
    return kept > 0;
}

void survey_restart(Survey *survey)
{
    survey->made_at = clock_now();
}

void survey_announce(Survey *survey)
{
    for (guint i = 0; i < survey->places->len; i++) {
        Node *node = node_of(survey, survey->places->pdata[i]);
        if (node)
            node->directory->scanning = survey->tick;
    }
}

/* A directory below one that this reply has listed, and that no change of ours has moved. */
static Place *discover(Survey *survey, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash || strlen(path) >= PATH_MAX)
        return NULL;
    g_autofree char *parent_path = g_strndup(path, (gsize)(slash - path));
    const Node *parent = node_of(survey, g_hash_table_lookup(survey->by_path, parent_path));
    const Entry *entry = parent ? tree_entry(parent, slash + 1) : NULL;
    if (!entry || !entry->node || !entry->node->directory || entry->pins ||
        entry->settled > survey->merge_tick || survey_has(survey, entry->node))
        return NULL;
    return add_place(survey, entry->node, g_strdup(path), ASK_GUESS);
}

static void fail_place(Survey *survey, Place *place, const Node *node, int error)
{
    place->answered = true;
    if (place->awaited && !sync_may_have_raced(survey->sync, node, survey->tick))
        sync_fail(survey->sync, node, error);
}

typedef struct {
    Listing listing;
    const char *path; /* NULL between directories */
    GArray *found;
    guint64 cost; /* of them all, in the tree */
    bool senseless;
} Block;

static bool is_too_large(const Survey *survey, const Block *block)
{
    return block->cost > tree_capacity(survey->sync->cache->tree);
}

/* Open directories cannot be evicted. Rather than fail a walk, they may double the cache. */
static bool make_room(const Survey *survey, const Block *block, const Node *node,
                      const Place *place)
{
    Tree *tree = survey->sync->cache->tree;
    if (is_too_large(survey, block))
        return false;
    guint64 growth = 0;
    for (guint i = 0; block->listing.complete && i < block->found->len; i++) {
        const Found *found = &g_array_index(block->found, Found, i);
        if (!tree_child(node, found->name))
            growth += tree_cost(found->name, &found->attr, found->target);
    }
    return tree_make_room(tree, growth) ||
           (place->ask != ASK_GUESS && tree_used(tree) + growth <= 2 * tree_capacity(tree));
}

static void take_block(Survey *survey, Block *block, bool whole)
{
    Cache *cache = survey->sync->cache;
    const char *path = g_steal_pointer(&block->path);
    Place *place = path ? g_hash_table_lookup(survey->by_path, path) : NULL;
    if (path && !place)
        place = discover(survey, path);
    Node *node = node_of(survey, place);
    if (!node || node->directory->scanned > survey->merge_tick ||
        (node->directory->scanned > survey->tick && node->directory->scanned != survey->merge_tick))
        return;
    const Attr *self = &block->listing.self;
    if (!attr_same_file(&node->attr, self) && node->attr.inode &&
        !tree_path_is_settled(node, survey->merge_tick) &&
        sync_may_have_raced(survey->sync, node, survey->merge_tick))
        return;

    int error = block->senseless ? -EIO : !attr_allows(self, R_OK | X_OK) ? -EACCES : 0;
    tree_hold(node);
    if (!error && (whole || is_too_large(survey, block)) &&
        !make_room(survey, block, node, place)) {
        g_autofree char *shown = text_printable(change_shown_path(place->path));
        if (place->awaited)
            g_message("%s has too many entries to list; raise attr_cache_size", shown);
        error = -EFBIG;
    }
    place->answered = true;
    if (error || !whole) {
        merge_attributes(node, self, survey->merge_tick);
        if (error)
            fail_place(survey, place, node, error);
    } else {
        if (!node->directory->listed)
            tree_mark_used(cache->tree, node, clock_now());
        block->listing.found = (const Found *)(gconstpointer)block->found->data;
        block->listing.count = block->found->len;
        merge_listing(cache, node, &block->listing);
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

static void take_clock(Survey *survey, const char *text, gint64 *clock)
{
    guint64 seconds = 0;
    if (!record_number(&text, &seconds) || seconds > G_MAXINT32 * G_GUINT64_CONSTANT(4))
        return;
    *clock = (gint64)seconds;
    gint64 now = g_get_real_time() / G_USEC_PER_SEC;
    gint64 *offset = &survey->sync->cache->clock_offset;
    gint64 local = *clock - *offset;
    if (local > survey->began_at - LEAST_CLOCK_OFFSET && local < now + LEAST_CLOCK_OFFSET)
        return;
    *offset = ABS(*clock - now) < LEAST_CLOCK_OFFSET ? 0 : *clock - now;
}

/* An unanswered directory is gone or replaced, as the listings above it will show. */
static void take_silence(Survey *survey, const bool *ended)
{
    for (guint i = 0; i < survey->places->len; i++) {
        Place *place = survey->places->pdata[i];
        Node *node = node_of(survey, place);
        if (!node || place->answered || place->ask == ASK_GUESS ||
            node->directory->scanned > survey->tick)
            continue;
        node->directory->exact = false;
        if (!ended[place->ask]) {
            if (i == 0 && place->ask == ASK_WHOLE)
                fail_place(survey, place, node, -EIO);
            continue;
        }
        if (sync_may_have_raced(survey->sync, node, survey->tick))
            continue;
        for (const Node *above = node; place->awaited && above->names; above = above->names->parent)
            tree_distrust(above->names->parent);
        fail_place(survey, place, node, -ESTALE);
    }
}

/* A listing is as fresh as its reply, unless that may have lain unread through a suspend. */
static gint64 time_of_look(const Survey *survey)
{
    gint64 now = clock_now();
    return now - survey->made_at > link_config(survey->sync->link)->timeout ? survey->made_at : now;
}

/* Or the rest of the reply could evict them before anyone has looked. */
static GPtrArray *hold_awaited(const Survey *survey)
{
    GPtrArray *held = g_ptr_array_new();
    for (guint i = 0; i < survey->places->len; i++) {
        const Place *place = survey->places->pdata[i];
        Node *node = place->awaited ? node_of(survey, place) : NULL;
        if (node)
            g_ptr_array_add(held, tree_hold(node));
    }
    return held;
}

void survey_take(Survey *survey, GBytes *reply, guint64 tick)
{
    survey->merge_tick = tick;
    Records records = records_begin(reply);
    if (admits_errors(records)) {
        survey_fail(survey, -EIO);
        return;
    }
    births_take(survey->sync->cache, reply);
    g_autoptr(GPtrArray) awaited = hold_awaited(survey);
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Found));
    g_autoptr(GStringChunk) names = g_string_chunk_new(64 << 10);
    Block block = {.listing = {.tick = tick, .now = time_of_look(survey)}, .found = found};
    bool ended[ASK_COUNT] = {false};
    Ask section = ASK_GUESS;
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        if (tag == '1') {
            if (block.path && !is_too_large(survey, &block))
                add_found(&block, &records, text, names);
            continue;
        }
        take_block(survey, &block, tag == '0' || tag == 'E');
        g_string_chunk_clear(names);
        if (tag == '0') {
            begin_block(&block, &records, text);
        } else if (tag == 'E') {
            ended[section] = true;
        } else if (tag == 'T') {
            take_clock(survey, text, &block.listing.clock);
        } else if (tag == 'F') {
            sync_take_space(survey->sync, text, tick);
        } else if (tag == 'L') {
            locks_take(survey->sync, text, tick);
        } else if (tag != 'C') {
            section = tag == 'D' ? ASK_CHANGES : tag == 'W' ? ASK_WHOLE : ASK_GUESS;
            block.listing.complete = section != ASK_CHANGES;
        }
    }
    take_block(survey, &block, false);
    take_silence(survey, ended);
    for (guint i = 0; i < awaited->len; i++)
        tree_release(survey->sync->cache->tree, awaited->pdata[i]);
}

void survey_fail(Survey *survey, int error)
{
    for (guint i = 0; i < survey->places->len; i++) {
        const Place *place = survey->places->pdata[i];
        const Node *node = node_of(survey, place);
        if (node && place->awaited)
            sync_fail(survey->sync, node, error);
    }
}
