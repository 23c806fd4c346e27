#include "fs/cli/commands.h"

#include "cache/journal/journals.h"
#include "cache/journal/orphans.h"
#include "cache/journal/salvage.h"
#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/control/client.h"
#include "fs/control/environment.h"
#include "fs/control/progress.h"
#include "fs/daemon/mountpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* The kernel releases a closed file a moment after close() returns, and that may add a change. */
#define UNMOUNT_TRIES 5
#define UNMOUNT_PAUSE (50 * MILLISECOND)

static bool ask_sync(Client *client, GError **error)
{
    g_autoptr(cJSON) answer = progress_ask(client, "sync", NULL, "sending", 0, error);
    return answer != NULL;
}

/* Adds the path as the daemon knows it. Returns its mount. */
static const MountInfo *add_path(GString *list, const char *given, const GPtrArray *mounts,
                                 GError **error)
{
    g_autofree char *path = realpath(given, NULL);
    int failure = errno;
    const MountInfo *named = path || strchr(given, '/') ? NULL : mounts_find(mounts, given, NULL);
    if (named)
        path = g_strdup(named->point);
    const MountInfo *mount = path ? mounts_holding(mounts, path) : NULL;
    g_autofree char *shown = text_printable(given);
    if (!path)
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(failure), "cannot fetch %s: %s", shown,
                    g_strerror(failure));
    else if (!mount)
        mountpoint_set_not_mounted(path, error);
    else
        g_string_append_printf(list, "%s.%s", list->len ? "//" : "", path + strlen(mount->point));
    return mount;
}

bool command_fetch(const Options *options, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    g_autoptr(GString) list = g_string_new(NULL);
    const MountInfo *first = NULL;
    for (char **path = options->paths; *path; path++) {
        const MountInfo *mount = add_path(list, *path, mounts, error);
        if (mount && first && mount != first)
            g_set_error(error, G_IO_ERROR, G_IO_ERROR_INVALID_ARGUMENT,
                        "those paths are in different mounts; fetch from one at a time");
        if (!mount || (first && mount != first))
            return false;
        first = mount;
    }
    g_autoptr(Client) client = client_connect(first, error);
    const char *fields[] = {"paths", list->str, NULL};
    g_autoptr(cJSON) answer =
        client ? progress_ask(client, "fetch", fields, "fetching", 0, error) : NULL;
    return answer != NULL;
}

bool command_ask(const char *mountpoint, const char *request, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *mount = mounts_holding(mounts, mountpoint);
    if (!mount)
        mountpoint_set_not_mounted(mountpoint, error);
    g_autoptr(Client) client = mount ? client_connect(mount, error) : NULL;
    g_autoptr(cJSON) answer =
        client ? progress_ask(client, request, NULL, "sending", 0, error) : NULL;
    return answer != NULL;
}

static guint64 count_left_at(const char *mountpoint)
{
    guint64 changes = 0;
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        changes += g_strcmp0(leftover->mountpoint, mountpoint) == 0 ? leftover->changes : 0;
    }
    return changes;
}

static bool sync_and_unmount(Client *client, const char *mountpoint, GError **error)
{
    for (int tries = 1; ask_sync(client, error); tries++) {
        if (mountpoint_unmount(mountpoint, false, tries == UNMOUNT_TRIES ? error : NULL)) {
            return client_await_exit(client, error);
        }
        if (tries == UNMOUNT_TRIES)
            break;
        g_usleep(UNMOUNT_PAUSE);
    }
    return false;
}

bool command_unmount(const char *mountpoint, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *mount = mounts_holding(mounts, mountpoint);
    if (!mount) {
        mountpoint_set_not_mounted(mountpoint, error);
        return false;
    }
    if (!g_str_equal(mount->point, mountpoint)) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                    "%s is not an islofs mount, but is inside one; unmount %s", mountpoint,
                    mount->point);
        return false;
    }
    environment_avoid(mount->point);
    /* This process may be all that keeps the mount busy. */
    if (chdir("/") != 0)
        g_debug("cannot leave the working directory");
    g_autoptr(GError) failure = NULL;
    g_autoptr(Client) client = client_connect(mount, &failure);
    if (client)
        return sync_and_unmount(client, mount->point, error);
    if (!g_error_matches(failure, G_IO_ERROR, G_IO_ERROR_CONNECTION_REFUSED)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    if (!mountpoint_unmount(mount->point, true, error))
        return false;
    guint64 left = count_left_at(mount->point);
    if (left)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                    "cleared the dead mount at %s, which left %" G_GUINT64_FORMAT
                    " unsent changes; mount it again to send them",
                    mount->point, left);
    return !left;
}

