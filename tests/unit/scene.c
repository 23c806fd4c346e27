#include "tests/unit/scene.h"

#include "cache/backlog/invariants.h"
#include "cache/journal/restore.h"
#include "cache/store/disk.h"
#include "cache/tree/merge.h"
#include "cache/write/draft.h"
#include "cache/write/edit.h"
#include "cache/write/open_file.h"

#include <string.h>

#define BYTE_CAPACITY (1 << 20)
#define ATTRIBUTE_CAPACITY (64 << 10)

typedef struct {
    void (*run)(Scene *scene);
    GCallback variant;
} SceneTest;

void scene_open(Scene *scene)
{
    g_autoptr(GError) error = NULL;
    Journal *journal = journal_open(scene->journal_directory, &error);
    g_assert_no_error(error);
    g_autofree char *bytes = g_build_filename(scene->directory, "bytes", NULL);
    scene->cache = cache_new(journal, bytes, BYTE_CAPACITY, ATTRIBUTE_CAPACITY);
    restore_pending(scene->cache);
}

void scene_close(Scene *scene)
{
    if (scene->cache)
        open_file_free_all(scene->cache);
    g_clear_pointer(&scene->cache, cache_free);
}

static void run_test(gconstpointer data)
{
    g_autofree char *directory = g_dir_make_tmp("islofs-unit-XXXXXX", NULL);
    g_autofree char *journal = g_build_filename(directory, "journal", NULL);
    Scene scene = {directory, journal, .variant = ((const SceneTest *)data)->variant};
    scene_open(&scene);
    scene_list(&scene, "", "a b d/");
    scene_list(&scene, "d", "");
    ((const SceneTest *)data)->run(&scene);
    if (scene.cache)
        invariants_check(scene.cache);
    scene_close(&scene);
    disk_remove_tree(directory);
}

void scene_add_test(const char *name, void (*test)(Scene *scene))
{
    scene_add_variant(name, test, NULL);
}

void scene_add_variant(const char *name, void (*test)(Scene *scene), GCallback variant)
{
    g_test_add_data_func_full(name, g_memdup2(&(SceneTest){test, variant}, sizeof(SceneTest)),
                              run_test, g_free);
}

Attr scene_attr(const char *name)
{
    return (Attr){
        .inode = g_str_hash(name),
        .size = strlen(SCENE_OLD_TEXT),
        .mtime = {SCENE_OLD_TIME},
        .ctime = {SCENE_OLD_TIME},
        .mode = g_str_has_suffix(name, "/") ? S_IFDIR | 0755 : S_IFREG | 0644,
        .links = 1,
        .access = ACCESS_OWNER,
    };
}

void scene_list_at(Scene *scene, const char *path, const char *names, guint64 tick)
{
    g_auto(GStrv) words = g_strsplit(names, " ", -1);
    guint count = g_strv_length(words);
    g_autofree Found *found = g_new(Found, count);
    for (guint i = 0; i < count; i++) {
        found[i] = (Found){words[i], "", scene_attr(words[i])};
        g_strdelimit(words[i], "/", '\0');
    }
    Node *directory = scene_node(scene, path);
    g_autofree char *own_name =
        g_strconcat(directory->names ? directory->names->name : "", "/", NULL);
    Listing listing = {scene_attr(own_name), found, count, true, tick, SCENE_OLD_TIME};
    tree_mark_used(scene->cache->tree, directory, 0);
    merge_listing(scene->cache->tree, directory, &listing, NULL);
}

void scene_list(Scene *scene, const char *path, const char *names)
{
    scene_list_at(scene, path, names, tree_tick(scene->cache->tree));
}

