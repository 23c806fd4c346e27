/* Ranges against a bitmap, and layers over cached bytes against a plain buffer. */
#include "cache/store/disk.h"
#include "tests/unit/scene.h"

#include <errno.h>
#include <string.h>

#define BITS 96
#define LARGEST_FILE 20000
#define FILES 4

static guint64 random_upto(guint64 most)
{
    return (guint64)g_test_rand_int_range(0, (gint32)most + 1);
}

static Range random_range(guint64 size, guint64 longest)
{
    guint64 start = random_upto(size);
    return (Range){start, start + random_upto(MIN(size - start, longest))};
}

static void assert_ranges_match(const Ranges *ranges, const bool *bits)
{
    guint64 total = 0;
    guint runs = 0;
    for (guint64 at = 0; at < BITS; at++) {
        total += bits[at];
        runs += bits[at] && (!at || !bits[at - 1]);
        guint64 end = BITS;
        g_assert_true(ranges_probe(ranges, at, &end) == bits[at]);
        const bool *change = memchr(bits + at, !bits[at], BITS - at);
        g_assert_cmpuint(end, ==, change ? (guint64)(change - bits) : BITS);
    }
    g_assert_cmpuint(ranges_total(ranges), ==, total);
    g_assert_cmpuint(ranges->count, ==, runs);
    Range asked = random_range(BITS - 1, 8);
    g_assert_true(ranges_overlap(ranges, asked.start, asked.end + 1) ==
                  (memchr(bits + asked.start, true, asked.end + 1 - asked.start) != NULL));
}

static void test_ranges_match_a_bitmap(void)
{
    Ranges ranges = {0};
    bool bits[BITS] = {false};
    for (int step = 0; step < 5000; step++) {
        Range range = random_range(BITS, step % 7 ? 4 : 30);
        if (random_upto(10)) {
            ranges_add(&ranges, range.start, range.end);
            memset(bits + range.start, true, range.end - range.start);
        } else {
            ranges_cut(&ranges, range.start);
            memset(bits + range.start, false, BITS - range.start);
        }
        assert_ranges_match(&ranges, bits);
    }
    ranges_clear(&ranges);
}

/* `shown` is the file with every layer; `remote` is what the sandbox has. Both end in zeros. */
typedef struct {
    Content *content;
    GQueue layers, versions; /* oldest first; a version is `shown` when its layer was finished */
    guint64 size;
    guint8 shown[LARGEST_FILE], remote[LARGEST_FILE];
} Model;

static void fill_randomly(guint8 *bytes, Range range)
{
    guint8 first = (guint8)random_upto(255);
    for (guint64 at = range.start; at < range.end; at++)
        bytes[at] = (guint8)(first + at % 251);
}

static void alter(Model *model, Layer *layer)
{
    Range range = random_range(LARGEST_FILE, LARGEST_FILE / 2);
    if (!random_upto(3)) {
        layer_truncate(layer, range.start);
        memset(model->shown + range.start, 0, LARGEST_FILE - range.start);
        model->size = range.start;
    } else if (range.end > range.start) {
        fill_randomly(model->shown, range);
        g_assert_cmpint(
            layer_write(layer, model->shown + range.start, range.end - range.start, range.start),
            ==, 0);
        model->size = MAX(model->size, range.end);
    }
    g_assert_cmpuint(layer->size, ==, model->size);
}

static void add_layer(Model *model, Journal *journal)
{
    Layer *layer = journal_new_layer(journal, model->size);
    content_push_layer(model->content, layer);
    if (!random_upto(4)) {
        model->size = random_upto(LARGEST_FILE);
        memset(model->shown, 0, LARGEST_FILE);
        fill_randomly(model->shown, (Range){0, model->size});
        layer_truncate(layer, 0);
        g_assert_cmpint(layer_write(layer, model->shown, model->size, 0), ==, 0);
    }
    for (guint64 count = random_upto(3); count; count--)
        alter(model, layer);
    g_assert_cmpint(layer_seal(layer), ==, 0);
    g_assert_true(layer_is_intact(layer));
    g_queue_push_tail(&model->layers, layer);
    g_queue_push_tail(&model->versions, g_memdup2(model->shown, LARGEST_FILE));
}

static void settle_layer(Model *model)
{
    Layer *layer = g_queue_pop_head(&model->layers);
    g_autofree guint8 *version = g_queue_pop_head(&model->versions);
    content_settle_layer(model->content, layer);
    layer_unref(layer);
    memcpy(model->remote, version, LARGEST_FILE);
}

