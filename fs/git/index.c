#include "fs/git/index.h"

#include "cache/tree/pages.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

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

static void make_sum(const guint8 *bytes, gsize size, guint8 *sum, gsize hash)
{
    g_autoptr(GChecksum) checksum =
        g_checksum_new(hash == SHA1_BYTES ? G_CHECKSUM_SHA1 : G_CHECKSUM_SHA256);
    g_checksum_update(checksum, bytes, (gssize)size);
    g_checksum_get_digest(checksum, sum, &hash);
}

static bool ends_in_sum(const guint8 *bytes, gsize size, gsize hash)
{
    guint8 sum[SHA256_BYTES];
    if (size < hash)
        return false;
    make_sum(bytes, size - hash, sum, hash);
    return memcmp(sum, bytes + size - hash, hash) == 0;
}

/* Version 4 gives how many bytes to take off the last path, and what to add to it. */
static void read_path(const guint8 *entry, gsize hash, guint32 version, GString *path)
{
    const guint8 *next = entry + ENTRY_STAT + hash + 2;
    next += entry[ENTRY_STAT + hash] & ENTRY_IS_EXTENDED ? 2 : 0;
    gsize dropped = path->len;
    if (version == 4) {
        for (dropped = *next & 0x7f; *next++ & 0x80;)
            dropped = (dropped + 1) << 7 | (*next & 0x7f);
    }
    g_string_append(g_string_truncate(path, path->len - MIN(dropped, path->len)),
                    (const char *)next);
}

static void map_entry(guint8 *entry, const char *path, GitIndexVisit visit, gpointer user)
{
    union {
        GitStat data;
        guint32 fields[ENTRY_STAT / sizeof(guint32)];
    } stored;
    for (gsize i = 0; i < G_N_ELEMENTS(stored.fields); i++)
        stored.fields[i] = read_number(entry + i * sizeof(guint32));
    visit(path, &stored.data, user);
    for (gsize i = 0; i < G_N_ELEMENTS(stored.fields); i++)
        stored.fields[i] = GUINT32_TO_BE(stored.fields[i]);
    memcpy(entry, &stored, sizeof stored);
}

/* Under index.skipHash the sum is zeros. Only the repository's config says how long it is then, but
 * nearly all have SHA-1, and an entry that is misread matches no file. */
GBytes *git_index_map(GBytes *index, GitIndexVisit visit, gpointer user)
{
    gsize size = g_bytes_get_size(index);
    g_autofree guint8 *bytes = g_memdup2(g_bytes_get_data(index, NULL), size);
    if (size < INDEX_HEADER + SHA256_BYTES || memcmp(bytes, "DIRC", 4) != 0)
        return NULL;
    guint32 version = read_number(bytes + INDEX_VERSION);
    bool has_sum = memcmp(bytes + size - SHA1_BYTES, (guint8[SHA1_BYTES]){0}, SHA1_BYTES) != 0;
    gsize hash = !has_sum || ends_in_sum(bytes, size, SHA1_BYTES) ? SHA1_BYTES : SHA256_BYTES;
    if (version < 2 || version > 4 || (hash == SHA256_BYTES && !ends_in_sum(bytes, size, hash)))
        return NULL;
    g_autoptr(GString) path = g_string_new(NULL);
    gsize at = INDEX_HEADER;
    for (guint32 left = read_number(bytes + INDEX_COUNT); left; left--) {
        gsize length = measure_entry(bytes + at, size - hash - at, hash, version);
        if (length)
            read_path(bytes + at, hash, version, path);
        if (!length || path->len > PATH_MAX)
            return NULL;
        map_entry(bytes + at, path->str, visit, user);
        at += length;
    }
    if (has_sum)
        make_sum(bytes, size - hash, bytes + size - hash, hash);
    return g_bytes_new_take(g_steal_pointer(&bytes), size);
}

bool git_index_is_same(GBytes *one, GBytes *other)
{
    gsize size = 0;
    const guint8 *a = g_bytes_get_data(one, &size);
    const guint8 *b = g_bytes_get_data(other, NULL);
    return size == g_bytes_get_size(other) &&
           same_but_for_stats(a, b, size,
                              ends_in_sum(a, size, SHA256_BYTES) ? SHA256_BYTES : SHA1_BYTES);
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

static bool is_cached(Cache *cache, Node *index, const void *bytes)
{
    g_autoptr(GBytes) cached = cache_bytes(cache, index);
    return cached && memcmp(g_bytes_get_data(cached, NULL), bytes, index->attr.size) == 0;
}

void git_index_cache(Cache *cache, Node *index, const void *bytes)
{
    if (is_cached(cache, index, bytes))
        return;
    content_forget(index->content);
    content_fill(index->content, bytes, index->attr.size, 0);
    pages_outdate(index);
}

/* The file has the bytes, their Version, and the SHA-1 of both. It is not flushed, which would hold
 * up the main loop: if a crash damages it, git only has to refresh the index once more. */
void git_index_keep(Cache *cache, Node *index, GBytes *bytes)
{
    Version version = version_of(index);
    g_autoptr(GString) text = g_string_new_len(g_bytes_get_data(bytes, NULL), (gssize)version.size);
    g_string_append_len(text, (const char *)&version, sizeof version);
    guint8 sum[SHA1_BYTES];
    make_sum((const guint8 *)text->str, text->len, sum, sizeof sum);
    g_string_append_len(text, (const char *)sum, sizeof sum);
    g_autofree char *file = file_for(cache, index);
    unlink(file);
    g_file_set_contents_full(file, text->str, (gssize)text->len, G_FILE_SET_CONTENTS_NONE, 0600,
                             NULL);
    git_index_cache(cache, index, text->str);
}

bool git_index_show(Cache *cache, Node *index)
{
    Version version = version_of(index);
    g_autofree char *file = file_for(cache, index);
    g_autoptr(GMappedFile) kept = index->base ? NULL : g_mapped_file_new(file, FALSE, NULL);
    const guint8 *bytes = kept ? (const guint8 *)g_mapped_file_get_contents(kept) : NULL;
    gsize size = bytes ? g_mapped_file_get_length(kept) : 0;
    gsize trailer = sizeof version + SHA1_BYTES;
    if (size <= trailer || size - trailer != version.size ||
        memcmp(bytes + version.size, &version, sizeof version) != 0)
        return false;
    if (is_cached(cache, index, bytes))
        return true;
    if (!ends_in_sum(bytes, size, SHA1_BYTES))
        return false;
    git_index_cache(cache, index, bytes);
    return true;
}
