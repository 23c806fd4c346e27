#include "cache/journal/salvage.h"

#include "cache/journal/orphans.h"
#include "cache/store/disk.h"
#include "cache/write/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gio.h>
#include <string.h>

#define LIST_NAME "islofs-salvage.txt"
/* Leaves room in a name for the longest suffix. */
#define LONGEST_STEM 200

typedef struct {
    const char *folder;
    GPtrArray *written;
    GHashTable *files; /* the local path of each base that has been written whole */
    GString *list;
} Salvage;

/* Where the file of the change at `index` ends up after the renames that follow. */
static char *final_path(const GPtrArray *changes, guint index)
{
    char *path = g_strdup(((const Change *)changes->pdata[index])->path);
    for (guint i = index + 1; i < changes->len; i++) {
        const Change *later = changes->pdata[i];
        bool moving_changes = later->kind == CHANGE_RENAME || (later->flags & CHANGE_BACKUP);
        if (moving_changes && change_path_is_within(path, later->source)) {
            char *moved = g_strconcat(later->path, path + strlen(later->source), NULL);
            g_free(path);
            path = moved;
        }
    }
    return path;
}

/* Creates an empty file for `path`, numbered if that name is taken. NULL, with errno, on failure.
 */
static const char *create_file(Salvage *salvage, const char *path, const char *suffix)
{
    g_autofree char *wanted = g_build_filename(salvage->folder, change_shown_path(path), NULL);
    g_autofree char *parent = g_path_get_dirname(wanted);
    g_autofree char *name = g_path_get_basename(wanted);
    if (g_mkdir_with_parents(parent, 0700) != 0) {
        g_free(parent);
        parent = g_strdup(salvage->folder);
    }
    for (guint copy = 0;; copy++) {
        g_autofree char *number = copy ? g_strdup_printf(".%u", copy) : g_strdup("");
        int stem = copy || *suffix ? LONGEST_STEM : NAME_MAX;
        g_autofree char *file = g_strdup_printf("%s/%.*s%s%s", parent, stem, name, suffix, number);
        int fd = open(file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0) {
            close(fd);
            g_ptr_array_add(salvage->written, g_strdup(file));
            return salvage->written->pdata[salvage->written->len - 1];
        }
        if (errno != EEXIST)
            return NULL;
    }
}

/* Of a damaged layer, what is still there is taken. */
static int copy_range(const Change *change, const Range *range, const char *file, guint64 offset)
{
    struct stat status;
    guint64 end = range->end;
    if (change->flags & CHANGE_DAMAGED)
        end = stat(change->layer->path, &status) ? 0 : MIN(end, (guint64)status.st_size);
    return end > range->start
               ? disk_copy(change->layer->path, range->start, file, offset, end - range->start)
               : 0;
}

static int apply_layer(const Change *change, const char *file)
{
    const Layer *layer = change->layer;
    int result =
        truncate(file, (off_t)layer->keep) || truncate(file, (off_t)layer->size) ? -errno : 0;
    for (guint i = 0; i < layer->written.count && !result; i++)
        result = copy_range(change, &layer->written.items[i], file, layer->written.items[i].start);
    if (!result)
        chmod(file, (change->mode & 0777) | S_IRUSR | S_IWUSR);
    return result;
}

/* The rest of the file is only in the sandbox, so each range gets a file named for its place. */
static int write_ranges(Salvage *salvage, const Change *change, const char *path)
{
    int result = 0;
    for (guint i = 0; i < change->layer->written.count && !result; i++) {
        Range rest = change->layer->written.items[i];
        rest.start += i ? 0 : change->arrived;
        g_autofree char *suffix = change->flags & CHANGE_APPENDS
                                      ? g_strdup(".appended")
                                      : g_strdup_printf(".at-%" G_GUINT64_FORMAT, rest.start);
        const char *file = create_file(salvage, path, suffix);
        result = file ? copy_range(change, &rest, file, 0) : -errno;
    }
    return result;
}

static int write_bytes(Salvage *salvage, const GPtrArray *changes, guint index)
{
    const Change *change = changes->pdata[index];
    g_autofree char *path = final_path(changes, index);
    const char *file = g_hash_table_lookup(salvage->files, change->subject);
    if (change->kind == CHANGE_PUT) {
        file = create_file(salvage, path, change->flags & CHANGE_DAMAGED ? ".incomplete" : "");
        if (!file)
            return -errno;
        g_hash_table_insert(salvage->files, change->subject, (gpointer)file);
    }
    return file ? apply_layer(change, file) : write_ranges(salvage, change, path);
}

/* The sandbox has the bytes of a spilled file, under a name that the mount does not show. */
static bool is_spilled(const Change *change)
{
    return change_ends_spill(change) && change->subject->exists &&
           ((const Change *)change->subject->changes.head->data)->kind != CHANGE_PUT;
}

