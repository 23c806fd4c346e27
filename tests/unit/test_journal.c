/* What the next mount finds in the journal. */
#include "cache/journal/orphans.h"
#include "cache/store/disk.h"
#include "cache/write/draft.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <gio/gio.h>
#include <sqlite3.h>
#include <string.h>

static void reopen(Scene *scene)
{
    scene_close(scene);
    scene_open(scene);
}

static char *journal_file(const Scene *scene, const char *name)
{
    return g_build_filename(scene->journal_directory, name, NULL);
}

static GBytes *read_file(const char *path)
{
    char *bytes = NULL;
    gsize size = 0;
    g_assert_true(g_file_get_contents(path, &bytes, &size, NULL));
    return g_bytes_new_take(bytes, size);
}

/* Leaves what it writes in the log, as a crash does. */
static void run_sql(const Scene *scene, const char *sql)
{
    g_autofree char *path = journal_file(scene, "journal.db");
    sqlite3 *db = NULL;
    g_assert_cmpint(sqlite3_open(path, &db), ==, SQLITE_OK);
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    g_assert_cmpint(sqlite3_exec(db, sql, NULL, NULL, NULL), ==, SQLITE_OK);
    sqlite3_close(db);
}

static void test_pending_changes_come_back_and_are_shown(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0750, NULL);
    scene_save(scene, "e/\xff\n", "bytes");
    scene_send(scene);
    scene_make(scene, "l", S_IFLNK | 0777, "e/\xff\n");
    scene_rename(scene, "e/\xff\n", "a");
    scene_remove(scene, "b");
    Attr saved = scene_node(scene, "a")->attr;
    guint64 batch = scene_change(scene, 1)->batch;
    guint64 last_number = journal_next_number(scene->cache->journal);
    reopen(scene);

    scene_assert_backlog(scene, "mkdir e, put e/\xff\n, symlink l, rename e/\xff\n>a!, unlink b!");
    g_assert_cmpuint(scene_change(scene, 1)->batch, ==, batch);
    g_assert_true(scene_change(scene, 1)->subject == scene_change(scene, 3)->subject);
    g_assert_cmpuint(journal_next_number(scene->cache->journal), >, last_number);
    scene_list(scene, "", "a b d/");
    scene_assert_names(scene, "", "a d e l");
    scene_assert_text(scene, "a", "bytes");
    g_assert_true(attr_same_writing(&scene_node(scene, "a")->attr, &saved));
    g_assert_cmpstr(scene_node(scene, "l")->target, ==, "e/\xff\n");
}

static void test_only_unexplained_layers_become_orphans(Scene *scene)
{
    scene_save(scene, "a", "new");
    scene_append(scene, "b", "more");
    g_autofree char *spent = g_strdup(scene_change(scene, 0)->layer->path);
    scene_apply(scene);
    /* As after a crash between deleting a row and deleting its layer. */
    g_assert_cmpint(disk_write(spent, "x", 1, 0), ==, 0);
    g_autofree char *stray = journal_file(scene, "layers/999");
    g_assert_cmpint(disk_write(stray, "xy", 2, 0), ==, 0);
    reopen(scene);
    g_autoptr(GPtrArray) orphans = orphans_list(scene->journal_directory);
    g_assert_cmpuint(orphans->len, ==, 1);
    g_assert_cmpuint(((const Orphan *)orphans->pdata[0])->end, ==, 2);
    scene_assert_backlog(scene, "");
    g_autofree char *layers = journal_file(scene, "layers");
    g_assert_no_errno(rmdir(layers));
}

static void test_writes_after_the_last_close_do_not_damage_it(Scene *scene)
{
    Node *file = scene_begin_save(scene, "a");
    scene_write(scene, file, "closed", 0);
    g_assert_cmpint(draft_flush(scene->cache, file), ==, 0);
    scene_write(scene, file, "XX", 0);
    g_assert_cmpint(draft_truncate(scene->cache, file, 1, 0), ==, 0);
    reopen(scene);
    scene_assert_text(scene, "a", "closed");
}

