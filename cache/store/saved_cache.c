#include "cache/store/saved_cache.h"

#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORGOTTEN_SECONDS (30L * 24 * 3600)
#define READ_STEP (1 << 20)

typedef struct {
    SavedLabel label;
    guint64 checksum, cost;
    gint64 put_at;
    GList queued;
} Item;

struct SavedCache {
    char *directory;
    GHashTable *by_file;
    GQueue by_age;
    guint64 cost;
};

static char *item_path(const SavedCache *saved_cache, const Item *item)
{
    return g_strdup_printf("%s/%" G_GUINT64_FORMAT "-%" G_GUINT64_FORMAT "-%" G_GUINT64_FORMAT,
                           saved_cache->directory, item->label.file, item->label.version,
                           item->checksum);
}

static bool parse_name(const char *name, Item *item)
{
    g_auto(GStrv) words = g_strsplit(name, "-", -1);
    guint64 *numbers[] = {&item->label.file, &item->label.version, &item->checksum};
    bool is_valid = g_strv_length(words) == G_N_ELEMENTS(numbers);
    for (gsize i = 0; is_valid && i < G_N_ELEMENTS(numbers); i++)
        is_valid = g_ascii_string_to_unsigned(words[i], 10, 0, G_MAXUINT64, numbers[i], NULL);
    return is_valid;
}

static int compare_ages(gconstpointer a, gconstpointer b, gpointer data)
{
    return ((const Item *)a)->put_at < ((const Item *)b)->put_at ? -1 : 1;
}

static void find_item(SavedCache *saved_cache, const char *name)
{
    g_autofree char *path = g_build_filename(saved_cache->directory, name, NULL);
    Item found = {0};
    struct stat status;
    if (!parse_name(name, &found) || lstat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        g_hash_table_contains(saved_cache->by_file, &found)) {
        unlink(path);
        return;
    }
    Item *item = g_memdup2(&found, sizeof found);
    item->cost = (guint64)status.st_blocks * 512;
    item->put_at = status.st_ctime;
    item->queued.data = item;
    saved_cache->cost += item->cost;
    g_hash_table_add(saved_cache->by_file, item);
    g_queue_push_tail_link(&saved_cache->by_age, &item->queued);
}

SavedCache *saved_cache_open(const char *directory)
{
    SavedCache *saved_cache = g_new0(SavedCache, 1);
    saved_cache->directory = g_strdup(directory);
    /* An item starts with its file's hash. */
    saved_cache->by_file = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    utimensat(AT_FDCWD, directory, NULL, 0);
    g_autoptr(GDir) names = g_dir_open(directory, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));)
        find_item(saved_cache, name);
    g_queue_sort(&saved_cache->by_age, compare_ages, NULL);
    return saved_cache;
}

void saved_cache_close(SavedCache *saved_cache)
{
    g_hash_table_destroy(saved_cache->by_file);
    g_free(saved_cache->directory);
    g_free(saved_cache);
}

guint64 saved_cache_cost(const SavedCache *saved_cache)
{
    return saved_cache->cost;
}

static void discard(SavedCache *saved_cache, Item *item)
{
    g_autofree char *path = item_path(saved_cache, item);
    unlink(path);
    saved_cache->cost -= item->cost;
    g_queue_unlink(&saved_cache->by_age, &item->queued);
    g_hash_table_remove(saved_cache->by_file, item);
}

bool saved_cache_evict(SavedCache *saved_cache)
{
    Item *oldest = g_queue_peek_head(&saved_cache->by_age);
    if (oldest)
        discard(saved_cache, oldest);
    return oldest != NULL;
}

bool saved_cache_has(const SavedCache *saved_cache, SavedLabel label)
{
    const Item *item = g_hash_table_lookup(saved_cache->by_file, &label);
    return item && item->label.version == label.version;
}

static guint64 mix(guint64 sum, guint64 word)
{
    sum = (sum ^ word) * G_GUINT64_CONSTANT(0x9e3779b97f4a7c15);
    return sum ^ (sum >> 32);
}

/* A word at a time, since MD5 would add seconds to the unmounting of a full cache. It covers the
 * label too, in case the name is what was damaged. Of a hole it takes only the place, since a
 * sparse file can be far larger than the cache. */
static bool sum_up(int fd, guint64 size, SavedLabel label, guint64 *sum)
{
    g_autofree guint64 *words = g_malloc(MIN(size, READ_STEP) + sizeof *words);
    *sum = label.file ^ label.version ^ size;
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += READ_STEP) {
        gsize step = MIN(size - (guint64)at, READ_STEP);
        words[step / sizeof *words] = 0;
        if (pread(fd, words, step, at) != (gssize)step)
            return false;
        *sum = mix(*sum, (guint64)at);
        for (gsize i = 0; i * sizeof *words < step; i++)
            *sum = mix(*sum, words[i]);
    }
    return errno == ENXIO;
}

static bool compute_checksum(const char *path, guint64 size, SavedLabel label, guint64 *sum)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_read = sum_up(fd, size, label, sum);
    close(fd);
    return is_read;
}

void saved_cache_put(SavedCache *saved_cache, SavedLabel label, const char *path, guint64 size)
{
    Item *older = g_hash_table_lookup(saved_cache->by_file, &label);
    if (older)
        discard(saved_cache, older);
    Item item = {label};
    if (truncate(path, (off_t)size) != 0 || !compute_checksum(path, size, label, &item.checksum))
        return;
    g_autofree char *place = item_path(saved_cache, &item);
    g_mkdir_with_parents(saved_cache->directory, 0700);
    if (rename(path, place) != 0)
        g_debug("cannot keep cached bytes in %s", saved_cache->directory);
}

guint64 saved_cache_take(SavedCache *saved_cache, SavedLabel *label, const char *path)
{
    Item *item = g_hash_table_lookup(saved_cache->by_file, label);
    if (!item)
        return 0;
    g_autofree char *place = item_path(saved_cache, item);
    struct stat status;
    guint64 checksum = 0;
    bool is_intact = lstat(place, &status) == 0 && S_ISREG(status.st_mode) &&
                     compute_checksum(place, (guint64)status.st_size, item->label, &checksum) &&
                     checksum == item->checksum && rename(place, path) == 0;
    *label = item->label;
    discard(saved_cache, item);
    return is_intact ? (guint64)status.st_size : 0;
}

void saved_cache_remove_forgotten(const char *parent)
{
    g_autoptr(GDir) names = g_dir_open(parent, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename(parent, name, NULL);
        struct stat status;
        if (lstat(path, &status) == 0 && time(NULL) - status.st_mtime > FORGOTTEN_SECONDS)
            disk_remove_tree(path);
    }
}
