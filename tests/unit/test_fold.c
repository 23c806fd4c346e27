/* The changes that common ways of saving a file fold into. */
#include "cache/write/draft.h"
#include "tests/unit/scene.h"

#include <errno.h>

/* The journal must hold the same as the memory does. */
static void assert_folded(Scene *scene, const char *expected)
{
    scene_assert_backlog(scene, expected);
    scene_close(scene);
    scene_open(scene);
    scene_assert_backlog(scene, expected);
}

static void test_temporary_file_chmod_and_rename_are_one_put(Scene *scene)
{
    scene_save(scene, "a.tmp", "new");
    scene_chmod(scene, "a.tmp", 0600);
    scene_rename(scene, "a.tmp", "a");
    assert_folded(scene, "put a!");
    g_assert_cmpuint(scene_change(scene, 0)->mode, ==, S_IFREG | 0600);
    g_assert_cmpuint(scene_change(scene, 0)->victim->attr.inode, ==, scene_attr("a").inode);
    scene_assert_text(scene, "a", "new");
}

static void test_what_is_made_and_removed_is_nothing(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_save(scene, "e/x", "new");
    scene_make(scene, "e/l", S_IFLNK | 0777, "x");
    scene_remove(scene, "e/x");
    scene_remove(scene, "e/l");
    scene_remove(scene, "e");
    g_assert_cmpuint(backlog_totals(scene->cache->backlog).bytes, ==, 0);
    assert_folded(scene, "");
}

static void test_a_rename_aside_becomes_a_link(Scene *scene)
{
    scene_rename(scene, "a", "a~");
    scene_save(scene, "a", "new");
    assert_folded(scene, "link a>a~, put a!");
    g_assert_true(scene_change(scene, 0)->flags & CHANGE_BACKUP);
}

static void test_a_save_with_a_removed_backup_is_one_put(Scene *scene)
{
    scene_rename(scene, "a", "a~");
    scene_save(scene, "a", "new");
    scene_remove(scene, "a~");
    assert_folded(scene, "put a!");
}

static void test_unlink_and_create_are_one_put(Scene *scene)
{
    scene_remove(scene, "a");
    scene_save(scene, "a", "new");
    assert_folded(scene, "put a!");
}

static void test_link_and_unlink_of_a_new_file_are_one_put(Scene *scene)
{
    scene_save(scene, "tmp_obj", "new");
    scene_link(scene, "tmp_obj", "d/object");
    scene_remove(scene, "tmp_obj");
    assert_folded(scene, "put d/object");
}

static void test_a_rewrite_drops_the_writes_before_it(Scene *scene)
{
    scene_append(scene, "a", "more");
    scene_save(scene, "a", "first");
    scene_save(scene, "a", "last");
    g_assert_cmpuint(backlog_totals(scene->cache->backlog).bytes, ==, 4);
    assert_folded(scene, "put a!");
    scene_assert_text(scene, "a", "last");
}

static void test_appends_are_one_patch(Scene *scene)
{
    for (int i = 0; i < 3; i++)
        scene_append(scene, "a", "line\n");
    assert_folded(scene, "patch a");
    g_assert_true(scene_change(scene, 0)->flags & CHANGE_APPENDS);
    g_assert_cmpuint(scene_change(scene, 0)->bytes, ==, 15);
}

static void test_edits_and_a_rename_before_an_unlink_are_dropped(Scene *scene)
{
    scene_append(scene, "a", "more");
    scene_rename(scene, "a", "c");
    scene_chmod(scene, "c", 0600);
    scene_remove(scene, "c");
    assert_folded(scene, "unlink a!");
}

static void test_a_write_stays_while_another_name_shows_it(Scene *scene)
{
    scene_link(scene, "a", "c");
    scene_apply(scene);
    scene_append(scene, "c", "more");
    scene_remove(scene, "c");
    assert_folded(scene, "patch c, unlink c!");
}

static void test_what_was_sent_is_never_folded(Scene *scene)
{
    scene_save(scene, "c", "new");
    scene_rename(scene, "a", "a~");
    scene_send(scene);
    scene_remove(scene, "c");
    scene_save(scene, "a", "new");
    assert_folded(scene, "put c, rename a>a~, unlink c!, put a");
}

static void test_a_failed_save_leaves_the_old_file(Scene *scene)
{
    Node *file = scene_begin_save(scene, "a");
    scene_write(scene, file, "half of it", 0);
    draft_fail(scene->cache, file, -ENOSPC);
    g_assert_cmpint(draft_write(scene->cache, file, "x", 1, 10, 0), ==, -ENOSPC);
    scene_end_save(scene, file);
    g_assert_cmpuint(file->attr.size, ==, scene_attr("a").size);
    assert_folded(scene, "");
}

static void test_a_large_save_leaves_in_pieces_under_a_hidden_name(Scene *scene)
{
    gsize piece = scene->cache->unsent_limit / 4;
    g_autofree char *text = g_strnfill(piece, 'x');
    Node *file = scene_begin_save(scene, "a");
    scene_write(scene, file, text, 0);
    scene_write(scene, file, "end", piece);
    scene_assert_backlog(scene, "put (hidden), patch (hidden)");
    scene_end_save(scene, file);
    scene_assert_names(scene, "", "a b d");
    const Change *last = scene_change(scene, 2);
    g_assert_cmpint(last->kind, ==, CHANGE_RENAME);
    g_assert_cmpstr(last->path, ==, "./a");
    g_assert_cmpuint(last->victim->attr.inode, ==, scene_attr("a").inode);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/fold/temporary-file-chmod-and-rename-are-one-put",
                   test_temporary_file_chmod_and_rename_are_one_put);
    scene_add_test("/fold/what-is-made-and-removed-is-nothing",
                   test_what_is_made_and_removed_is_nothing);
    scene_add_test("/fold/a-rename-aside-becomes-a-link", test_a_rename_aside_becomes_a_link);
    scene_add_test("/fold/a-save-with-a-removed-backup-is-one-put",
                   test_a_save_with_a_removed_backup_is_one_put);
    scene_add_test("/fold/unlink-and-create-are-one-put", test_unlink_and_create_are_one_put);
    scene_add_test("/fold/link-and-unlink-of-a-new-file-are-one-put",
                   test_link_and_unlink_of_a_new_file_are_one_put);
    scene_add_test("/fold/a-rewrite-drops-the-writes-before-it",
                   test_a_rewrite_drops_the_writes_before_it);
    scene_add_test("/fold/appends-are-one-patch", test_appends_are_one_patch);
    scene_add_test("/fold/edits-and-a-rename-before-an-unlink-are-dropped",
                   test_edits_and_a_rename_before_an_unlink_are_dropped);
    scene_add_test("/fold/a-write-stays-while-another-name-shows-it",
                   test_a_write_stays_while_another_name_shows_it);
    scene_add_test("/fold/what-was-sent-is-never-folded", test_what_was_sent_is_never_folded);
    scene_add_test("/fold/a-failed-save-leaves-the-old-file",
                   test_a_failed_save_leaves_the_old_file);
    scene_add_test("/fold/a-large-save-leaves-in-pieces-under-a-hidden-name",
                   test_a_large_save_leaves_in_pieces_under_a_hidden_name);
    return g_test_run();
}
