#include "fs/git/translation.h"

#include "cache/write/inodes.h"
#include "fs/git/index.h"

#include <string.h>

/* Several hundred thousand files, whose listings would not fit in the cache either. */
#define LARGEST_INDEX (32 << 20)

#define LARGEST_WANTED (64 << 10)
#define MOST_WANTED 2000
/* Steps down the tree in one pass. A real index takes a few for each folder. */
#define MOST_STEPS 2000000
/* How much of each end of a pack, and how large a pack's index, are fetched before git asks. */
#define PACK_END (768 << 10)
#define LARGEST_PACK_INDEX (4 << 20)

typedef struct {
    GitTranslator translator;
    Node *top;
    guint64 tick;
    int result; /* of the listings that it needs */
    GString *folder_path;
    Node *folder;
    guint steps;
    GPtrArray *wanted; /* the files that git is about to read */
} Pass;

/* A listing that is out of date will do: git compares the entry with a fresh stat. */
static bool need_listing(Pass *pass, Node *folder)
{
    const Freshness *fresh = &folder->directory->fresh;
    bool was_evicted = fresh->scanned != 0;
    if (!fresh->listed && !was_evicted && pass->result >= 0 &&
        attr_allows(&folder->attr, R_OK | X_OK)) {
        int result = scanner_need(pass->translator.scanner, folder, pass->tick);
        pass->result = result ? result : pass->result;
    }
    return fresh->listed;
}

static Node *find_folder(Pass *pass, const char *path, gsize length)
{
    if (length == pass->folder_path->len && memcmp(path, pass->folder_path->str, length) == 0)
        return pass->folder;
    g_string_append_len(g_string_truncate(pass->folder_path, 0), path, (gssize)length);
    g_autofree char *names = g_strndup(path, length);
    Node *folder = pass->top;
    for (char *rest = names; folder && rest && *rest;) {
        folder = pass->steps++ < MOST_STEPS ? tree_child(folder, strsep(&rest, "/")) : NULL;
        folder = folder && folder->directory && need_listing(pass, folder) ? folder : NULL;
    }
    return pass->folder = folder;
}

static bool is_same_time(const guint32 *fields, struct timespec time)
{
    return fields[0] == (guint32)time.tv_sec && fields[1] == (guint32)time.tv_nsec;
}

static void translate_entry(const char *path, GitStat *data, gpointer user)
{
    Pass *pass = user;
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const Node *folder = find_folder(pass, path, (gsize)(name - path));
    Node *file = folder ? tree_child(folder, name) : NULL;
    if (!file || file->directory || file->base || pass->result == MUST_WAIT)
        return;
    const Attr *attr = &file->attr;
    bool is_same = is_same_time(data->ctime, attr->ctime) &&
                   is_same_time(data->mtime, attr->mtime) && data->inode == (guint32)attr->inode &&
                   data->size == (guint32)attr->size;
    bool is_read =
        !is_same || g_str_equal(name, ".gitignore") || g_str_equal(name, ".gitattributes");
    if (is_read && attr->size <= LARGEST_WANTED && pass->wanted->len < MOST_WANTED)
        g_ptr_array_add(pass->wanted, file);
    if (!is_same)
        return;
    data->ctime[0] = (guint32)node_ctime(file).tv_sec;
    data->ctime[1] = (guint32)node_ctime(file).tv_nsec;
    data->inode = (guint32)inodes_shown(pass->translator.cache->journal, file);
    data->uid = pass->translator.uid;
    data->gid = pass->translator.gid;
}

/* The index of a linked worktree or a submodule lies elsewhere, and is left as it is. */
static Node *find_top(const Node *index)
{
    const Entry *repository = index->names ? index->names->parent->names : NULL;
    return repository && g_str_equal(repository->name, ".git") ? repository->parent : NULL;
}

static Node *listed_child(const Node *folder, const char *name)
{
    return folder && folder->directory ? tree_child(folder, name) : NULL;
}

static const Entry *find_newest_pack(const Node *packs)
{
    const Entry *newest = NULL;
    g_autoptr(GPtrArray) entries = tree_sorted_entries(packs);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (g_str_has_suffix(entry->name, ".pack") &&
            (!newest || time_is_later(entry->node->attr.mtime, newest->node->attr.mtime)))
            newest = entry;
    }
    return newest;
}

static bool is_plain_file(const Node *file)
{
    return file && S_ISREG(file->attr.mode) && !file->base && attr_allows(&file->attr, R_OK);
}

/* After the index, git reads the index of its newest pack, and then checks both ends of that pack.
 * Each would be a call after the other, so they travel beside the index and the listings. */
static void prefetch_pack(GitTranslator translator, const Node *repository)
{
    const Node *packs = listed_child(listed_child(repository, "objects"), "pack");
    const Entry *newest = packs && packs->directory ? find_newest_pack(packs) : NULL;
    if (!newest || store_capacity(translator.cache->store) / 8 < LARGEST_PACK_INDEX)
        return;
    g_autofree char *name =
        g_strdup_printf("%.*s.idx", (int)(strlen(newest->name) - strlen(".pack")), newest->name);
    Node *table = tree_child(packs, name);
    Node *pack = newest->node;
    guint64 end = MIN(pack->attr.size, PACK_END);
    if (!is_plain_file(table) || !is_plain_file(pack) || table->attr.size > LARGEST_PACK_INDEX)
        return;
    fetch_need(translator.fetcher, table, (Range){0, table->attr.size}, 0);
    fetch_need(translator.fetcher, pack, (Range){0, end}, 0);
    fetch_need(translator.fetcher, pack, (Range){pack->attr.size - end, pack->attr.size}, 0);
}

int git_translation_need(GitTranslator translator, Node *index, guint64 tick)
{
    Cache *cache = translator.cache;
    Node *top = find_top(index);
    Range whole = {0, index->attr.size};
    Range gap;
    if (!top || !top->directory->fresh.listed || index->base ||
        whole.end > MIN(LARGEST_INDEX, store_capacity(cache->store) / 8))
        return 0;
    if (content_find_gap(cache_content(cache, index), whole, &gap)) {
        index->is_translated = false;
        return fetch_need(translator.fetcher, index, whole, whole.end) == MUST_WAIT ? MUST_WAIT : 0;
    }
    if (index->is_translated)
        return 0;
    g_autoptr(GString) folder_path = g_string_new(NULL);
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    Pass pass = {translator, top, tick, 0, folder_path, top, .wanted = wanted};
    g_autoptr(GBytes) bytes = cache_bytes(cache, index);
    g_autoptr(GBytes) translated = bytes ? git_index_map(bytes, translate_entry, &pass) : NULL;
    prefetch_pack(translator, index->names->parent);
    if (pass.result == MUST_WAIT)
        return MUST_WAIT;
    if (translated)
        git_index_cache(cache, index, g_bytes_get_data(translated, NULL));
    index->is_translated = true;
    fetch_soon(translator.fetcher, wanted);
    return 0;
}
