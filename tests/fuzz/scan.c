/* Fuzzes the replies of scan.sh, into a real cache. A form feed starts the next reply. */
#include "fs/pull/listings/scan.h"
#include "cache/store/disk.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

/* Small, so that short inputs cause evictions. */
#define CAPACITY (24 * TREE_ENTRY_BYTES)
/* Room is made by the count of entries, and a directory costs about three times the average. */
#define OVERSHOOT 4

/* Opening a journal takes far longer than a run, so all runs share one. It stays empty. */
static Journal *journal;

static void remove_journal(void)
{
    g_autofree char *directory = g_strdup(journal_directory(journal));
    journal_close(journal);
    disk_remove_tree(directory);
}

static void ignore_message(const char *domain, GLogLevelFlags level, const char *message,
                           gpointer data)
{
    fuzz_check_printable(message);
}

static void set_up(void)
{
    g_autofree char *directory = g_dir_make_tmp("islofs-fuzz-XXXXXX", NULL);
    journal = journal_open(directory, NULL);
    g_assert_nonnull(journal);
    g_assert_cmpint(atexit(remove_journal), ==, 0);
    g_log_set_handler(G_LOG_DOMAIN, G_LOG_LEVEL_MESSAGE, ignore_message, NULL);
}

static void check_entry(const Entry *entry)
{
    const Node *node = entry->node;
    g_assert_null(strchr(entry->name, '/'));
    g_assert_false(g_strv_contains((const char *[]){"", ".", "..", NULL}, entry->name));
    g_assert_cmpuint(strlen(entry->name), <=, NAME_MAX);
    g_assert_cmpuint(node->attr.size, <=, G_MAXINT64);
    g_assert_true(node->attr.mtime.tv_nsec >= 0 && node->attr.mtime.tv_nsec < 1000000000);
    g_assert_true(S_ISDIR(node->attr.mode) == (node->directory != NULL));
    g_assert_true(S_ISLNK(node->attr.mode) == (node->target != NULL));
    g_assert_true(!node->target || (*node->target && strlen(node->target) < PATH_MAX));
    /* A second name would make a loop, or give a symlink two depths. */
    g_assert_true(!(node->directory || node->target) || !node->names->next_name);
}

static void check_tree(const Tree *tree, const Node *directory)
{
    g_autoptr(GPtrArray) entries = tree_sorted_entries(directory);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        check_entry(entry);
        g_assert_true(tree_find(tree, entry->node->id) == entry->node);
        if (entry->node->directory)
            check_tree(tree, entry->node);
    }
}

/* Asks for the root and the first directory in it, and offers the other ones there. */
static void take_reply(Session *session, const uint8_t *data, size_t size)
{
    Node *root = tree_root(session->cache->tree);
    g_autoptr(Scan) scan = scan_new(session, CAPACITY / TREE_ENTRY_BYTES);
    scan_add(scan, root, true);
    g_autoptr(GPtrArray) entries = tree_sorted_entries(root);
    for (guint i = 0, asked = 0; i < entries->len; i++) {
        Node *node = ((Entry *)entries->pdata[i])->node;
        if (node->directory && !asked++)
            scan_add(scan, node, true);
        else if (node->directory)
            scan_guess(scan, node);
    }
    scan_announce(scan);
    g_autoptr(GBytes) reply = fuzz_records(data, size);
    scan_take(scan, reply, scan_tick(scan));
    session_wake(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!journal)
        set_up();
    Cache cache = {.journal = journal, .store = store_new(journal_directory(journal), 0)};
    cache.tree = tree_new(cache.store, CAPACITY);
    cache.backlog = backlog_new(cache.tree, journal);
    Session *session = session_new(&cache, &(Carrier){0}, 0, NULL);

    for (size_t start = 0, end; start < size; start = end + 1) {
        const uint8_t *separator = memchr(data + start, '\f', size - start);
        end = separator ? (size_t)(separator - data) : size;
        take_reply(session, data + start, end - start);
        check_tree(cache.tree, tree_root(cache.tree));
        g_assert_cmpuint(tree_used(cache.tree), <=, OVERSHOOT * CAPACITY + size);
    }
    /* Nothing that a reply says makes a listing impossible to evict. */
    g_assert_true(tree_make_room(cache.tree, CAPACITY / TREE_ENTRY_BYTES / 2));

    session_free(session);
    backlog_free(cache.backlog);
    tree_free(cache.tree);
    store_free(cache.store);
    return 0;
}