Node *scene_node(Scene *scene, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    Node *node = tree_root(scene->cache->tree);
    for (char **name = names; node && *name; name++)
        node = tree_child(node, *name);
    return node;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static Node *parent_of(Scene *scene, const char *path)
{
    g_autofree char *above = g_strndup(path, (gsize)MAX(last_name(path) - path - 1, 0));
    return scene_node(scene, above);
}

static Entry *entry_of(Scene *scene, const char *path)
{
    return tree_entry(parent_of(scene, path), last_name(path));
}

Node *scene_begin_save(Scene *scene, const char *path)
{
    Node *file = scene_node(scene, path);
    if (!file)
        return edit_create(scene->cache, parent_of(scene, path), last_name(path), 0644, 0, true);
    open_file_acquire(scene->cache, file, true);
    g_assert_cmpint(draft_truncate(scene->cache, file, 0, 0), ==, 0);
    return file;
}

void scene_write(Scene *scene, Node *file, const char *text, guint64 offset)
{
    g_assert_cmpint(draft_write(scene->cache, file, text, strlen(text), offset, 0), ==, 0);
}

void scene_end_save(Scene *scene, Node *file)
{
    g_assert_cmpint(draft_flush(scene->cache, file), ==, 0);
    open_file_release(scene->cache, file, true);
}

void scene_save(Scene *scene, const char *path, const char *text)
{
    Node *file = scene_begin_save(scene, path);
    scene_write(scene, file, text, 0);
    scene_end_save(scene, file);
}

void scene_append(Scene *scene, const char *path, const char *text)
{
    Node *file = scene_node(scene, path);
    open_file_acquire(scene->cache, file, true);
    g_assert_cmpint(
        draft_write(scene->cache, file, text, strlen(text), file->attr.size, CHANGE_APPENDS), ==,
        0);
    scene_end_save(scene, file);
}

void scene_make(Scene *scene, const char *path, guint32 mode, const char *target)
{
    Node *made = NULL;
    g_assert_cmpint(
        edit_make(scene->cache, parent_of(scene, path), last_name(path), mode, target, 0, &made),
        ==, 0);
}

void scene_link(Scene *scene, const char *from, const char *to)
{
    g_assert_cmpint(
        edit_link(scene->cache, scene_node(scene, from), parent_of(scene, to), last_name(to), 0),
        ==, 0);
}

void scene_rename(Scene *scene, const char *from, const char *to)
{
    g_assert_cmpint(
        edit_rename(scene->cache, entry_of(scene, from), parent_of(scene, to), last_name(to)), ==,
        0);
}

void scene_remove(Scene *scene, const char *path)
{
    g_assert_cmpint(edit_remove(scene->cache, entry_of(scene, path)), ==, 0);
}

void scene_chmod(Scene *scene, const char *path, guint32 mode)
{
    g_assert_cmpint(edit_set_attributes(scene->cache, scene_node(scene, path), CHANGE_SETS_MODE,
                                        mode, (struct timespec){0}),
                    ==, 0);
}

GPtrArray *scene_changes(Scene *scene)
{
    GPtrArray *changes = g_ptr_array_new();
    for (const GList *item = backlog_first(scene->cache->backlog); item; item = item->next)
        g_ptr_array_add(changes, item->data);
    return changes;
}

Change *scene_change(Scene *scene, guint index)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    g_assert_cmpuint(index, <, changes->len);
    return changes->pdata[index];
}

void scene_send(Scene *scene)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    guint64 batch = journal_next_number(scene->cache->journal);
    g_assert_cmpint(backlog_mark_sent(scene->cache->backlog, changes, batch, "/tmp/work"), ==, 0);
}

void scene_apply(Scene *scene)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    g_autofree Outcome *outcomes = g_new(Outcome, changes->len);
    for (guint i = 0; i < changes->len; i++) {
        Change *change = changes->pdata[i];
        outcomes[i] = (Outcome){change, .applied = true, .has_attr = change->node != NULL};
        if (change->node)
            outcomes[i].attr = change->node->attr;
        if (change->kind == CHANGE_PUT || change_creates(change))
            outcomes[i].attr.inode = change->number;
    }
    backlog_settle(scene->cache->backlog, outcomes, changes->len, 0, tree_tick(scene->cache->tree));
}

void scene_assert_changes(const GPtrArray *changes, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        g_string_append_printf(text, "%s%s ", i ? ", " : "", change_kind_name(change->kind));
        if (change->kind == CHANGE_RENAME || change->kind == CHANGE_LINK)
            g_string_append_printf(text, "%s>", change_shown_path(change->source));
        const char *path = change_shown_path(change->path);
        g_string_append_printf(text, "%s%s", tree_is_hidden_name(path) ? "(hidden)" : path,
                               change->victim ? "!" : "");
    }
    g_assert_cmpstr(text->str, ==, expected);
}

void scene_assert_backlog(Scene *scene, const char *expected)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    scene_assert_changes(changes, expected);
}

void scene_assert_names(Scene *scene, const char *path, const char *expected)
{
    g_autoptr(GPtrArray) entries = tree_sorted_entries(scene_node(scene, path));
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint i = 0; i < entries->len; i++)
        g_string_append_printf(names, "%s%s", i ? " " : "", ((Entry *)entries->pdata[i])->name);
    g_assert_cmpstr(names->str, ==, expected);
}

void scene_assert_text(Scene *scene, const char *path, const char *expected)
{
    Node *file = scene_node(scene, path);
    g_assert_nonnull(file);
    g_autofree char *text = g_malloc0(file->attr.size + 1);
    g_assert_cmpint(content_read(cache_content(scene->cache, file), text, file->attr.size, 0), ==,
                    0);
    g_assert_cmpstr(text, ==, expected);
}
