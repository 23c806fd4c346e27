#include "fs/git/index.h"

#include <string.h>

/* See gitformat-index(5). An entry starts with its stat data, in the middle of which is the mode.
 */
enum {
    INDEX_VERSION = 4,
    INDEX_COUNT = 8,
    INDEX_HEADER = 12,
    ENTRY_MODE = 24,
    ENTRY_STAT = 40,
    ENTRY_IS_EXTENDED = 0x40,
    SHA1_BYTES = 20,
    SHA256_BYTES = 32,
};

static guint32 read_number(const guint8 *bytes)
{
    guint32 number = 0;
    memcpy(&number, bytes, sizeof number);
    return GUINT32_FROM_BE(number);
}

/* Zero if the entry does not end within `room`. */
static gsize measure_entry(const guint8 *entry, gsize room, gsize hash, guint32 version)
{
    gsize name = ENTRY_STAT + hash + 2;
    if (name >= room)
        return 0;
    name += entry[ENTRY_STAT + hash] & ENTRY_IS_EXTENDED ? 2 : 0;
    /* Version 4 has a number before the name, and no padding after it. */
    for (bool goes_on = version == 4; goes_on && name < room; name++)
        goes_on = entry[name] & 0x80;
    const guint8 *end = name < room ? memchr(entry + name, 0, room - name) : NULL;
    gsize length = end ? (gsize)(end + 1 - entry) : 0;
    length = version == 4 ? length : (length + 7) / 8 * 8;
    return length <= room ? length : 0;
}

static bool same_but_for_stats(const guint8 *one, const guint8 *other, gsize size, gsize hash)
{
    if (size < INDEX_HEADER + hash || memcmp(one, "DIRC", 4) != 0 ||
        memcmp(one, other, INDEX_HEADER) != 0)
        return false;
    gsize end = size - hash;
    gsize at = INDEX_HEADER;
    for (guint32 left = read_number(one + INDEX_COUNT); left; left--) {
        gsize length = measure_entry(one + at, end - at, hash, read_number(one + INDEX_VERSION));
        if (!length || read_number(one + at + ENTRY_MODE) != read_number(other + at + ENTRY_MODE) ||
            memcmp(one + at + ENTRY_STAT, other + at + ENTRY_STAT, length - ENTRY_STAT) != 0)
            return false;
        at += length;
    }
    return memcmp(one + at, other + at, end - at) == 0;
}

static bool ends_in_sha256(const guint8 *bytes, gsize size)
{
    guint8 sum[SHA256_BYTES];
    gsize length = sizeof sum;
    if (size < length)
        return false;
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(checksum, bytes, (gssize)(size - length));
    g_checksum_get_digest(checksum, sum, &length);
    return memcmp(sum, bytes + size - length, length) == 0;
}

bool git_index_is_same(GBytes *one, GBytes *other)
{
    gsize size = 0;
    const guint8 *a = g_bytes_get_data(one, &size);
    const guint8 *b = g_bytes_get_data(other, NULL);
    return size == g_bytes_get_size(other) &&
           same_but_for_stats(a, b, size, ends_in_sha256(a, size) ? SHA256_BYTES : SHA1_BYTES);
}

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
void git_index_keep(Cache *cache, Node *index, GBytes *bytes)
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

void git_index_show(Cache *cache, Node *index)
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
