/* Replies of scan.sh that no honest sandbox would send. */
#include "fs/pull/listings/scan.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <string.h>

/* A scan's first records, up to the root's own, in the section that `tag` begins. */
static GString *begin_reply(char tag)
{
    GString *reply = g_string_new(NULL);
    g_string_printf(reply, "T 2000\nV 1\n%c\n0 d 755 2 1 2 0 9.0 9.0 o: .\n", tag);
    return reply;
}

static void add_entry(GString *reply, char type, const char *text)
{
    g_string_append_printf(reply, "1 %c 755 1 1 %u 0 9.0 9.0 o: %s\n", type, g_str_hash(text),
                           text);
}

/* Returns what a wait on the root ends with. */
static int take_reply(Scene *scene, GString *text)
{
    gsize size = g_string_append(text, "E\n")->len;
    g_autoptr(GBytes) reply = g_bytes_new(g_strdelimit(text->str, "\n", '\0'), size);
    Session *session = session_new(scene->cache, &(Carrier){0}, 0, NULL);
    Scan *scan = scan_new(session, 0);
    scan_add(scan, scene_node(scene, ""), true);
    scan_take(scan, reply, scan_tick(scan));
    int result = session_failure(session, scene_node(scene, ""));
    scan_free(scan);
    session_free(session);
    return result;
}

static void test_a_name_that_leaves_its_directory_fails_the_listing(Scene *scene)
{
    const char *const entries[] = {"f../", "f./", "f/", "fx/y", "d./..", "d./x/y", "d/etc", "d./"};
    for (gsize i = 0; i < G_N_ELEMENTS(entries); i++) {
        g_autoptr(GString) reply = begin_reply('W');
        add_entry(reply, entries[i][0], entries[i] + 1);
        g_assert_cmpint(take_reply(scene, reply), ==, -EIO);
        scene_assert_names(scene, "", "a b d");
    }
    g_autoptr(GString) reply = begin_reply('W');
    add_entry(reply, 'f', ".../");
    g_assert_cmpint(take_reply(scene, reply), ==, 0);
    scene_assert_names(scene, "", "...");
}

/* Room is made by the average cost of an entry, so the cap is not exact. */
static void assert_near_cap(const Scene *scene)
{
    g_assert_cmpuint(tree_used(scene->cache->tree), <=, 2 * tree_capacity(scene->cache->tree));
}

static void test_lists_of_changes_cannot_outgrow_the_cap(Scene *scene)
{
    for (int round = 0; round < 20; round++) {
        g_autoptr(GString) reply = begin_reply(round ? 'D' : 'W');
        for (int i = 0; i < 100; i++) {
            g_autofree char *text = g_strdup_printf("%d-%d/", round, i);
            add_entry(reply, 'f', text);
        }
        take_reply(scene, reply);
        assert_near_cap(scene);
    }
}

static void test_long_targets_cannot_outgrow_the_cap(Scene *scene)
{
    g_autoptr(GString) reply = begin_reply('W');
    g_autofree char *target = g_strnfill(PATH_MAX - 1, 'x');
    for (int i = 0; i < 100; i++) {
        g_autofree char *text = g_strdup_printf("%d/%s", i, target);
        add_entry(reply, 'l', text);
    }
    take_reply(scene, reply);
    assert_near_cap(scene);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/scan/a-name-that-leaves-its-directory-fails-the-listing",
                   test_a_name_that_leaves_its_directory_fails_the_listing);
    scene_add_test("/scan/lists-of-changes-cannot-outgrow-the-cap",
                   test_lists_of_changes_cannot_outgrow_the_cap);
    scene_add_test("/scan/long-targets-cannot-outgrow-the-cap",
                   test_long_targets_cannot_outgrow_the_cap);
    return g_test_run();
}