/* Returns how many fetches the read took. */
static guint assert_read_matches(Model *model)
{
    Range wanted = random_range(model->size, LARGEST_FILE);
    gsize size = wanted.end - wanted.start;
    guint8 bytes[LARGEST_FILE];
    guint fetches = 0;
    for (Range gap; content_find_gap(model->content, wanted, &gap); fetches++) {
        g_assert_cmpint(content_read(model->content, bytes, size, wanted.start), ==, -ENODATA);
        g_assert_cmpint(
            content_fill(model->content, model->remote + gap.start, gap.end - gap.start, gap.start),
            ==, 0);
    }
    g_assert_cmpint(content_read(model->content, bytes, size, wanted.start), ==, 0);
    g_assert_cmpmem(bytes, size, model->shown + wanted.start, size);
    return fetches;
}

static void test_content_matches_a_buffer_under_eviction(Scene *scene)
{
    g_autofree char *directory = g_build_filename(scene->directory, "small", NULL);
    Store *store = store_new(directory, LARGEST_FILE * 5 / 2);
    g_autofree Model *models = g_new0(Model, FILES);
    for (Model *model = models; model < models + FILES; model++) {
        model->content = content_new(store);
        model->size = LARGEST_FILE;
        fill_randomly(model->remote, (Range){0, LARGEST_FILE});
        memcpy(model->shown, model->remote, LARGEST_FILE);
    }
    guint late_fetches = 0;
    for (int step = 0; step < 1500; step++) {
        Model *model = &models[random_upto(FILES - 1)];
        if (random_upto(4) < model->layers.length * 2)
            settle_layer(model);
        else
            add_layer(model, scene->cache->journal);
        late_fetches += assert_read_matches(model) && step > 500;
        /* Room is made in bytes, and the disk then rounds one file's ranges up to blocks. */
        g_assert_cmpuint(store_used(store), <=, store_capacity(store) + LARGEST_FILE + 8192);
    }
    g_assert_cmpuint(late_fetches, >, 0);
    for (Model *model = models; model < models + FILES; model++) {
        while (model->layers.length)
            settle_layer(model);
        content_free(model->content);
    }
    g_assert_cmpuint(store_used(store), ==, 0);
    store_free(store);
}

static bool is_cached(const Content *content)
{
    Range gap;
    return !content_find_gap(content, (Range){0, 1}, &gap);
}

static void test_eviction_spares_what_is_kept_or_recently_read(Scene *scene)
{
    Store *store = scene->cache->store;
    gsize size = store_capacity(store) * 3 / 10;
    g_autofree char *bytes = g_strnfill(size, 'x');
    Content *contents[4];
    for (gsize i = 0; i < G_N_ELEMENTS(contents); i++) {
        contents[i] = content_new(store);
        g_assert_cmpint(content_fill(contents[i], bytes, size, 0), ==, 0);
        if (i == 0)
            content_keep(contents[0], true);
        if (i == 2)
            g_assert_cmpint(content_read(contents[1], bytes, 1, 0), ==, 0);
    }
    for (gsize i = 0; i < G_N_ELEMENTS(contents); i++) {
        g_assert_true(is_cached(contents[i]) == (i != 2));
        content_free(contents[i]);
    }
}

static void test_an_emptied_cache_directory_never_reads_as_zeros(Scene *scene)
{
    Content *content = cache_content(scene->cache, scene_node(scene, "a"));
    g_assert_cmpint(content_fill(content, "o", 1, 0), ==, 0);
    g_autofree char *directory = g_build_filename(scene->directory, "bytes", NULL);
    disk_remove_tree(directory);
    g_assert_cmpint(content_fill(content, "ld", 2, 1), ==, 0);
    char bytes[3];
    g_assert_cmpint(content_read(content, bytes, sizeof bytes, 0), ==, -ENODATA);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/bytes/ranges-match-a-bitmap", test_ranges_match_a_bitmap);
    scene_add_test("/bytes/content-matches-a-buffer-under-eviction",
                   test_content_matches_a_buffer_under_eviction);
    scene_add_test("/bytes/eviction-spares-what-is-kept-or-recently-read",
                   test_eviction_spares_what_is_kept_or_recently_read);
    scene_add_test("/bytes/an-emptied-cache-directory-never-reads-as-zeros",
                   test_an_emptied_cache_directory_never_reads_as_zeros);
    return g_test_run();
}
