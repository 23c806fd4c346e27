/* Which changes depend on which, and which leave in the next batch. */
#include "fs/push/order.h"
#include "fs/push/plan.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <gio/gio.h>

static bool depends(const char *later, const char *earlier, ChangeFlags earlier_flags)
{
    g_autofree char *first = g_strdup(earlier);
    g_autofree char *second = g_strdup(later);
    g_autoptr(Order) order = order_new();
    order_add(order, &(Change){.path = first, .flags = earlier_flags}, 1);
    return order_rank(order, &(Change){.path = second}) != 0;
}

static void test_paths_depend_when_one_holds_the_other(void)
{
    g_assert_true(depends("./d", "./d", 0));
    g_assert_true(depends("./d/e/x", "./d", 0));
    g_assert_true(depends("./d", "./d/e/x", 0));
    g_assert_false(depends("./d/x", "./d/y", 0));
    g_assert_false(depends("./dd", "./d", 0));
    g_assert_false(depends("./d/x", "./d", CHANGE_LOOSE));
}

/* `earlier` lists the changes under way that the batch must follow. */
static void assert_plan_after(Scene *scene, PlanKind kind, const char *earlier,
                              const char *expected)
{
    plan_mark_blocked(scene->cache);
    g_auto(Plan) plan = plan_choose(scene->cache, (PlanRequest){kind, G_MAXUINT});
    scene_assert_changes(plan.changes, expected);
    scene_assert_changes(plan.earlier, earlier);
}

static void assert_plan(Scene *scene, PlanKind kind, const char *expected)
{
    assert_plan_after(scene, kind, "", expected);
}

static void test_a_batch_follows_all_that_is_under_way(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_send(scene);
    scene_save(scene, "e/x", "new");
    scene_save(scene, "c", "new");
    assert_plan_after(scene, PLAN_ORDERED, "mkdir e", "put e/x, put c");
}

static void test_a_draft_takes_its_place_when_it_is_closed(Scene *scene)
{
    Node *file = scene_begin_save(scene, "a");
    scene_write(scene, file, "new", 0);
    scene_remove(scene, "b");
    assert_plan(scene, PLAN_ORDERED, "unlink b!");
    scene_end_save(scene, file);
    assert_plan(scene, PLAN_ORDERED, "unlink b!, put a!");
}

static void test_a_refusal_holds_only_what_depends_on_it(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_save(scene, "e/x", "new");
    scene_save(scene, "c", "new");
    Outcome refusal = {scene_change(scene, 0), .error = EACCES, .cause = "Permission denied"};
    backlog_settle(scene->cache->backlog, &refusal, 1, 0, tree_tick(scene->cache->tree));
    assert_plan(scene, PLAN_ORDERED, "put c");
    g_assert_cmpint(scene_change(scene, 1)->blocked, ==, EACCES);

    change_retry(refusal.change);
    assert_plan(scene, PLAN_ORDERED, "put c");
    assert_plan(scene, PLAN_RETRIES, "mkdir e, put e/x");
}

static void test_a_refusal_holds_the_later_changes_under_its_lock(Scene *scene)
{
    scene_save(scene, "a", "new");
    scene_remove(scene, "b");
    scene_save(scene, "c", "new");
    Lock *lock = backlog_new_lock(scene->cache->backlog, false, "./a");
    change_add_lock(scene_change(scene, 0), lock);
    change_add_lock(scene_change(scene, 1), lock);
    lock_unref(lock);
    Outcome refusal = {scene_change(scene, 0), .error = ENOSPC, .cause = "No space"};
    backlog_settle(scene->cache->backlog, &refusal, 1, 0, tree_tick(scene->cache->tree));
    assert_plan(scene, PLAN_ORDERED, "put c");
    g_assert_cmpint(scene_change(scene, 1)->blocked, ==, ENOSPC);
}

/* One change comes from the session `other`, and the rest from that of the fsync. */
static void assert_fsync_plan(Scene *scene, pid_t other, const char *expected)
{
    const pid_t own = G_MAXINT - 1;
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_save(scene, "copied", "new");
    scene_save(scene, "mine", "new");
    scene_save(scene, "e/x", "new");
    for (guint i = 0; i < 4; i++)
        scene_change(scene, i)->sid = i == 1 ? other : own;
    scene_change(scene, 3)->urgency = URGENCY_FSYNC;
    plan_spread_urgency(scene->cache, own);
    assert_plan(scene, PLAN_URGENT, expected);
}

static void test_an_fsync_passes_only_the_unlocked_changes_of_another_session(Scene *scene)
{
    g_autoptr(GSubprocess) leader =
        g_subprocess_new(G_SUBPROCESS_FLAGS_STDIN_PIPE, NULL, "setsid", "cat", NULL);
    pid_t sid = (pid_t)g_ascii_strtoll(g_subprocess_get_identifier(leader), NULL, 10);
    while (getsid(sid) != sid)
        g_usleep(1000);
    assert_fsync_plan(scene, sid, "mkdir e, put mine, put e/x");

    Lock *lock = backlog_new_lock(scene->cache->backlog, true, "./a");
    change_add_lock(scene_change(scene, 1), lock);
    lock_unref(lock);
    plan_spread_urgency(scene->cache, scene_change(scene, 0)->sid);
    assert_plan(scene, PLAN_URGENT, "mkdir e, put copied, put mine, put e/x");
    g_assert_true(g_subprocess_communicate_utf8(leader, "", NULL, NULL, NULL, NULL));
}

static void test_an_fsync_follows_a_session_that_has_ended(Scene *scene)
{
    assert_fsync_plan(scene, G_MAXINT, "mkdir e, put copied, put mine, put e/x");
}

static void test_a_rename_aside_waits_for_its_successor(Scene *scene)
{
    scene_rename(scene, "a", "a~");
    Change *backup = scene_change(scene, 0);
    g_assert_cmpint(backup->not_before, >, 0);
    backup->not_before = g_get_monotonic_time() + G_TIME_SPAN_HOUR;
    assert_plan(scene, PLAN_ORDERED, "");
    backup->not_before = 1;
    assert_plan(scene, PLAN_ORDERED, "rename a>a~");

    Node *successor = scene_begin_save(scene, "a");
    assert_plan(scene, PLAN_ORDERED, "");
    scene_end_save(scene, successor);
    assert_plan(scene, PLAN_ORDERED, "link a>a~, put a!");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plan/paths-depend-when-one-holds-the-other",
                    test_paths_depend_when_one_holds_the_other);
    scene_add_test("/plan/a-batch-follows-all-that-is-under-way",
                   test_a_batch_follows_all_that_is_under_way);
    scene_add_test("/plan/a-draft-takes-its-place-when-it-is-closed",
                   test_a_draft_takes_its_place_when_it_is_closed);
    scene_add_test("/plan/a-refusal-holds-only-what-depends-on-it",
                   test_a_refusal_holds_only_what_depends_on_it);
    scene_add_test("/plan/a-refusal-holds-the-later-changes-under-its-lock",
                   test_a_refusal_holds_the_later_changes_under_its_lock);
    scene_add_test("/plan/an-fsync-passes-only-the-unlocked-changes-of-another-session",
                   test_an_fsync_passes_only_the_unlocked_changes_of_another_session);
    scene_add_test("/plan/an-fsync-follows-a-session-that-has-ended",
                   test_an_fsync_follows_a_session_that_has_ended);
    scene_add_test("/plan/a-rename-aside-waits-for-its-successor",
                   test_a_rename_aside_waits_for_its_successor);
    return g_test_run();
}
