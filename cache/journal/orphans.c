#include "cache/journal/orphans.h"

#include "cache/backlog/change.h"
#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gio.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Layers are numbered anew after a loss, so their names may repeat. */
static char *free_name(const char *directory, const char *file)
{
    g_autofree char *folder = g_build_filename(directory, "orphans", NULL);
    g_mkdir_with_parents(folder, 0700);
    for (guint copy = 0;; copy++) {
        g_autofree char *name = copy ? g_strdup_printf("%s%s.%u", folder, strrchr(file, '/'), copy)
                                     : g_strconcat(folder, strrchr(file, '/'), NULL);
        if (access(name, F_OK) != 0)
            return g_steal_pointer(&name);
    }
}

static guint64 size_of(const char *file)
{
    struct stat status;
    return stat(file, &status) == 0 ? (guint64)status.st_size : 0;
}

bool orphans_adopt(const char *directory, const char *file, GError **error)
{
    struct stat status;
    if (stat(file, &status) == 0 && !status.st_size && unlink(file) == 0)
        return true;
    g_autofree char *name = free_name(directory, file);
    if (rename(file, name) == 0 || access(file, F_OK) != 0)
        return true;
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot move %s to %s; free some space there",
                file, name);
    return false;
}

void orphans_take_excess(const char *directory, const Layer *layer, const char *path)
{
    Range excess = {layer_end(layer), size_of(layer->path)};
    if (excess.end <= excess.start)
        return;
    g_autofree char *name = free_name(directory, layer->path);
    if (disk_copy_sparse(layer->path, excess.start, name, excess.start) == 0) {
        layer_label(&(Layer){.path = name, .written = {&excess, 1}}, path);
        layer_trim(layer);
        return;
    }
    /* On a full disk. The layer stays whole under the other name. */
    unlink(name);
    if (link(layer->path, name) != 0)
        g_message("cannot keep the end of %s: %s", layer->path, g_strerror(errno));
}

bool orphans_adopt_all(const char *directory, GError **error)
{
    g_autofree char *layers = g_build_filename(directory, "layers", NULL);
    g_autoptr(GDir) listing = g_dir_open(layers, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(layers, name, NULL);
        if (!orphans_adopt(directory, file, error))
            return false;
    }
    g_autofree char *log = g_build_filename(directory, "journal.db-wal", NULL);
    g_autofree char *database = g_build_filename(directory, "journal.db", NULL);
    return orphans_adopt(directory, log, error) && orphans_adopt(directory, database, error);
}

static void read_label(Orphan *orphan)
{
    char label[PATH_MAX + 32] = "";
    if (getxattr(orphan->file, LAYER_LABEL, label, sizeof label - 1) <= 0)
        return;
    char *path = NULL;
    guint64 start = g_ascii_strtoull(label, &path, 10);
    if (!g_str_has_prefix(path, " ./") || strstr(path, "/../") || change_path_is_hidden(path))
        return;
    orphan->path = g_strdup(change_shown_path(path + 1));
    orphan->start = start;
}

static void orphan_free(gpointer data)
{
    Orphan *orphan = data;
    g_free(orphan->file);
    g_free(orphan->path);
    g_free(orphan);
}

/* Oldest first, as their numbers go. */
static int compare_orphans(gconstpointer a, gconstpointer b)
{
    return strverscmp((*(Orphan *const *)a)->file, (*(Orphan *const *)b)->file);
}

GPtrArray *orphans_list(const char *directory)
{
    GPtrArray *orphans = g_ptr_array_new_with_free_func(orphan_free);
    g_autofree char *folder = g_build_filename(directory, "orphans", NULL);
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        Orphan *orphan = g_new0(Orphan, 1);
        orphan->file = g_build_filename(folder, name, NULL);
        orphan->end = size_of(orphan->file);
        read_label(orphan);
        orphan->start = MIN(orphan->start, orphan->end);
        g_ptr_array_add(orphans, orphan);
    }
    g_ptr_array_sort(orphans, compare_orphans);
    return orphans;
}
