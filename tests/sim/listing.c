#include "tests/sim/listing.h"

typedef struct {
    World *world;       /* for the mount, or else */
    const char *folder; /* for a local folder */
    ListingDetail detail;
    GPtrArray *words;
} Lister;

typedef struct {
    struct stat status;
    GString *text; /* of a file or a symlink */
    GStrv names;
} Item;

static void read_from_mount(World *world, const char *path, Item *item)
{
    int result = kernel_stat(world, path, &item->status);
    if (!result && S_ISDIR(item->status.st_mode))
        result = kernel_list(world, path, &item->names);
    else if (!result && S_ISLNK(item->status.st_mode))
        result = kernel_readlink(world, path, item->text);
    else if (!result && S_ISREG(item->status.st_mode))
        result = kernel_read_file(world, path, item->text);
    if (result)
        g_string_printf(item->text, "(%s)", g_strerror(-result));
}

static void read_from_disk(const char *path, Item *item)
{
    g_autofree char *text = NULL;
    g_assert_no_errno(lstat(path, &item->status));
    if (S_ISDIR(item->status.st_mode)) {
        g_autoptr(GStrvBuilder) names = g_strv_builder_new();
        g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
        for (const char *name; (name = g_dir_read_name(directory));)
            g_strv_builder_add(names, name);
        item->names = g_strv_builder_end(names);
    } else if (S_ISLNK(item->status.st_mode)) {
        text = g_file_read_link(path, NULL);
    } else if (S_ISREG(item->status.st_mode)) {
        g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    }
    g_string_assign(item->text, text ? text : "");
}

static char *describe(const Lister *lister, const char *path, const Item *item)
{
    g_autoptr(GRegex) date = g_regex_new("(?<=\\.conflict)-[0-9-]+", 0, 0, NULL);
    g_autofree char *name = g_regex_replace_literal(date, path, -1, 0, "", 0, NULL);
    g_autofree char *text = g_strescape(item->text->str, NULL);
    const char *sign = item->names ? "/" : S_ISLNK(item->status.st_mode) ? "->" : "=";
    const struct stat *status = &item->status;
    GString *word = g_string_new(NULL);
    g_string_printf(word, "%s%s%s", name, sign, text);
    if (lister->detail >= LISTING_MODES)
        g_string_append_printf(word, "(%o,%u)", status->st_mode,
                               item->names ? 0 : (guint)status->st_nlink);
    if (lister->detail >= LISTING_TIMES && S_ISREG(status->st_mode))
        g_string_append_printf(word, "@%ld.%09ld", status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    return g_string_free(word, FALSE);
}

static void add_tree(const Lister *lister, const char *path)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Item item = {.text = text};
    if (lister->world) {
        read_from_mount(lister->world, path, &item);
    } else {
        g_autofree char *local = g_build_filename(lister->folder, path, NULL);
        read_from_disk(local, &item);
    }
    bool is_root = g_str_equal(path, ".");
    if (!item.names || (!is_root && (lister->detail >= LISTING_MODES || !*item.names)))
        g_ptr_array_add(lister->words, describe(lister, path, &item));
    for (char **name = item.names; name && *name; name++) {
        g_autofree char *below = g_build_filename(is_root ? "" : path, *name, NULL);
        add_tree(lister, below);
    }
    g_strfreev(item.names);
}

static int compare_words(gconstpointer first, gconstpointer second)
{
    return g_strcmp0(*(char *const *)first, *(char *const *)second);
}

static char *make_listing(Lister lister)
{
    g_autoptr(GPtrArray) words = lister.words = g_ptr_array_new_with_free_func(g_free);
    add_tree(&lister, ".");
    return listing_join(words);
}

char *listing_join(GPtrArray *words)
{
    g_ptr_array_sort(words, compare_words);
    GString *line = g_string_new(NULL);
    for (guint i = 0; i < words->len; i++)
        g_string_append_printf(line, "%s%s", i ? " " : "", (char *)words->pdata[i]);
    return g_string_free(line, FALSE);
}

char *listing_of_folder(const char *folder, ListingDetail detail)
{
    return make_listing((Lister){.folder = folder, .detail = detail});
}

char *listing_of_mount(World *world, ListingDetail detail)
{
    return make_listing((Lister){world, .detail = detail});
}
