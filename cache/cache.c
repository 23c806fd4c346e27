#include "cache/cache.h"

#include "cache/store/disk.h"

/* Enough to keep a fast connection busy, and little enough to send while someone waits to
 * unmount. */
#define MOST_UNSENT_BYTES (256 << 20)

Cache *cache_new(Journal *journal, const char *directory, guint64 byte_capacity,
                 guint64 attribute_capacity)
{
    disk_remove_tree(directory);
    Cache *cache = g_new0(Cache, 1);
    cache->journal = journal;
    cache->store = store_new(directory, byte_capacity);
    cache->tree = tree_new(cache->store, attribute_capacity);
    cache->unsent_limit = MIN(byte_capacity / 2, MOST_UNSENT_BYTES);
    cache->backlog = backlog_new(cache->tree, journal);
    cache->shown = shown_new();
    return cache;
}

void cache_serve_root(Cache *cache)
{
    cache->serves_root = true;
    backlog_serve_root(cache->backlog);
}

static char *times_path(const Cache *cache)
{
    return g_build_filename(journal_directory(cache->journal), "times", NULL);
}

void cache_make_lasting(Cache *cache, const char *saved_folder, const char *name,
                        const char *sandbox)
{
    g_autofree char *saved_cache = g_build_filename(saved_folder, name, NULL);
    g_autofree char *times = times_path(cache);
    cache->sandbox = g_strdup(sandbox);
    store_open_saved(cache->store, saved_cache);
    saved_cache_remove_forgotten(saved_folder);
    old_times_load(tree_old_times(cache->tree), times);
}

static guint64 hash_with_sandbox(const Cache *cache, const guint64 *numbers, gsize size)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    g_checksum_update(sum, (const guchar *)cache->sandbox, -1);
    g_checksum_update(sum, (const guchar *)numbers, (gssize)size);
    guint64 digest[2];
    g_checksum_get_digest(sum, (guint8 *)digest, &(gsize){sizeof digest});
    return digest[0];
}

/* Returns whether the sandbox has vouched for a version of the file. */
static bool make_label(const Cache *cache, const Node *file, SavedLabel *label)
{
    const Attr *attr = &file->attr;
    if (!cache->sandbox || !S_ISREG(attr->mode) || !file->names || file->base ||
        !attr->ctime.tv_sec)
        return false;
    guint64 identity[] = {attr->device, attr->inode};
    guint64 version[] = {attr->size, (guint64)attr->mtime.tv_sec, (guint64)attr->mtime.tv_nsec,
                         (guint64)attr->ctime.tv_sec, (guint64)attr->ctime.tv_nsec};
    *label = (SavedLabel){hash_with_sandbox(cache, identity, sizeof identity),
                          hash_with_sandbox(cache, version, sizeof version)};
    return true;
}

static void leave_node(gpointer item, gpointer data)
{
    Node *node = item;
    Cache *cache = data;
    SavedLabel label;
    if (node->content && make_label(cache, node, &label))
        content_save(node->content, label);
    if (!node->base)
        tree_remember_times(cache->tree, node);
}

void cache_leave(Cache *cache)
{
    g_autofree char *times = times_path(cache);
    tree_each(cache->tree, leave_node, cache);
    old_times_save(tree_old_times(cache->tree), times);
}

void cache_free(Cache *cache)
{
    g_assert_null(cache->open_files.head);
    shown_free(cache->shown);
    g_clear_pointer(&cache->symlink_names, g_hash_table_destroy);
    backlog_free(cache->backlog);
    tree_free(cache->tree);
    store_free(cache->store);
    journal_close(cache->journal);
    g_free(cache->sandbox);
    g_free(cache);
}

struct timespec cache_time(const Cache *cache)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += cache->clock_offset;
    return now;
}

Content *cache_content(Cache *cache, Node *file)
{
    if (file->content)
        return file->content;
    file->content = content_new(cache->store);
    SavedLabel label;
    if (make_label(cache, file, &label))
        content_load_saved(file->content, label, file->attr.size);
    return file->content;
}

GBytes *cache_bytes(Cache *cache, Node *file)
{
    Content *content = cache_content(cache, file);
    gsize size = file->attr.size;
    Range gap;
    g_autofree char *bytes =
        content_find_gap(content, (Range){0, size}, &gap) ? NULL : g_try_malloc(size + 1);
    return bytes && content_read(content, bytes, size, 0) == 0
               ? g_bytes_new_take(g_steal_pointer(&bytes), size)
               : NULL;
}

bool cache_has_saved(const Cache *cache, const Node *file)
{
    SavedLabel label;
    return !file->content && make_label(cache, file, &label) &&
           store_has_saved(cache->store, label);
}
