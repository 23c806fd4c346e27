/* The steps that a change compiles to, and what becomes of it after each kind of report. */
#include "cache/write/draft.h"
#include "cache/write/open_file.h"
#include "fs/push/compile.h"
#include "fs/push/decide.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <string.h>

/* A file that the sandbox has written since the mount listed it, with an inode of its own. */
#define THEIR_FILE "f 644 1 1 99999 7 2000.0 2000.0 o: "
#define THEIR_FOLDER "d 755 2 1 99999 4096 2000.0 2000.0 o: "
#define THEIR_DIGEST "0123456789abcdef0123456789abcdef"

/* `expected` has each step's operation, its path and those of its flags that are among "aikx". */
static void assert_steps(Scene *scene, const char *expected)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    g_autoptr(GPtrArray) earlier = g_ptr_array_new();
    g_auto(StepList) list = compile_changes(scene->cache->backlog, earlier, changes);
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < list.steps->len; i++) {
        const Step *step = &g_array_index(list.steps, Step, i);
        g_string_append_printf(text, "%s%s %s", i ? ", " : "", step->operation,
                               change_shown_path(step->path));
        for (const char *flag = "aikx"; *flag; flag++) {
            if (strchr(step->flags, *flag))
                g_string_append_printf(text, " -%c", *flag);
        }
    }
    g_assert_cmpstr(text->str, ==, expected);
}

/* Sends the backlog, and answers with a ledger that stops at its first change. In `records`, #
 * stands for that change's number, @ for the file `a` as it was listed, and a newline for a NUL. */
static void report(Scene *scene, const char *records)
{
    Attr a = scene_attr("a");
    g_autofree char *number = g_strdup_printf("%" G_GUINT64_FORMAT, scene_change(scene, 0)->number);
    g_autofree char *listed = g_strdup_printf("f 644 1 1 %" G_GUINT64_FORMAT, a.inode);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "V 1\nH " LEDGER_FORMAT "\n%s\nZ stopped\n", records);
    g_string_replace(text, "#", number, 0);
    g_string_replace(text, "@", listed, 0);
    g_strdelimit(text->str, "\n", '\0');
    g_autoptr(GBytes) reply = g_string_free_to_bytes(text);
    scene_send(scene);
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    g_auto(Ledger) ledger = ledger_read(reply, changes);
    g_assert_cmpint(ledger.state, ==, LEDGER_ENDED);
    g_autoptr(GArray) outcomes = decide_rest(scene->cache, &ledger, G_MAXUINT64);
    backlog_settle(scene->cache->backlog, (const Outcome *)(gconstpointer)outcomes->data,
                   outcomes->len, 0, tree_tick(scene->cache->tree));
}

static void report_digest(Scene *scene, const char *look, const char *bytes)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_MD5, bytes, -1);
    g_autofree char *records = g_strdup_printf("%s %s", look, digest);
    report(scene, records);
}

static void assert_held(Scene *scene, int error)
{
    g_assert_cmpint(scene_change(scene, 0)->state, ==, CHANGE_HELD);
    g_assert_cmpint(scene_change(scene, 0)->error, ==, error);
}

static void patch(Scene *scene, bool is_cached, ChangeFlags flags)
{
    Node *file = scene_node(scene, "a");
    if (is_cached)
        g_assert_cmpint(content_fill(cache_content(scene->cache, file), SCENE_OLD_TEXT,
                                     strlen(SCENE_OLD_TEXT), 0),
                        ==, 0);
    open_file_acquire(scene->cache, file, true);
    g_assert_cmpint(draft_write(scene->cache, file, "X", 1, 1, flags), ==, 0);
    scene_end_save(scene, file);
}

static void test_a_save_over_their_write_keeps_their_version(Scene *scene)
{
    scene_save(scene, "a", "new");
    assert_steps(scene, "put a -i");
    report(scene, "L # 0 " THEIR_FILE);
    assert_steps(scene, "put a -i -k");
}

static void test_the_same_bytes_need_no_copy(Scene *scene)
{
    scene_save(scene, "new", "1234567");
    report_digest(scene, "L # 0 " THEIR_FILE "\nD", "1234567");
    assert_steps(scene, "put new");
}