static void print_path(const char *path, guint *count)
{
    g_autofree char *printable = text_printable(path);
    puts(printable);
    (*count)++;
}

static bool salvage_mount(const MountInfo *mount, const char *folder, guint *count, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Client) client = client_connect(mount, &failure);
    /* A dead mount's journal is among the leftovers. */
    if (g_error_matches(failure, G_IO_ERROR, G_IO_ERROR_CONNECTION_REFUSED))
        return true;
    g_autoptr(cJSON) answer =
        client ? client_ask(client, "salvage", (const char *[]){"directory", folder, NULL}, NULL,
                            NULL, &failure)
               : NULL;
    if (!answer) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    for (const cJSON *file = cJSON_GetObjectItem(answer, "files")->child; file; file = file->next)
        print_path(file->valuestring, count);
    return true;
}

static bool print_paths(GPtrArray *files, guint *count)
{
    if (!files)
        return false;
    for (guint i = 0; i < files->len; i++)
        print_path(files->pdata[i], count);
    g_ptr_array_unref(files);
    return true;
}

static bool salvage_rows(const char *path, const char *folder, guint *count, GError **error)
{
    Journal *journal = journal_open(path, error);
    if (!journal)
        return false;
    g_autofree char *bytes = journals_cache_directory(journal);
    Cache *cache = cache_new(journal, bytes, 0, 0);
    g_autoptr(GPtrArray) changes = g_ptr_array_new();
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next)
        g_ptr_array_add(changes, item->data);
    bool done = print_paths(salvage_changes(cache, changes, folder, NULL, error), count);
    cache_free(cache);
    return done;
}

static bool salvage_leftover(const Leftover *leftover, const char *folder, guint *count,
                             GError **error)
{
    G_GNUC_UNUSED g_auto(JournalsLock) lock = journals_lock();
    if (leftover->is_damaged ? !orphans_adopt_all(leftover->path, error)
                             : (leftover->changes || leftover->problem) &&
                                   !salvage_rows(leftover->path, folder, count, error))
        return false;
    return print_paths(salvage_orphans(leftover->path, folder, error), count);
}

static bool has_leftover_at(const char *mountpoint)
{
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        if (leftover_is_at(leftovers->pdata[i], mountpoint))
            return true;
    }
    return false;
}

static char *prepare_folder(const char *given, const GPtrArray *mounts, GError **error)
{
    g_autofree char *intended = mounts_resolve(given);
    if (!mounts_holding(mounts, intended) && g_mkdir_with_parents(intended, 0700) != 0) {
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(errno), "cannot create %s: %s", given,
                    g_strerror(errno));
        return NULL;
    }
    g_autofree char *folder = mounts_resolve(intended);
    if (!mounts_holding(mounts, folder))
        return g_steal_pointer(&folder);
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                "%s is inside an islofs mount; salvage into a local folder", given);
    return NULL;
}

bool command_salvage(const Options *options, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *mount = mounts_holding(mounts, options->mountpoint);
    const char *mountpoint = mount ? mount->point : options->mountpoint;
    if (!mount && !has_leftover_at(mountpoint)) {
        mountpoint_set_not_mounted(mountpoint, error);
        return false;
    }
    g_autofree char *folder = prepare_folder(options->salvage_folder, mounts, error);
    guint count = 0;
    if (!folder || (mount && !salvage_mount(mount, folder, &count, error)))
        return false;
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        if (leftover_is_at(leftover, mountpoint) &&
            !salvage_leftover(leftover, folder, &count, error))
            return false;
    }
    if (!count)
        g_message("nothing is held at %s", mountpoint);
    return true;
}
