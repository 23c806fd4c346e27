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
    if (pass.result == MUST_WAIT)
        return MUST_WAIT;
    if (translated)
        git_index_cache(cache, index, g_bytes_get_data(translated, NULL));
    index->is_translated = true;
    fetch_soon(translator.fetcher, wanted);
    return 0;
}
