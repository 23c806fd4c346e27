/* When batches leave, and what barriers make of their outcomes. */
#include "fs/push/barrier.h"
#include "tests/unit/rig.h"

#include <errno.h>

static void save(Rig *rig, const char *path)
{
    scene_save(rig->scene, path, "text");
    push_soon(rig->pusher);
}

static void hold(Rig *rig, const char *path)
{
    save(rig, path);
    push_now(rig->pusher);
    rig_judge(rig, EACCES);
}

static void test_a_burst_of_changes_is_one_call(Rig *rig)
{
    save(rig, "x");
    rig_assert_calls(rig, 2 * MILLISECOND, 0);
    save(rig, "y");
    rig_assert_calls(rig, 100 * MILLISECOND, 1);
    rig_judge(rig, 0);
    scene_assert_backlog(rig->scene, "");
}

static void test_a_file_renamed_aside_waits_for_its_successor(Rig *rig)
{
    scene_rename(rig->scene, "a", "a~");
    push_soon(rig->pusher);
    rig_assert_calls(rig, 2 * SECOND, 0);
    save(rig, "a");
    rig_assert_calls(rig, 100 * MILLISECOND, 1);
    rig_assert_batch(rig, "link a>a~, put a!");
}

static void test_without_a_successor_the_rename_leaves_in_the_end(Rig *rig)
{
    scene_rename(rig->scene, "a", "a~");
    push_soon(rig->pusher);
    rig_assert_calls(rig, 4 * SECOND, 1);
    rig_assert_batch(rig, "rename a>a~");
}

static void test_a_file_that_stays_open_leaves_every_few_seconds(Rig *rig)
{
    Node *log = scene_begin_save(rig->scene, "log");
    scene_write(rig->scene, log, "line", 0);
    push_soon(rig->pusher);
    rig_assert_calls(rig, 2 * SECOND, 0);
    rig_assert_calls(rig, 2 * SECOND, 1);
    rig_judge(rig, 0);
    scene_end_save(rig->scene, log);
}

static void test_a_held_change_is_tried_again_only_while_the_mount_is_used(Rig *rig)
{
    hold(rig, "x");
    rig_assert_calls(rig, 120 * SECOND, 0);
    push_note_use(rig->pusher);
    rig_judge(rig, 0);
    scene_assert_backlog(rig->scene, "");
}

static void test_a_barrier_waits_only_for_earlier_changes(Rig *rig)
{
    Barrier barrier = {.general = true};
    save(rig, "x");
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, NULL), ==, MUST_WAIT);
    save(rig, "later");
    rig_judge(rig, 0);
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, NULL), ==, 0);
    scene_assert_backlog(rig->scene, "put later");
}

static void test_a_barrier_tries_a_held_change_once_and_names_it(Rig *rig)
{
    Barrier barrier = {.general = true};
    const Change *refused = NULL;
    hold(rig, "x");
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, &refused), ==, MUST_WAIT);
    rig_judge(rig, EACCES);
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, &refused), ==, -EACCES);
    g_assert_cmpstr(refused->path, ==, "./x");
}

static void test_an_fsync_passes_a_held_change_of_another_file(Rig *rig)
{
    hold(rig, "x");
    save(rig, "y");
    Barrier barrier = {.file = scene_node(rig->scene, "y")->id, .durable = true};
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, NULL), ==, MUST_WAIT);
    rig_assert_batch(rig, "put y");
    g_assert_true(scene_change(rig->scene, 1)->durable);
    rig_judge(rig, 0);
    g_assert_cmpint(barrier_check(rig->pusher, &barrier, NULL), ==, 0);
}

static void test_a_barrier_fails_at_once_when_the_sandbox_is_gone(Rig *rig)
{
    save(rig, "x");
    rig->health.state = CONNECTION_GONE;
    g_assert_cmpint(barrier_check(rig->pusher, &(Barrier){.general = true}, NULL), ==, -EHOSTDOWN);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_add_test("/push/a-burst-of-changes-is-one-call", test_a_burst_of_changes_is_one_call);
    rig_add_test("/push/a-file-renamed-aside-waits-for-its-successor",
                 test_a_file_renamed_aside_waits_for_its_successor);
    rig_add_test("/push/without-a-successor-the-rename-leaves-in-the-end",
                 test_without_a_successor_the_rename_leaves_in_the_end);
    rig_add_test("/push/a-file-that-stays-open-leaves-every-few-seconds",
                 test_a_file_that_stays_open_leaves_every_few_seconds);
    rig_add_test("/push/a-held-change-is-tried-again-only-while-the-mount-is-used",
                 test_a_held_change_is_tried_again_only_while_the_mount_is_used);
    rig_add_test("/push/a-barrier-waits-only-for-earlier-changes",
                 test_a_barrier_waits_only_for_earlier_changes);
    rig_add_test("/push/a-barrier-tries-a-held-change-once-and-names-it",
                 test_a_barrier_tries_a_held_change_once_and_names_it);
    rig_add_test("/push/an-fsync-passes-a-held-change-of-another-file",
                 test_an_fsync_passes_a_held_change_of_another_file);
    rig_add_test("/push/a-barrier-fails-at-once-when-the-sandbox-is-gone",
                 test_a_barrier_fails_at_once_when_the_sandbox_is_gone);
    return g_test_run();
}
