#include "cache/cache.h"

#include "cache/store/disk.h"

/* Enough to keep a fast link busy, and little enough to send while someone waits to unmount. */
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

void cache_free(Cache *cache)
{
    g_assert_null(cache->open_files.head);
    shown_free(cache->shown);
    backlog_free(cache->backlog);
    tree_free(cache->tree);
    store_free(cache->store);
    journal_close(cache->journal);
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
    if (!file->content)
        file->content = content_new(cache->store);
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