static void describe(Salvage *salvage, const Change *change)
{
    g_autofree char *path = g_strescape(change_shown_path(change->path), NULL);
    g_string_append_printf(salvage->list, "%s \"%s\"", change_kind_name(change->kind), path);
    if (change->source) {
        bool is_target = change->kind == CHANGE_SYMLINK;
        g_autofree char *source =
            g_strescape(is_target ? change->source : change_shown_path(change->source), NULL);
        g_string_append_printf(salvage->list, " %s \"%s\"", is_target ? "to" : "from", source);
    }
    if (change->flags & CHANGE_SETS_MODE)
        g_string_append_printf(salvage->list, " mode %o", change->mode & 07777);
    if (change->layer)
        g_string_append_printf(salvage->list, " size %" G_GUINT64_FORMAT, change->layer->size);
    if (is_spilled(change))
        g_string_append(salvage->list, ", whose bytes are in the sandbox");
    g_string_append_printf(salvage->list, ": %s\n", change->cause ? change->cause : "not sent");
}

/* The journal's copy goes next. */
static int flush_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = syncfs(fd) == 0 ? 0 : -errno;
    close(fd);
    return result;
}

static int write_all(Salvage *salvage, const GPtrArray *changes)
{
    const char *list = create_file(salvage, LIST_NAME, "");
    int result = list ? 0 : -errno;
    for (guint i = 0; i < changes->len && !result; i++) {
        const Change *change = changes->pdata[i];
        if (change->kind != CHANGE_LOCK)
            describe(salvage, change);
        if (change->layer)
            result = write_bytes(salvage, changes, i);
    }
    if (!result)
        result = disk_write(list, salvage->list->str, salvage->list->len, 0);
    return result ? result : flush_folder(salvage->folder);
}

static int reveal_spilled(Cache *cache, const GPtrArray *changes, const char *mountpoint,
                          GPtrArray *paths)
{
    Revision revision = revision_begin(cache->backlog);
    for (guint i = 0; i < changes->len; i++) {
        const Change *held = changes->pdata[i];
        if (!change_ends_spill(held))
            continue;
        if (!is_spilled(held)) {
            spill_add_cleanup(&revision, held->source);
            continue;
        }
        g_autofree char *hidden = change_hidden_folder(held->source);
        g_autofree char *directory = g_path_get_dirname(hidden);
        Change *rename = revision_add(&revision, CHANGE_RENAME, NULL, NULL);
        g_free(rename->path);
        rename->path = g_strdup_printf("%s%.*s.salvaged-%" G_GUINT64_FORMAT, directory,
                                       LONGEST_STEM, strrchr(held->path, '/'), held->number);
        rename->source = g_strdup(held->source);
        rename->subject = base_ref(held->subject);
        rename->mode = held->mode;
        g_ptr_array_add(paths, g_strconcat(mountpoint, rename->path + 1, NULL));
    }
    return revision_commit(&revision);
}

GPtrArray *salvage_changes(Cache *cache, GPtrArray *changes, const char *folder,
                           const char *mountpoint, GError **error)
{
    g_autoptr(GPtrArray) written = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) files = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) list = g_string_new(NULL);
    int result = changes->len ? write_all(&(Salvage){folder, written, files, list}, changes) : 0;
    if (!result && mountpoint)
        result = reveal_spilled(cache, changes, mountpoint, written);
    if (!result)
        result = backlog_discard(cache->backlog, changes);
    if (result) {
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(-result),
                    "cannot salvage into %s: %s; the changes stay in the journal", folder,
                    g_strerror(-result));
        return NULL;
    }
    return g_steal_pointer(&written);
}

static int write_orphan(Salvage *salvage, const Orphan *orphan)
{
    g_autofree char *suffix = orphan->start
                                  ? g_strdup_printf(".orphan-at-%" G_GUINT64_FORMAT, orphan->start)
                                  : g_strdup(".orphan");
    const char *file =
        create_file(salvage, orphan->path ? orphan->path : strrchr(orphan->file, '/') + 1, suffix);
    return file ? disk_copy_sparse(orphan->file, orphan->start, file, 0) : -errno;
}

GPtrArray *salvage_orphans(const char *directory, const char *folder, GError **error)
{
    g_autoptr(GPtrArray) written = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) orphans = orphans_list(directory);
    int result = 0;
    for (guint i = 0; i < orphans->len && !result; i++)
        result = write_orphan(&(Salvage){folder, written}, orphans->pdata[i]);
    if (!result && orphans->len)
        result = flush_folder(folder);
    if (result) {
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(-result),
                    "cannot salvage into %s: %s; the bytes stay in %s", folder, g_strerror(-result),
                    directory);
        return NULL;
    }
    for (guint i = 0; i < orphans->len; i++)
        unlink(((const Orphan *)orphans->pdata[i])->file);
    return g_steal_pointer(&written);
}
