/* The command line of islofs. */
#include "fs/base/clock.h"
#include "fs/cli/options.h"
#include "fs/daemon/mountpoint.h"

#include <string.h>

static bool parse(Options *options, const char *arguments, GError **error)
{
    g_autofree char *line = g_strconcat("islofs -o cli=/bin/sh ", arguments, NULL);
    g_auto(GStrv) argv = g_strsplit(line, " ", -1);
    return options_parse(options, argv, error);
}

static void test_sizes_take_binary_units(void)
{
    const struct {
        const char *text;
        guint64 bytes;
    } sizes[] = {{"17", 17}, {"512k", 512 << 10}, {"64MiB", 64 << 20}, {"1.5G", 3U << 29}};
    guint64 bytes = 0;
    for (gsize i = 0; i < G_N_ELEMENTS(sizes); i++) {
        g_assert_true(options_parse_size(sizes[i].text, &bytes));
        g_assert_cmpuint(bytes, ==, sizes[i].bytes);
    }
    const char *const invalid[] = {"", ".", "G", "-1", "1e9", "1.2.3", "1GG", "1 G", "99999999T"};
    for (gsize i = 0; i < G_N_ELEMENTS(invalid); i++)
        g_assert_false(options_parse_size(invalid[i], &bytes));
}

static void test_the_defaults_are_those_of_the_manual(void)
{
    g_auto(Options) options = {0};
    g_assert_true(parse(&options, "box /", NULL));
    g_assert_cmpint(options.action, ==, ACTION_MOUNT);
    g_assert_cmpstr(options.directory, ==, "/workspace");
    g_assert_cmpint(options.ttl, ==, 2 * SECOND);
    g_assert_cmpint(options.timeout, ==, 30 * SECOND);
    g_assert_cmpuint(options.cache_size, ==, 1 << 30);
    g_assert_cmpuint(options.attr_cache_size, ==, 64 << 20);
}

static void test_only_safe_options_reach_libfuse(void)
{
    g_auto(Options) options = {0};
    g_assert_true(
        parse(&options, "box:app/ / -oro,ttl=0.5 -o dev,suid,_netdev,x-a=b,inline,noexec", NULL));
    g_assert_cmpstr(options.fuse->str, ==, ",ro,noexec");
    g_assert_cmpstr(options.directory, ==, "/workspace/app");
    g_assert_cmpint(options.ttl, ==, SECOND / 2);
    g_assert_true(options.inline_bytes);
}

static void test_a_refusal_names_what_is_wrong(void)
{
    const char *const cases[][2] = {
        {"box", "MOUNTPOINT"},
        {"status", "islofs --status"},
        {"check no-such-folder", "islofs --check"},
        {"a_b /", "a_b"},
        {"box / -o ttl=-1", "ttl=-1"},
        {"box / -o timeout=0", "timeout=0"},
        {"box / -o cache_size=1k", "cache_size=1k"},
        {"box / -o sync=no", "sync=no"},
        {"box / -o cli=/dev/null/islo", "/dev/null/islo"},
        {"--sync --unmount /", "one of"},
        {"--sync --json /", "--json"},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Options) options = {0};
        g_autoptr(GError) error = NULL;
        g_assert_false(parse(&options, cases[i][0], &error));
        g_assert_nonnull(strstr(error->message, cases[i][1]));
    }
}

static bool blames_apparmor(const char *message, const char *profile)
{
    g_autoptr(GError) error = g_error_new_literal(G_FILE_ERROR, G_FILE_ERROR_FAILED, message);
    mountpoint_explain_refusal(error, profile);
    return strstr(error->message, "AppArmor") != NULL;
}

static void test_a_refused_mount_point_names_apparmor(void)
{
    const char *denied = "cannot mount at /srv/a: fusermount3: mount failed: Permission denied";
    g_assert_true(blames_apparmor(denied, "/"));
    g_assert_false(blames_apparmor(denied, "/dev/null/profile"));
    g_assert_false(blames_apparmor("fuse: failed to open /dev/fuse: Permission denied", "/"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/options/sizes-take-binary-units", test_sizes_take_binary_units);
    g_test_add_func("/options/the-defaults-are-those-of-the-manual",
                    test_the_defaults_are_those_of_the_manual);
    g_test_add_func("/options/only-safe-options-reach-libfuse",
                    test_only_safe_options_reach_libfuse);
    g_test_add_func("/options/a-refusal-names-what-is-wrong", test_a_refusal_names_what_is_wrong);
    g_test_add_func("/options/a-refused-mount-point-names-apparmor",
                    test_a_refused_mount_point_names_apparmor);
    return g_test_run();
}
