/* The tree's cap: what eviction takes, and what pins, holds and lookups keep. */
#include "tests/unit/scene.h"

static void evict_all(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    g_assert_false(tree_make_room(tree, tree_capacity(tree)));
}

static void test_the_least_recently_used_listing_goes_first(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    scene_list(scene, "", "d/ e/");
    scene_list(scene, "d", "d1 d2 d3");
    scene_list(scene, "e", "e1 e2 e3");
    tree_mark_used(tree, scene_node(scene, "e"), 1);
    tree_mark_used(tree, scene_node(scene, "d"), 2);
    tree_mark_used(tree, tree_root(tree), 3);
    guint64 room = tree_capacity(tree) - tree_used(tree);
    g_assert_true(tree_make_room(tree, room));
    scene_assert_names(scene, "e", "e1 e2 e3");

    g_assert_true(tree_make_room(tree, room + 1));
    scene_assert_names(scene, "d", "d1 d2 d3");
    scene_assert_names(scene, "e", "");
    g_assert_false(scene_node(scene, "e")->directory->fresh.listed);
}

static void test_eviction_gives_back_all_memory(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    Tree *empty = tree_new(scene->cache->store, 0);
    scene_list(scene, "d", "e/ x");
    scene_list(scene, "d/e", "y z");
    evict_all(scene);
    g_assert_cmpuint(tree_used(tree), ==, tree_used(empty));
    tree_free(empty);
}

static void test_a_pending_change_outlasts_eviction(Scene *scene)
{
    scene_save(scene, "d/new", "text");
    evict_all(scene);
    scene_assert_names(scene, "", "d");
    scene_assert_text(scene, "d/new", "text");

    scene_apply(scene);
    evict_all(scene);
    scene_assert_names(scene, "", "");
}

static void test_a_lookup_keeps_only_a_working_directory(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    Node *directory = scene_node(scene, "d");
    guint64 file_id = scene_node(scene, "a")->id;
    directory->lookups = scene_node(scene, "a")->lookups = 1;
    directory->directory->entered = true;
    evict_all(scene);
    scene_assert_names(scene, "", "d");
    g_assert_null(tree_find(tree, file_id));

    tree_forget(tree, directory, 1);
    scene_assert_names(scene, "", "");
    scene_list(scene, "", "a");
    g_assert_cmpuint(scene_node(scene, "a")->id, >, file_id);
}

static void test_a_held_node_outlives_its_name(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    Node *file = tree_hold(scene_node(scene, "a"));
    guint64 id = file->id;
    scene_list(scene, "", "b");
    g_assert_true(tree_find(tree, id) == file);
    g_assert_null(tree_path(tree, file));
    tree_release(tree, file);
    g_assert_null(tree_find(tree, id));
}

static void test_a_pin_keeps_the_directories_above_it(Scene *scene)
{
    Tree *tree = scene->cache->tree;
    scene_list(scene, "d", "x y");
    Entry *pinned = tree_pin_name(tree, scene_node(scene, "d"), "x");
    Entry *above = tree_entry(tree_root(tree), "d");
    guint64 before = tree_tick(tree);
    g_assert_false(tree_drop_entry(tree, above, before));
    scene_assert_names(scene, "d", "x");
    g_autofree char *path = tree_entry_path(tree, pinned);
    g_assert_cmpstr(path, ==, "./d/x");

    tree_unpin(tree, pinned);
    g_assert_false(tree_drop_entry(tree, above, before));
    g_assert_true(tree_drop_entry(tree, above, tree_tick(tree)));
    scene_assert_names(scene, "", "a b");
}

static void test_our_temporary_names_are_not_shown(Scene *scene)
{
    g_autofree char *hidden = tree_make_hidden_name();
    g_autofree char *names = g_strconcat(".islofs-notes ", hidden, NULL);
    scene_list(scene, "d", names);
    scene_assert_names(scene, "d", ".islofs-notes");
    g_assert_null(tree_child(scene_node(scene, "d"), hidden));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/tree/the-least-recently-used-listing-goes-first",
                   test_the_least_recently_used_listing_goes_first);
    scene_add_test("/tree/eviction-gives-back-all-memory", test_eviction_gives_back_all_memory);
    scene_add_test("/tree/a-pending-change-outlasts-eviction",
                   test_a_pending_change_outlasts_eviction);
    scene_add_test("/tree/a-lookup-keeps-only-a-working-directory",
                   test_a_lookup_keeps_only_a_working_directory);
    scene_add_test("/tree/a-held-node-outlives-its-name", test_a_held_node_outlives_its_name);
    scene_add_test("/tree/a-pin-keeps-the-directories-above-it",
                   test_a_pin_keeps_the_directories_above_it);
    scene_add_test("/tree/our-temporary-names-are-not-shown",
                   test_our_temporary_names_are_not_shown);
    return g_test_run();
}
