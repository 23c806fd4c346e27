/* The blob of a batch, unpacked by real tar. */
#include "cache/write/edit.h"
#include "fs/push/compile.h"
#include "fs/push/payload/archive.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <string.h>

static int build(Scene *scene, Archive *archive)
{
    g_autoptr(GPtrArray) changes = scene_changes(scene);
    g_autoptr(GPtrArray) earlier = g_ptr_array_new();
    g_auto(StepList) steps = compile_changes(scene->cache->backlog, earlier, changes);
    return archive_build(&steps, NULL, NULL, archive);
}

/* Returns whether the blob was packed with gzip. */
static bool unpack(Scene *scene)
{
    Archive archive = {0};
    g_assert_cmpint(build(scene, &archive), ==, 0);
    g_autofree char *blob = g_build_filename(scene->directory, "blob", NULL);
    g_assert_true(g_file_set_contents(blob, g_bytes_get_data(archive.payload->bytes, NULL),
                                      (gssize)g_bytes_get_size(archive.payload->bytes), NULL));
    g_autofree char *command =
        g_strconcat("tar --warning=no-timestamp -xpf blob", archive.packed ? " -z" : "", NULL);
    g_auto(GStrv) argv = g_strsplit(command, " ", -1);
    g_autofree char *said = NULL;
    int status = -1;
    g_assert_true(g_spawn_sync(scene->directory, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL,
                               &said, &status, NULL));
    g_assert_cmpstr(said, ==, "");
    g_assert_cmpint(status, ==, 0);
    archive_clear(&archive);
    return archive.packed;
}

/* A member is named for the index of its step. Each change here has one step. */
static char *staged_path(Scene *scene, gsize step)
{
    return g_strdup_printf("%s/%zu", scene->directory, step);
}

static struct stat staged_status(Scene *scene, gsize step)
{
    g_autofree char *path = staged_path(scene, step);
    struct stat status;
    g_assert_no_errno(lstat(path, &status));
    return status;
}

static void assert_staged(Scene *scene, gsize step, const char *expected, gsize size)
{
    g_autofree char *path = staged_path(scene, step);
    g_autofree char *bytes = NULL;
    gsize length = 0;
    g_assert_true(g_file_get_contents(path, &bytes, &length, NULL));
    g_assert_cmpmem(bytes, length, expected, size);
}

static void test_targets_of_any_length_and_bytes_arrive(Scene *scene)
{
    const gsize lengths[] = {1, 97, 98, 99, 100, NAME_MAX};
    for (gsize i = 0; i < G_N_ELEMENTS(lengths); i++) {
        g_autofree char *file = g_strnfill(lengths[i], '\xff');
        g_autofree char *link = g_strnfill(lengths[i], '\n');
        scene_save(scene, file, file);
        scene_make(scene, link, S_IFLNK | 0777, file);
    }
    g_assert_true(unpack(scene));
    for (gsize i = 0; i < G_N_ELEMENTS(lengths); i++) {
        g_autofree char *file = g_strnfill(lengths[i], '\xff');
        g_autofree char *link = staged_path(scene, 2 * i + 1);
        g_autofree char *target = g_file_read_link(link, NULL);
        assert_staged(scene, 2 * i, file, lengths[i]);
        g_assert_cmpstr(target, ==, file);
    }
}

static void test_modes_and_nanoseconds_arrive(Scene *scene)
{
    const struct {
        const char *name;
        guint32 mode;
        struct timespec mtime;
    } files[] = {
        {"recent", S_IFREG | 0751, {1700000000, 123456789}},
        {"before-1970", S_IFREG | 0400, {-2, 250}},
        {"fifo", S_IFIFO | 0666, {0, 1}},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(files); i++) {
        if (S_ISREG(files[i].mode))
            scene_save(scene, files[i].name, "text");
        else
            scene_make(scene, files[i].name, S_IFIFO, NULL);
        g_assert_cmpint(edit_set_attributes(scene->cache, scene_node(scene, files[i].name),
                                            CHANGE_SETS_MODE | CHANGE_SETS_MTIME, files[i].mode,
                                            files[i].mtime),
                        ==, 0);
    }
    unpack(scene);
    for (gsize i = 0; i < G_N_ELEMENTS(files); i++) {
        struct stat status = staged_status(scene, i);
        g_assert_cmpuint(status.st_mode, ==, files[i].mode);
        g_assert_true(time_equal(status.st_mtim, files[i].mtime));
    }
}

static void test_small_holes_travel_as_zeros_and_large_ones_do_not(Scene *scene)
{
    const char *const names[] = {"small", "large"};
    const guint64 offsets[] = {4, 1 << 30};
    for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
        Node *file = scene_begin_save(scene, names[i]);
        scene_write(scene, file, "yz", offsets[i]);
        scene_write(scene, file, "x", 1);
        scene_end_save(scene, file);
    }
    unpack(scene);
    assert_staged(scene, 0, "\0x\0\0yz", 6);
    assert_staged(scene, 1, "xyz", 3);
}

static void test_random_bytes_travel_unpacked(Scene *scene)
{
    const gsize size = 200000;
    g_autofree char *text = g_malloc0(size + 1);
    for (gsize i = 0; i < size; i++)
        text[i] = (char)g_test_rand_int_range(1, 256);
    scene_save(scene, "random", text);
    g_assert_false(unpack(scene));
    assert_staged(scene, 0, text, size);
}

static void test_a_layer_that_was_cut_fails_the_blob(Scene *scene)
{
    scene_save(scene, "a", "text");
    g_assert_no_errno(truncate(scene_change(scene, 0)->layer->path, 2));
    g_assert_cmpint(build(scene, &(Archive){0}), ==, -EIO);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scene_add_test("/archive/targets-of-any-length-and-bytes-arrive",
                   test_targets_of_any_length_and_bytes_arrive);
    scene_add_test("/archive/modes-and-nanoseconds-arrive", test_modes_and_nanoseconds_arrive);
    scene_add_test("/archive/small-holes-travel-as-zeros-and-large-ones-do-not",
                   test_small_holes_travel_as_zeros_and_large_ones_do_not);
    scene_add_test("/archive/random-bytes-travel-unpacked", test_random_bytes_travel_unpacked);
    scene_add_test("/archive/a-layer-that-was-cut-fails-the-blob",
                   test_a_layer_that_was_cut_fails_the_blob);
    return g_test_run();
}
