#include "fs/pull/reuse.h"

#include "cache/backlog/inodes.h"
#include "cache/backlog/open_file.h"
#include "fs/pull/records.h"

#include <string.h>

/* They travel with every scan. */
#define MOST_PATH_BYTES (8 << 10)

/* A change of ours carries its own check, and may give the file a new inode. */
static bool is_watched(const Node *node)
{
    return node && node->open && node->names && !node->base && node->attr.ctime.tv_sec;
}

GPtrArray *reuse_list_paths(const Cache *cache)
{
    GPtrArray *paths = g_ptr_array_new();
    gsize bytes = 0;
    for (const GList *item = cache->open_files.head; item; item = item->next) {
        const Node *node = ((const OpenFile *)item->data)->node;
        g_autofree char *path = is_watched(node) ? tree_path(cache->tree, node) : NULL;
        bytes += path ? strlen(path) : 0;
        if (bytes > MOST_PATH_BYTES)
            break;
        if (path)
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    return paths;
}

void reuse_take(Cache *cache, GBytes *reply)
{
    Records records = records_begin(reply);
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        Attr file;
        struct timespec birth;
        if (tag != 'C' || !record_birth(&records, text, &file, &birth))
            continue;
        Node *node = tree_find_file(cache->tree, &file);
        if (is_watched(node) && time_is_later(birth, node->attr.ctime))
            inodes_give_up(cache->tree, cache->journal, node);
    }
}
