#include "cache/store/shelf.h"

#include "cache/store/disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORGOTTEN_SECONDS (30L * 24 * 3600)
#define READ_STEP (1 << 20)

typedef struct {
    ShelfLabel label;
    guint64 checksum, cost;
    gint64 put_at;
    GList queued;
} Item;

struct Shelf {
    char *directory;
    GHashTable *by_file;
    GQueue by_age;
    guint64 cost;
};

static char *item_path(const Shelf *shelf, const Item *item)
{
    return g_strdup_printf("%s/%" G_GUINT64_FORMAT "-%" G_GUINT64_FORMAT "-%" G_GUINT64_FORMAT,
                           shelf->directory, item->label.file, item->label.version, item->checksum);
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

static void find_item(Shelf *shelf, const char *name)
{
    g_autofree char *path = g_build_filename(shelf->directory, name, NULL);
    Item found = {0};
    struct stat status;
    if (!parse_name(name, &found) || lstat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        g_hash_table_contains(shelf->by_file, &found)) {
        unlink(path);
        return;
    }
    Item *item = g_memdup2(&found, sizeof found);
    item->cost = (guint64)status.st_blocks * 512;
    item->put_at = status.st_ctime;
    item->queued.data = item;
    shelf->cost += item->cost;
    g_hash_table_add(shelf->by_file, item);
    g_queue_push_tail_link(&shelf->by_age, &item->queued);
}

Shelf *shelf_open(const char *directory)
{
    Shelf *shelf = g_new0(Shelf, 1);
    shelf->directory = g_strdup(directory);
    /* An item starts with its file's hash. */
    shelf->by_file = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    utimensat(AT_FDCWD, directory, NULL, 0);
    g_autoptr(GDir) names = g_dir_open(directory, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));)
        find_item(shelf, name);
    g_queue_sort(&shelf->by_age, compare_ages, NULL);
    return shelf;
}

void shelf_close(Shelf *shelf)
{
    g_hash_table_destroy(shelf->by_file);
    g_free(shelf->directory);
    g_free(shelf);
}

guint64 shelf_cost(const Shelf *shelf)
{
    return shelf->cost;
}

static void discard(Shelf *shelf, Item *item)
{
    g_autofree char *path = item_path(shelf, item);
    unlink(path);
    shelf->cost -= item->cost;
    g_queue_unlink(&shelf->by_age, &item->queued);
    g_hash_table_remove(shelf->by_file, item);
}

bool shelf_evict(Shelf *shelf)
{
    Item *oldest = g_queue_peek_head(&shelf->by_age);
    if (oldest)
        discard(shelf, oldest);
    return oldest != NULL;
}

bool shelf_has(const Shelf *shelf, ShelfLabel label)
{
    const Item *item = g_hash_table_lookup(shelf->by_file, &label);
    return item && item->label.version == label.version;
}

/* A word at a time, since MD5 would add seconds to the unmounting of a full cache. It covers the
 * label too, in case the name is what was damaged. */
static bool compute_checksum(const char *path, guint64 size, ShelfLabel label, guint64 *sum)
{
    g_autofree guint64 *words = g_malloc(MIN(size, READ_STEP) + sizeof *words);
    *sum = label.file ^ label.version ^ size;
    for (guint64 done = 0; done < size; done += READ_STEP) {
        gsize step = MIN(size - done, READ_STEP);
        words[step / sizeof *words] = 0;
        if (disk_read(path, words, step, done) != 0)
            return false;
        for (gsize i = 0; i * sizeof *words < step; i++) {
            *sum = (*sum ^ words[i]) * G_GUINT64_CONSTANT(0x9e3779b97f4a7c15);
            *sum ^= *sum >> 32;
        }
    }
    return true;
}

void shelf_put(Shelf *shelf, ShelfLabel label, const char *path, guint64 size)
{
    Item *older = g_hash_table_lookup(shelf->by_file, &label);
    if (older)
        discard(shelf, older);
    Item item = {label};
    if (truncate(path, (off_t)size) != 0 || !compute_checksum(path, size, label, &item.checksum))
        return;
    g_autofree char *place = item_path(shelf, &item);
    g_mkdir_with_parents(shelf->directory, 0700);
    if (rename(path, place) != 0)
        g_debug("cannot keep cached bytes in %s", shelf->directory);
}

guint64 shelf_take(Shelf *shelf, ShelfLabel *label, const char *path)
{
    Item *item = g_hash_table_lookup(shelf->by_file, label);
    if (!item)
        return 0;
    g_autofree char *place = item_path(shelf, item);
    struct stat status;
    guint64 checksum = 0;
    bool is_intact = lstat(place, &status) == 0 && S_ISREG(status.st_mode) &&
                     compute_checksum(place, (guint64)status.st_size, item->label, &checksum) &&
                     checksum == item->checksum && rename(place, path) == 0;
    *label = item->label;
    discard(shelf, item);
    return is_intact ? (guint64)status.st_size : 0;
}

void shelf_remove_forgotten(const char *parent)
{
    g_autoptr(GDir) names = g_dir_open(parent, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename(parent, name, NULL);
        struct stat status;
        if (lstat(path, &status) == 0 && time(NULL) - status.st_mtime > FORGOTTEN_SECONDS)
            disk_remove_tree(path);
    }
}
