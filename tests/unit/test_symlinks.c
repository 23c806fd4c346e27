/* Which symlink targets are shown, and how absolute ones are translated. */
#include "fs/mount/symlink_rules.h"

static const SymlinkRules RULES = {"/mnt/box", "/workspace", "/data/w"};

static void assert_shown(const SymlinkRules *rules, const char *target, guint depth,
                         const char *expected)
{
    g_autofree char *shown = symlink_shown(rules, target, depth);
    g_assert_cmpstr(shown, ==, expected);
}

static void assert_stored(const SymlinkRules *rules, const char *target, const char *expected)
{
    g_autofree char *stored = symlink_stored(rules, target);
    g_assert_cmpstr(stored, ==, expected);
}

static void test_a_target_may_climb_only_to_the_root(void)
{
    assert_shown(&RULES, ".././/../a", 2, ".././/../a");
    assert_shown(&RULES, ".././/../a", 1, NULL);
    assert_shown(&RULES, "..", 0, NULL);
    assert_shown(&RULES, ".../..a", 0, ".../..a");
}

static void test_a_target_may_not_climb_after_a_name(void)
{
    assert_shown(&RULES, "a/..", 5, NULL);
    assert_shown(&RULES, "/workspace/a/../b", 5, NULL);
}

static void test_absolute_targets_inside_are_translated(void)
{
    assert_shown(&RULES, "/workspace", 0, "/mnt/box");
    assert_shown(&RULES, "/data/w/a", 0, "/mnt/box/a");
    assert_stored(&RULES, "/mnt/box/a", "/workspace/a");
    assert_stored(&RULES, "/mnt/boxes/a", "/mnt/boxes/a");

    const SymlinkRules whole = {"/mnt/box", "/", "/"};
    assert_shown(&whole, "/etc", 0, "/mnt/box/etc");
    assert_stored(&whole, "/mnt/box/etc", "/etc");
    assert_stored(&whole, "/mnt/box", "/");
}

static void test_targets_outside_are_shown_only_on_request(void)
{
    SymlinkRules unsafe = RULES;
    unsafe.unsafe = true;
    const char *const outside[] = {"/", "/workspace2/a", "/workspace/../a", "/mnt/box/a",
                                   "../../a"};
    for (gsize i = 0; i < G_N_ELEMENTS(outside); i++) {
        assert_shown(&RULES, outside[i], 1, NULL);
        assert_shown(&unsafe, outside[i], 1, outside[i]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/symlinks/a-target-may-climb-only-to-the-root",
                    test_a_target_may_climb_only_to_the_root);
    g_test_add_func("/symlinks/a-target-may-not-climb-after-a-name",
                    test_a_target_may_not_climb_after_a_name);
    g_test_add_func("/symlinks/absolute-targets-inside-are-translated",
                    test_absolute_targets_inside_are_translated);
    g_test_add_func("/symlinks/targets-outside-are-shown-only-on-request",
                    test_targets_outside_are_shown_only_on_request);
    return g_test_run();
}
