#include "cache/backlog/refreshed.h"

#include <string.h>

/* Follows the bytes in the file. */
typedef struct {
    guint64 inode, size;
    gint64 seconds, nanoseconds;
} Version;

static Version version_of(const Node *index)
{
    const Attr *attr = &index->attr;
    return (Version){attr->inode, attr->size, attr->mtime.tv_sec, attr->mtime.tv_nsec};
}

static char *file_for(const Cache *cache, const Node *index)
{
    g_autofree char *path = tree_path(cache->tree, index);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_MD5, path ? path : "", -1);
    return g_strdup_printf("%s/index-%s", journal_directory(cache->journal), hash);
}

static void show(Cache *cache, Node *index, const void *bytes)
{
    gsize size = index->attr.size;
    g_autoptr(GBytes) cached = cache_bytes(cache, index);
    if (cached && memcmp(g_bytes_get_data(cached, NULL), bytes, size) == 0)
        return;
    content_forget(index->content);
    content_fill(index->content, bytes, size, 0);
    index->generation++;
}

/* Without the file, git only has to refresh the index once more. */
void refreshed_keep(Cache *cache, Node *index, GBytes *bytes)
{
    Version version = version_of(index);
    g_autoptr(GString) text = g_string_new_len(g_bytes_get_data(bytes, NULL), (gssize)version.size);
    g_string_append_len(text, (const char *)&version, sizeof version);
    g_autofree char *file = file_for(cache, index);
    g_file_set_contents_full(file, text->str, (gssize)text->len,
                             G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
                             NULL);
    show(cache, index, text->str);
}

void refreshed_show(Cache *cache, Node *index)
{
    Version version = version_of(index);
    g_autofree char *file = file_for(cache, index);
    g_autoptr(GMappedFile) kept = index->base ? NULL : g_mapped_file_new(file, FALSE, NULL);
    const char *bytes = kept ? g_mapped_file_get_contents(kept) : NULL;
    gsize size = bytes ? g_mapped_file_get_length(kept) : 0;
    if (size > sizeof version && size - sizeof version == version.size &&
        memcmp(bytes + version.size, &version, sizeof version) == 0)
        show(cache, index, bytes);
}