static void test_a_damaged_layer_is_held_and_not_shown(Scene *scene)
{
    const char *const names[] = {"cut", "zeroed", "missing", "whole"};
    for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
        scene_save(scene, names[i], "bytes");
    g_assert_no_errno(truncate(scene_change(scene, 0)->layer->path, 4));
    g_assert_cmpint(disk_write(scene_change(scene, 1)->layer->path, "", 1, 2), ==, 0);
    g_assert_no_errno(unlink(scene_change(scene, 2)->layer->path));
    reopen(scene);
    for (guint i = 0; i < G_N_ELEMENTS(names); i++)
        g_assert_cmpint(scene_change(scene, i)->error, ==, i < 3 ? EIO : 0);
    scene_assert_names(scene, "", "whole");
}

static void test_a_journal_in_use_is_busy(Scene *scene)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(journal_open(scene->journal_directory, &error));
    g_assert_error(error, G_IO_ERROR, G_IO_ERROR_BUSY);
}

static void test_a_newer_format_is_refused_untouched(Scene *scene)
{
    scene_save(scene, "a", "new");
    g_autofree char *layer = g_strdup(scene_change(scene, 0)->layer->path);
    scene_close(scene);
    run_sql(scene, "PRAGMA user_version = 1000");
    g_autofree char *database = journal_file(scene, "journal.db");
    g_autofree char *log = journal_file(scene, "journal.db-wal");
    const char *const paths[] = {database, log, layer};
    for (gsize i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_autoptr(GBytes) before = read_file(paths[i]);
        g_autoptr(GError) error = NULL;
        g_assert_null(journal_open(scene->journal_directory, &error));
        g_assert_error(error, G_IO_ERROR, G_IO_ERROR_NOT_SUPPORTED);
        g_autoptr(GBytes) after = read_file(paths[i]);
        g_assert_true(g_bytes_equal(before, after));
    }
}

static void test_a_senseless_row_is_refused_and_its_bytes_are_kept(Scene *scene)
{
    scene_save(scene, "a", "new");
    g_autofree char *layer = g_strdup(scene_change(scene, 0)->layer->path);
    scene_close(scene);
    run_sql(scene, "UPDATE changes SET layer = NULL");
    g_autoptr(GError) error = NULL;
    g_assert_null(journal_open(scene->journal_directory, &error));
    g_assert_error(error, G_IO_ERROR, G_IO_ERROR_INVALID_DATA);
    g_assert_true(g_file_test(layer, G_FILE_TEST_EXISTS));
}

static void open_fixture(Scene *scene, const char *fixture)
{
    scene_close(scene);
    disk_remove_tree(scene->journal_directory);
    g_autofree char *layers = journal_file(scene, "layers");
    g_assert_no_errno(g_mkdir_with_parents(layers, 0700));
    g_autoptr(GBytes) sql =
        read_file(g_test_get_filename(G_TEST_DIST, fixture, "journal.sql", NULL));
    run_sql(scene, g_bytes_get_data(sql, NULL));
    g_autoptr(GDir) stored =
        g_dir_open(g_test_get_filename(G_TEST_DIST, fixture, "layers", NULL), 0, NULL);
    for (const char *name; (name = g_dir_read_name(stored));) {
        g_autoptr(GBytes) bytes =
            read_file(g_test_get_filename(G_TEST_DIST, fixture, "layers", name, NULL));
        g_autofree char *copy = g_build_filename(layers, name, NULL);
        g_assert_cmpint(disk_write(copy, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), 0),
                        ==, 0);
    }
    scene_open(scene);
}

static void assert_sent_put(const Change *put)
{
    g_assert_cmpint(put->flags, ==, CHANGE_SETS_MODE);
    g_assert_cmpuint(put->mode, ==, S_IFREG | 0640);
    g_assert_true(time_equal(put->mtime, (struct timespec){1700000000, 123456789}));
    g_assert_cmpuint(put->batch, ==, 30);
    g_assert_cmpstr(put->work, ==, "/tmp/work");
    g_assert_true(change_is_rewrite(put));
    const Attr known = {101, 3, {1000, 1}, {2000, 2}, 0, S_IFREG | 0644, 1, ACCESS_OWNER};
    g_assert_cmpmem(&put->victim->attr, sizeof known, &known, sizeof known);
}

static void assert_held_patch(const Change *patch)
{
    g_assert_cmpint(patch->flags, ==, CHANGE_FORCED | CHANGE_OVER_UNSEEN);
    g_assert_cmpint(patch->error, ==, EACCES);
    g_assert_cmpstr(patch->cause, ==, "Permission denied");
    g_assert_true(patch->subject->has_unseen_writes);
    const Layer *layer = patch->layer;
    const Range written[] = {{3, 7}, {10, 13}};
    g_assert_cmpmem(layer->written.items, layer->written.count * sizeof(Range), written,
                    sizeof written);
    g_assert_cmpuint(layer->keep, ==, 3);
    g_assert_cmpuint(layer->size, ==, 20);
}

