/* Which changes depend on which, and which leave in the next batch. */
#include "fs/push/order.h"
#include "fs/push/plan.h"
#include "tests/unit/scene.h"

#include <errno.h>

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

static void test_a_git_lock_stands_for_its_repository(void)
{
    g_assert_true(depends("./r/.git/refs/heads/main.lock", "./r/.git/objects/ab/cd", 0));
    g_assert_false(depends("./r/.git/index.lock", "./r/README", 0));
    g_assert_false(depends("./r/Cargo.lock", "./r/.git/objects/ab/cd", 0));
}

static void assert_plan(Scene *scene, PlanFilter filter, const char *expected)
{
    plan_mark_stuck(scene->cache);
    g_autoptr(GPtrArray) changes = plan_choose(scene->cache, filter).changes;
    scene_assert_changes(changes, expected);
}

static void test_a_change_waits_for_the_batch_that_it_depends_on(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_send(scene);
    scene_save(scene, "e/x", "new");
    scene_link(scene, "e/x", "other-name");
    scene_save(scene, "c", "new");
    assert_plan(scene, (PlanFilter){0}, "put c");
}

static void test_a_draft_stays_until_it_is_closed(Scene *scene)
{
    Node *file = scene_begin_save(scene, "a");
    scene_write(scene, file, "new", 0);
    scene_remove(scene, "b");
    assert_plan(scene, (PlanFilter){0}, "unlink b!");
    scene_end_save(scene, file);
    assert_plan(scene, (PlanFilter){0}, "put a!, unlink b!");
}

static void test_a_refusal_holds_only_what_depends_on_it(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_save(scene, "e/x", "new");
    scene_save(scene, "c", "new");
    Outcome refusal = {scene_change(scene, 0), .error = EACCES, .cause = "Permission denied"};
    backlog_settle(scene->cache->backlog, &refusal, 1, 0, tree_tick(scene->cache->tree));
    assert_plan(scene, (PlanFilter){.retries = true}, "put c");
    g_assert_cmpint(scene_change(scene, 1)->stuck, ==, EACCES);

    change_retry(refusal.change);
    assert_plan(scene, (PlanFilter){0}, "put c");
    assert_plan(scene, (PlanFilter){.retries = true}, "mkdir e, put e/x, put c");
}

static void test_urgency_reaches_what_a_change_depends_on(Scene *scene)
{
    scene_make(scene, "e", S_IFDIR | 0755, NULL);
    scene_save(scene, "c", "new");
    scene_save(scene, "e/x", "new");
    scene_change(scene, 2)->urgency = URGENCY_FSYNC;
    plan_spread_urgency(scene->cache);
    assert_plan(scene, (PlanFilter){.only_urgent = true}, "mkdir e, put e/x");
}

static void test_a_rename_successor_waits_for_its_successor(Scene *scene)
{
    scene_rename(scene, "a", "a~");
    Change *backup = scene_change(scene, 0);
    g_assert_cmpint(backup->not_before, >, 0);
    backup->not_before = g_get_monotonic_time() + G_TIME_SPAN_HOUR;
    assert_plan(scene, (PlanFilter){0}, "");
    backup->not_before = 1;
    assert_plan(scene, (PlanFilter){0}, "rename a>a~");

    Node *successor = scene_begin_save(scene, "a");
    assert_plan(scene, (PlanFilter){0}, "");
    scene_end_save(scene, successor);
    assert_plan(scene, (PlanFilter){0}, "link a>a~, put a!");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plan/paths-depend-when-one-holds-the-other",
                    test_paths_depend_when_one_holds_the_other);
    g_test_add_func("/plan/a-git-lock-stands-for-its-repository",
                    test_a_git_lock_stands_for_its_repository);
    scene_add_test("/plan/a-change-waits-for-the-batch-that-it-depends-on",
                   test_a_change_waits_for_the_batch_that_it_depends_on);
    scene_add_test("/plan/a-draft-stays-until-it-is-closed", test_a_draft_stays_until_it_is_closed);
    scene_add_test("/plan/a-refusal-holds-only-what-depends-on-it",
                   test_a_refusal_holds_only_what_depends_on_it);
    scene_add_test("/plan/urgency-reaches-what-a-change-depends-on",
                   test_urgency_reaches_what_a_change_depends_on);
    scene_add_test("/plan/a-rename-aside-waits-for-its-successor",
                   test_a_rename_successor_waits_for_its_successor);
    return g_test_run();
}