static void test_a_save_of_a_file_that_they_hold_open_goes_in_place(Scene *scene)
{
    scene_save(scene, "a", "new");
    report(scene, "L # 1 @ 3 1000.0 1000.0 o: \nC Text file busy");
    assert_steps(scene, "write a");
}

static void test_a_save_by_rename_stays_a_rename(Scene *scene)
{
    scene_save(scene, "a.tmp", "new");
    scene_rename(scene, "a.tmp", "a");
    assert_steps(scene, "put a");
}

static void test_a_patch_over_their_write_becomes_our_whole_version(Scene *scene)
{
    patch(scene, true, 0);
    assert_steps(scene, "write a");
    report(scene, "L # 0 @ 7 2000.0 2000.0 o: ");
    assert_steps(scene, "put a -i -k");
    scene_assert_text(scene, "a", "oXd");
}

static void test_such_a_patch_is_held_without_the_cached_bytes(Scene *scene)
{
    patch(scene, false, 0);
    report(scene, "L # 0 @ 7 2000.0 2000.0 o: ");
    assert_held(scene, ESTALE);
}

static void test_a_patch_for_an_older_version_is_held(Scene *scene)
{
    patch(scene, true, CHANGE_OVER_UNSEEN | CHANGE_OVER_UNSEEN_AFTER_READ);
    report(scene, "L # 0 @ 3 1000.0 1000.0 o: ");
    assert_held(scene, ESTALE);
}

static void test_their_touch_is_no_write(Scene *scene)
{
    patch(scene, true, 0);
    report_digest(scene, "L # 0 @ 3 2000.0 2000.0 o: \nD", SCENE_OLD_TEXT);
    assert_steps(scene, "write a");
}

static void test_an_append_follows_their_write(Scene *scene)
{
    scene_append(scene, "a", "more");
    report(scene, "L # 0 " THEIR_FILE);
    assert_steps(scene, "write a -a");
}

static void test_a_removal_keeps_their_write(Scene *scene)
{
    scene_remove(scene, "a");
    report(scene, "L # 0 " THEIR_FILE);
    assert_steps(scene, "remove a -k");
}

static void test_what_both_sides_did_is_done(Scene *scene)
{
    scene_remove(scene, "a");
    report(scene, "L # 0 -");
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    report(scene, "L # 0 " THEIR_FOLDER);
    scene_assert_backlog(scene, "");
}

static void test_a_missing_folder_is_made_again(Scene *scene)
{
    scene_list(scene, "d", "");
    scene_save(scene, "d/x", "new");
    report(scene, "L # 1 -\nC No such file or directory");
    assert_steps(scene, "mkdir d -x, put d/x");
}

static void test_an_rmdir_that_an_fsync_depends_on_may_find_the_folder_filled(Scene *scene)
{
    scene_list(scene, "d", "");
    scene_remove(scene, "d");
    scene_change(scene, 0)->urgency = URGENCY_FSYNC;
    assert_steps(scene, "rmdir d -x");
    scene_change(scene, 0)->has_caller = true;
    assert_steps(scene, "rmdir d");
}

static void test_a_refusal_is_held(Scene *scene)
{
    scene_save(scene, "new", "text");
    report(scene, "L # 1 -\nC 13");
    assert_held(scene, EACCES);
}

static void test_a_report_from_behind_an_undone_change_is_ignored(Scene *scene)
{
    scene_remove(scene, "a");
    scene_chmod(scene, "b", 0600);
    scene_make(scene, "a", S_IFDIR | 0755, NULL);
    g_autofree char *records =
        g_strdup_printf("L # 0 " THEIR_FILE "\nL %" G_GUINT64_FORMAT " 0 " THEIR_FILE,
                        scene_change(scene, 2)->number);
    report(scene, records);
    assert_steps(scene, "remove a -k, attr b, mkdir a");
}

static void interrupt_append(Scene *scene)
{
    scene_append(scene, "a", "more");
    report(scene, "B # @ 3 1000.0 1000.0 o: \nI");
    g_assert_true(scene_change(scene, 0)->flags & CHANGE_DOUBTFUL);
}

static void test_an_interrupted_append_goes_on_after_what_arrived(Scene *scene)
{
    interrupt_append(scene);
    report_digest(scene, "L # 0 @ 5 2000.0 2000.0 o: \nP", "mo");
    g_assert_cmpint(scene_change(scene, 0)->error, ==, 0);
    g_assert_cmpuint(scene_change(scene, 0)->arrived, ==, 2);
}