static void test_format_1_opens_whole(Scene *scene)
{
    open_fixture(scene, "journal-format-1");
    scene_assert_backlog(scene,
                         "put a!, patch b, mkdir e, attr e, symlink e/\xff, fifo p, link a>c, "
                         "rename c>e/c, unlink d/x!, rmdir d!, unlink (hidden)");
    assert_sent_put(scene_change(scene, 0));
    assert_held_patch(scene_change(scene, 1));
    g_assert_cmpint(scene_change(scene, 3)->flags, ==, CHANGE_SETS_MTIME | CHANGE_LOOSE);
    scene_assert_names(scene, "", "a b e p");
    scene_assert_text(scene, "e/c", "hello\n");
    g_assert_cmpstr(scene_node(scene, "e/\xff")->target, ==, "../a");

    Journal *journal = scene->cache->journal;
    g_autofree char *sandbox = journal_get(journal, "sandbox");
    g_assert_cmpstr(sandbox, ==, "box");
    g_assert_cmpuint(journal_find_alias(journal, 101), ==, 4503599627370497);
    g_assert_cmpuint(journal_next_number(journal), >, 4100);
}

static void test_format_2_opens_whole(Scene *scene)
{
    open_fixture(scene, "journal-format-2");
    scene_assert_backlog(scene, "patch log, rename l>m, put new");
    const Change *append = scene_change(scene, 0);
    g_assert_cmpint(append->flags, ==, CHANGE_APPENDS);
    g_assert_cmpint(append->error, ==, ENOSPC);
    g_assert_cmpuint(append->arrived, ==, 2);
    g_assert_cmpstr(append->subject->digest, ==, "0123456789ab");
    g_assert_cmpuint(scene_node(scene, "log")->attr.size, ==, 7);
    g_assert_cmpstr(scene_node(scene, "m")->target, ==, "log");
    scene_assert_text(scene, "new", "hello\n");
    g_assert_false(journal_missed_batch(scene->cache->journal, append->number));
    g_assert_true(journal_missed_batch(scene->cache->journal, 5000));
}

static void test_format_3_opens_whole(Scene *scene)
{
    open_fixture(scene, "journal-format-3");
    scene_assert_backlog(scene, "put a-journal, patch a, put free");
    scene_assert_text(scene, "a-journal", "undo\n");
    const Lock *lock = scene_change(scene, 0)->locks->data;
    g_assert_true(scene_change(scene, 1)->locks->data == lock);
    g_assert_null(scene_change(scene, 2)->locks);
    g_assert_cmpstr(lock->path, ==, "./a");
    g_assert_false(lock->is_flock || lock->is_held);
    g_assert_cmpint(lock->mode, ==, LOCK_MODE_EXCLUSIVE);
    g_assert_cmpuint(lock->version.inode, ==, 177670);
    g_assert_cmpuint(lock->version.size, ==, 3);
    g_assert_cmpint(lock->version.mtime.tv_sec, ==, 1000);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/journal/pending-changes-come-back-and-are-shown",
                   test_pending_changes_come_back_and_are_shown);
    scene_add_test("/journal/only-unexplained-layers-become-orphans",
                   test_only_unexplained_layers_become_orphans);
    scene_add_test("/journal/writes-after-the-last-close-do-not-damage-it",
                   test_writes_after_the_last_close_do_not_damage_it);
    scene_add_test("/journal/a-damaged-layer-is-held-and-not-shown",
                   test_a_damaged_layer_is_held_and_not_shown);
    scene_add_test("/journal/a-journal-in-use-is-busy", test_a_journal_in_use_is_busy);
    scene_add_test("/journal/a-newer-format-is-refused-untouched",
                   test_a_newer_format_is_refused_untouched);
    scene_add_test("/journal/a-senseless-row-is-refused-and-its-bytes-are-kept",
                   test_a_senseless_row_is_refused_and_its_bytes_are_kept);
    scene_add_test("/journal/format-1-opens-whole", test_format_1_opens_whole);
    scene_add_test("/journal/format-2-opens-whole", test_format_2_opens_whole);
    scene_add_test("/journal/format-3-opens-whole", test_format_3_opens_whole);
    return g_test_run();
}
