#include "fs/pull/bytes/prefill.h"

#include "fs/base/text.h"

#include <errno.h>

/* A file may change on its way, or lose its place to another that has. */
#define MOST_ROUNDS 3
/* The cache counts whole blocks. */
#define BLOCK_BYTES 4096

struct Prefill {
    Session *session;
    Scanner *scanner;
    Fetcher *fetcher;
    GStrv paths;
    guint64 tick;
    GArray *files; /* their ids, once all is listed */
    guint rounds;
};

typedef struct {
    Prefill *prefill;
    GArray *files;
    guint64 bytes;
    bool waits;
} Survey;

Prefill *prefill_new(Session *session, Scanner *scanner, Fetcher *fetcher, const char *const *paths)
{
    Prefill prefill = {session, scanner, fetcher, g_strdupv((char **)paths),
                       tree_tick(session->cache->tree)};
    return g_memdup2(&prefill, sizeof prefill);
}

void prefill_free(Prefill *prefill)
{
    if (prefill->rounds)
        fetch_cancel_queue(prefill->fetcher);
    g_clear_pointer(&prefill->files, g_array_unref);
    g_strfreev(prefill->paths);
    g_free(prefill);
}

static int need_listing(Survey *survey, Node *directory)
{
    const Freshness *fresh = &directory->directory->fresh;
    /* It has made room for other listings of this very survey. */
    if (!fresh->listed && fresh->scanned > survey->prefill->tick)
        return -EFBIG;
    int result = scanner_need(survey->prefill->scanner, directory, survey->prefill->tick);
    survey->waits |= result == MUST_WAIT;
    return result;
}

/* What the sandbox's user may not read is left out, and so is what has vanished. */
static int add_node(Survey *survey, Node *node)
{
    if (S_ISREG(node->attr.mode) && attr_allows(&node->attr, R_OK)) {
        g_array_append_val(survey->files, node->id);
        survey->bytes +=
            MIN(node->attr.size, G_MAXINT64 >> 24) / BLOCK_BYTES * BLOCK_BYTES + BLOCK_BYTES;
    }
    int result = node->directory ? need_listing(survey, node) : 0;
    if (!node->directory || result)
        return result == MUST_WAIT || result == -EACCES || result == -ESTALE ? 0 : result;
    g_autoptr(GPtrArray) entries = tree_sorted_entries(node);
    for (guint i = 0; i < entries->len && !result; i++)
        result = add_node(survey, ((Entry *)entries->pdata[i])->node);
    return result;
}

static int add_path(Survey *survey, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    Node *node = tree_root(survey->prefill->session->cache->tree);
    for (char **name = names; *name; name++) {
        if (!**name || g_str_equal(*name, "."))
            continue;
        int result = node->directory ? need_listing(survey, node) : -ENOTDIR;
        if (result)
            return result == MUST_WAIT ? 0 : result;
        node = tree_child(node, *name);
        if (!node)
            return -ENOENT;
    }
    return attr_allows(&node->attr, R_OK) ? add_node(survey, node) : -EACCES;
}

static int refuse(const char *path, int error, char **why)
{
    g_autofree char *shown = text_printable(change_shown_path(path));
    *why = g_strdup_printf("cannot fetch %s: %s", shown,
                           error == -EFBIG
                               ? "its listings do not fit in the cache; raise attr_cache_size"
                               : g_strerror(-error));
    return error;
}

static int choose_files(Prefill *prefill, char **why)
{
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(guint64));
    Survey survey = {prefill, files};
    for (char **path = prefill->paths; *path; path++) {
        int result = add_path(&survey, *path);
        if (result)
            return refuse(*path, result, why);
    }
    guint64 capacity = store_capacity(prefill->session->cache->store);
    if (survey.waits)
        return MUST_WAIT;
    if (survey.bytes > capacity) {
        g_autofree char *needed = g_format_size_full(survey.bytes, G_FORMAT_SIZE_IEC_UNITS);
        g_autofree char *room = g_format_size_full(capacity, G_FORMAT_SIZE_IEC_UNITS);
        *why = g_strdup_printf("those files take %s, and the cache holds %s; fetch fewer, or mount "
                               "with a larger cache_size",
                               needed, room);
        return -ENOSPC;
    }
    prefill->files = g_steal_pointer(&files);
    return 0;
}

/* Adds the files that are not cached to `missing`, if that is set. */
static PrefillTotals find_missing(const Prefill *prefill, GPtrArray *missing)
{
    PrefillTotals totals = {0};
    Cache *cache = prefill->session->cache;
    for (guint i = 0; prefill->files && i < prefill->files->len; i++) {
        Node *file = tree_find(cache->tree, g_array_index(prefill->files, guint64, i));
        Range gap;
        if (!file || !file->names ||
            !content_find_gap(cache_content(cache, file), (Range){0, file->attr.size}, &gap))
            continue;
        totals = (PrefillTotals){totals.files + 1, totals.bytes + file->attr.size - gap.start};
        if (missing)
            g_ptr_array_add(missing, file);
    }
    return totals;
}

PrefillTotals prefill_left(const Prefill *prefill)
{
    return find_missing(prefill, NULL);
}

int prefill_advance(Prefill *prefill, char **why)
{
    int result = prefill->files ? 0 : choose_files(prefill, why);
    if (result || (prefill->rounds && fetch_is_busy(prefill->fetcher)))
        return result ? result : MUST_WAIT;
    g_autoptr(GPtrArray) missing = g_ptr_array_new();
    if (!find_missing(prefill, missing).files)
        return 0;
    if (prefill->rounds++ < MOST_ROUNDS) {
        fetch_soon(prefill->fetcher, missing);
        return MUST_WAIT;
    }
    g_autofree char *path = tree_path(prefill->session->cache->tree, missing->pdata[0]);
    g_autofree char *shown = text_printable(path ? change_shown_path(path) : "");
    *why =
        g_strdup_printf("%u files could not be fetched, such as %s; see islofs --status, and try "
                        "again",
                        missing->len, shown);
    return -EIO;
}