static void test_an_interrupted_append_is_held_if_nothing_tells(Scene *scene)
{
    interrupt_append(scene);
    report(scene, "L # 0 @ 9 2000.0 2000.0 o: \nP " THEIR_DIGEST);
    assert_held(scene, EIO);
}

static void test_a_later_append_in_doubt_is_not_taken_for_theirs(Scene *scene)
{
    scene_append(scene, "a", "one");
    scene_chmod(scene, "b", 0600);
    scene_append(scene, "a", "two");
    for (guint i = 0; i < 3; i++)
        scene_change(scene, i)->flags |= CHANGE_DOUBTFUL;
    report_digest(scene, "L # 0 @ 9 2000.0 2000.0 o: \nP", "one");
    assert_held(scene, EIO);
}

static void test_no_more_can_arrive_than_was_written(Scene *scene)
{
    scene_append(scene, "a", "more");
    report(scene, "B # @ 3 1000.0 1000.0 o: \nA 999999\nE @ 7 2000.0 2000.0 o: \nC 28");
    g_assert_cmpuint(scene_change(scene, 0)->arrived, ==, 4);
}

static void test_a_file_that_never_holds_still_is_held_in_the_end(Scene *scene)
{
    scene_save(scene, "new", "text");
    for (int tries = 0; scene_change(scene, 0)->state != CHANGE_HELD; tries++) {
        g_assert_cmpint(tries, <, 100);
        report(scene, tries % 2 ? "L # 0 -" : "L # 0 " THEIR_FILE);
    }
    assert_held(scene, EIO);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/decide/a-save-over-their-write-keeps-their-version",
                   test_a_save_over_their_write_keeps_their_version);
    scene_add_test("/decide/the-same-bytes-need-no-copy", test_the_same_bytes_need_no_copy);
    scene_add_test("/decide/a-save-of-a-file-that-they-hold-open-goes-in-place",
                   test_a_save_of_a_file_that_they_hold_open_goes_in_place);
    scene_add_test("/decide/a-save-by-rename-stays-a-rename", test_a_save_by_rename_stays_a_rename);
    scene_add_test("/decide/a-patch-over-their-write-becomes-our-whole-version",
                   test_a_patch_over_their_write_becomes_our_whole_version);
    scene_add_test("/decide/such-a-patch-is-held-without-the-cached-bytes",
                   test_such_a_patch_is_held_without_the_cached_bytes);
    scene_add_test("/decide/a-patch-for-an-older-version-is-held",
                   test_a_patch_for_an_older_version_is_held);
    scene_add_test("/decide/their-touch-is-no-write", test_their_touch_is_no_write);
    scene_add_test("/decide/an-append-follows-their-write", test_an_append_follows_their_write);
    scene_add_test("/decide/a-removal-keeps-their-write", test_a_removal_keeps_their_write);
    scene_add_test("/decide/what-both-sides-did-is-done", test_what_both_sides_did_is_done);
    scene_add_test("/decide/a-missing-folder-is-made-again", test_a_missing_folder_is_made_again);
    scene_add_test("/decide/an-rmdir-that-an-fsync-depends-on-may-find-the-folder-filled",
                   test_an_rmdir_that_an_fsync_depends_on_may_find_the_folder_filled);
    scene_add_test("/decide/a-refusal-is-held", test_a_refusal_is_held);
    scene_add_test("/decide/a-report-from-behind-an-undone-change-is-ignored",
                   test_a_report_from_behind_an_undone_change_is_ignored);
    scene_add_test("/decide/an-interrupted-append-goes-on-after-what-arrived",
                   test_an_interrupted_append_goes_on_after_what_arrived);
    scene_add_test("/decide/an-interrupted-append-is-held-if-nothing-tells",
                   test_an_interrupted_append_is_held_if_nothing_tells);
    scene_add_test("/decide/a-later-append-in-doubt-is-not-taken-for-theirs",
                   test_a_later_append_in_doubt_is_not_taken_for_theirs);
    scene_add_test("/decide/no-more-can-arrive-than-was-written",
                   test_no_more_can_arrive_than_was_written);
    scene_add_test("/decide/a-file-that-never-holds-still-is-held-in-the-end",
                   test_a_file_that_never_holds_still_is_held_in_the_end);
    return g_test_run();
}
