#include "fs/pull/listings/reuse.h"

#include "cache/write/inodes.h"
#include "cache/write/open_file.h"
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

/* Adds to `suspects` the open file that a record of a whole listing shows to have changed. */
static void note_listed(const Cache *cache, const Records *records, const char *text,
                        GPtrArray *suspects)
{
    Attr attr;
    Node *node = record_attr(records, &text, &attr) && S_ISREG(attr.mode)
                     ? tree_find_file(cache->tree, &attr)
                     : NULL;
    if (is_watched(node) && time_is_later(attr.ctime, node->attr.ctime) &&
        !g_ptr_array_find(suspects, node, NULL))
        g_ptr_array_add(suspects, node);
}

void reuse_take(Cache *cache, GBytes *reply)
{
    g_autoptr(GPtrArray) suspects = g_ptr_array_new();
    Records records = records_begin(reply);
    const char *text = NULL;
    bool is_whole = false;
    for (char tag; cache->open_files.length && (tag = records_next(&records, &text));) {
        is_whole = tag == 'W' || (is_whole && tag != 'E');
        if (tag == '1' && is_whole)
            note_listed(cache, &records, text, suspects);
        if (tag != 'C')
            continue;
        Attr file;
        struct timespec birth;
        bool has_birth = record_birth(&records, text, &file, &birth);
        Node *node = tree_find_file(cache->tree, &file);
        g_ptr_array_remove_fast(suspects, node);
        if (has_birth && is_watched(node) && time_is_later(birth, node->attr.ctime))
            inodes_give_up(cache->tree, cache->journal, node);
    }
    /* These lost their names between the listing and the births. A program that replaces a file
     * again and again does that, and the listing may have shown one of the files in between. */
    for (guint i = 0; i < suspects->len; i++)
        inodes_give_up(cache->tree, cache->journal, suspects->pdata[i]);
}
