/* What the sandbox reports is taken in, unless a change of ours is newer. */
#include "cache/tree/merge.h"
#include "tests/unit/scene.h"

#include <errno.h>

static Listing listing_of(Scene *scene, const Found *found, guint count, bool complete)
{
    return (Listing){scene_attr("/"), found, count, complete, tree_tick(scene->cache->tree),
                     SCENE_OLD_TIME};
}

static void merge_root(Scene *scene, Listing listing)
{
    merge_listing(scene->cache->tree, scene_node(scene, ""), &listing, NULL);
}

static void change_each_name(Scene *scene)
{
    scene_save(scene, "a", "newer");
    scene_remove(scene, "b");
    scene_save(scene, "c", "made");
    scene_rename(scene, "d", "e");
}

static void assert_changes_stand(Scene *scene)
{
    scene_assert_names(scene, "", "a c e theirs");
    scene_assert_text(scene, "a", "newer");
    scene_assert_text(scene, "c", "made");
}

static void test_a_listing_does_not_undo_pending_changes(Scene *scene)
{
    change_each_name(scene);
    scene_list(scene, "", "a b d/ theirs");
    assert_changes_stand(scene);
}

static void test_a_listing_that_raced_changes_does_not_undo_them(Scene *scene)
{
    change_each_name(scene);
    guint64 began = tree_tick(scene->cache->tree);
    scene_apply(scene);
    scene_list_at(scene, "", "a b d/ theirs", began);
    assert_changes_stand(scene);

    scene_list(scene, "", "b");
    scene_assert_names(scene, "", "b");
}

static void test_a_raced_removal_stands_after_eviction(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    guint64 began = tree_tick(tree);
    scene_remove(scene, "b");
    scene_apply(scene);
    tree_make_room(tree, tree_capacity(tree));
    scene_list_at(scene, "", "a b d/", began);
    g_assert_null(scene_node(scene, "b"));
}

static void test_an_older_listing_does_not_replace_a_newer(Scene *scene)
{
    guint64 began = tree_tick(scene->cache->tree);
    scene_list(scene, "", "newer");
    scene_list_at(scene, "", "older", began);
    scene_assert_names(scene, "", "newer");
}

static void test_a_moved_ctime_drops_the_cached_bytes(Scene *scene)
{
    Content *content = cache_content(scene->cache, scene_node(scene, "a"));
    g_assert_cmpint(content_fill(content, SCENE_OLD_TEXT, 3, 0), ==, 0);
    Found found = {"a", "", scene_attr("a")};
    merge_root(scene, listing_of(scene, &found, 1, false));
    scene_assert_text(scene, "a", SCENE_OLD_TEXT);

    found.attr.ctime.tv_nsec++;
    merge_root(scene, listing_of(scene, &found, 1, false));
    char byte = 0;
    g_assert_cmpint(content_read(content, &byte, 1, 0), ==, -ENODATA);
    scene_assert_names(scene, "", "a b d");
}

static void test_a_replaced_file_is_another_node_and_a_renamed_one_is_not(Scene *scene)
{
    guint64 replaced = scene_node(scene, "a")->id;
    guint64 renamed = scene_node(scene, "b")->id;
    Found found[] = {{"a", "", scene_attr("other")}, {"c", "", scene_attr("b")}};
    merge_root(scene, listing_of(scene, found, G_N_ELEMENTS(found), true));
    scene_assert_names(scene, "", "a c");
    g_assert_cmpuint(scene_node(scene, "a")->id, !=, replaced);
    g_assert_cmpuint(scene_node(scene, "c")->id, ==, renamed);
}

static void test_a_name_that_a_file_has_left_does_not_lead_to_its_new_one(Scene *scene)
{
    scene_list(scene, "d", "b");
    g_assert_true(scene_node(scene, "d/b") != scene_node(scene, "b"));

    Node *known_to_kernel = scene_node(scene, "a");
    known_to_kernel->lookups++;
    Found found = {"c", "", scene_attr("a")};
    found.attr.ctime.tv_sec++;
    merge_root(scene, listing_of(scene, &found, 1, true));
    g_assert_true(scene_node(scene, "c") != known_to_kernel);
}

static void test_a_new_link_does_not_show_a_save_that_may_be_folded_away(Scene *scene)
{
    scene_save(scene, "a", "newer");
    Found found = {"c", "", scene_attr("a")};
    found.attr.links = 2;
    merge_root(scene, listing_of(scene, &found, 1, true));
    g_assert_true(scene_node(scene, "c") != scene_node(scene, "a"));
}

static void test_a_directory_that_changed_needs_a_whole_listing(Scene *scene)
{
    const Freshness *root = &scene_node(scene, "")->directory->fresh;
    guint64 scanned = root->scanned;
    Listing changes = listing_of(scene, NULL, 0, false);
    changes.self.ctime.tv_sec++;
    merge_root(scene, changes);
    g_assert_false(root->exact);
    g_assert_cmpuint(root->scanned, ==, scanned);
}

static void test_a_swapped_directory_keeps_its_node_but_is_listed_again(Scene *scene)
{
    const Node *directory = scene_node(scene, "d");
    Found found = {"d", "", scene_attr("other/")};
    merge_root(scene, listing_of(scene, &found, 1, true));
    g_assert_true(scene_node(scene, "d") == directory);
    g_assert_false(directory->directory->fresh.exact);
}

static void test_a_merge_returns_what_differed(Scene *scene)
{
    scene_list(scene, "", "a b c d/");
    Found found[] = {{"a", "", scene_attr("a")},
                     {"moved", "", scene_attr("b")},
                     {"d", "", scene_attr("d/")},
                     {"new", "", scene_attr("new")}};
    found[0].attr.size++;
    Listing listing = listing_of(scene, found, G_N_ELEMENTS(found), true);
    g_autoptr(GArray) differences = differences_new();
    merge_listing(scene->cache->tree, scene_node(scene, ""), &listing, differences);
    differences_find_moves(differences);

    const Difference *each = &g_array_index(differences, Difference, 0);
    g_assert_cmpuint(differences->len, ==, 4);
    g_assert_true(each[0].kind == DIFFERENCE_CHANGED && g_str_equal(each[0].name, "a"));
    g_assert_true(each[1].kind == DIFFERENCE_MOVED && g_str_equal(each[1].former_name, "b"));
    g_assert_true(each[2].kind == DIFFERENCE_MADE && g_str_equal(each[2].name, "new"));
    g_assert_true(each[3].kind == DIFFERENCE_REMOVED && g_str_equal(each[3].name, "c"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/merge/a-listing-does-not-undo-pending-changes",
                   test_a_listing_does_not_undo_pending_changes);
    scene_add_test("/merge/a-listing-that-raced-changes-does-not-undo-them",
                   test_a_listing_that_raced_changes_does_not_undo_them);
    scene_add_test("/merge/a-raced-removal-stands-after-eviction",
                   test_a_raced_removal_stands_after_eviction);
    scene_add_test("/merge/an-older-listing-does-not-replace-a-newer",
                   test_an_older_listing_does_not_replace_a_newer);
    scene_add_test("/merge/a-moved-ctime-drops-the-cached-bytes",
                   test_a_moved_ctime_drops_the_cached_bytes);
    scene_add_test("/merge/a-replaced-file-is-another-node-and-a-renamed-one-is-not",
                   test_a_replaced_file_is_another_node_and_a_renamed_one_is_not);
    scene_add_test("/merge/a-name-that-a-file-has-left-does-not-lead-to-its-new-one",
                   test_a_name_that_a_file_has_left_does_not_lead_to_its_new_one);
    scene_add_test("/merge/a-new-link-does-not-show-a-save-that-may-be-folded-away",
                   test_a_new_link_does_not_show_a_save_that_may_be_folded_away);
    scene_add_test("/merge/a-directory-that-changed-needs-a-whole-listing",
                   test_a_directory_that_changed_needs_a_whole_listing);
    scene_add_test("/merge/a-swapped-directory-keeps-its-node-but-is-listed-again",
                   test_a_swapped_directory_keeps_its_node_but_is_listed_again);
    scene_add_test("/merge/a-merge-returns-what-differed", test_a_merge_returns_what_differed);
    return g_test_run();
}
