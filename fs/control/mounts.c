#include "fs/control/mounts.h"

#include <fcntl.h>
#include <gio/gio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void mount_info_free(gpointer data)
{
    MountInfo *mount = data;
    g_free(mount->point);
    g_free(mount->source);
    g_free(mount->device);
    g_free(mount);
}

/* Not in the cache folder, which people empty with `rm -r`. */
char *mounts_run_folder(void)
{
    g_autofree char *folder = g_build_filename(g_get_user_state_dir(), "islofs-run", NULL);
    return mounts_resolve(folder);
}

GPtrArray *mounts_parse(const char *mountinfo)
{
    GPtrArray *mounts = g_ptr_array_new_with_free_func(mount_info_free);
    g_auto(GStrv) lines = g_strsplit(mountinfo, "\n", -1);
    for (char **line = lines; *line; line++) {
        static const char TYPE[] = " - fuse.islofs ";
        const char *type = strstr(*line, TYPE);
        if (!type)
            continue;
        g_auto(GStrv) head = g_strsplit(*line, " ", 6);
        g_auto(GStrv) tail = g_strsplit(type + strlen(TYPE), " ", 2);
        const char *owner = g_strv_length(tail) == 2 ? strstr(tail[1], "user_id=") : NULL;
        if (g_strv_length(head) < 6 || !owner || g_str_has_suffix(head[4], "\\") ||
            g_str_has_suffix(tail[0], "\\"))
            continue;
        MountInfo *mount = g_new(MountInfo, 1);
        mount->point = g_strcompress(head[4]);
        mount->source = g_strcompress(tail[0]);
        mount->device = g_strdup(head[2]);
        mount->owner = (uid_t)strtoul(owner + strlen("user_id="), NULL, 10);
        g_ptr_array_add(mounts, mount);
    }
    return mounts;
}

GPtrArray *mounts_list(void)
{
    g_autofree char *table = NULL;
    return mounts_parse(g_file_get_contents("/proc/self/mountinfo", &table, NULL, NULL) ? table
                                                                                        : "");
}

const char *mounts_path_below(const char *path, const char *directory)
{
    gsize length = g_str_equal(directory, "/") ? 0 : strlen(directory);
    if (strncmp(path, directory, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length;
}

const MountInfo *mounts_holding(const GPtrArray *mounts, const char *path)
{
    const MountInfo *found = NULL;
    for (guint i = 0; i < mounts->len; i++) {
        const MountInfo *mount = mounts->pdata[i];
        if (mounts_path_below(path, mount->point) &&
            (!found || strlen(mount->point) >= strlen(found->point)))
            found = mount;
    }
    return found;
}

bool mounts_are_same(const MountInfo *one, const MountInfo *other)
{
    return one && other && g_str_equal(one->device, other->device);
}

static bool has_source(const MountInfo *mount, const char *name)
{
    const char *rest = g_str_has_prefix(mount->source, name) ? mount->source + strlen(name) : NULL;
    return rest && (!*rest || *rest == ':');
}

GPtrArray *mounts_of_user(const GPtrArray *mounts, const char *name)
{
    GPtrArray *choices = g_ptr_array_new();
    g_autoptr(GHashTable) devices = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < mounts->len; i++) {
        MountInfo *mount = mounts->pdata[i];
        if (mount->owner == getuid() && (!name || has_source(mount, name)) &&
            g_hash_table_add(devices, mount->device))
            g_ptr_array_add(choices, mount);
    }
    return choices;
}

/* A bare word counts as a path only if it is a mount point. Inside a mount, any mistyped name of a
 * sandbox would otherwise mean that mount. */
static const MountInfo *find_by_path(const GPtrArray *mounts, const char *name)
{
    g_autofree char *path = mounts_resolve(name);
    const MountInfo *mount = path ? mounts_holding(mounts, path) : NULL;
    bool is_path = *name == '.' || name[strcspn(name, ":/")] == '/';
    return mount && (is_path || g_str_equal(path, mount->point)) ? mount : NULL;
}

const MountInfo *mounts_find(const GPtrArray *mounts, const char *name, GError **error)
{
    g_autoptr(GPtrArray) choices = mounts_of_user(mounts, name);
    if (choices->len == 1)
        return choices->pdata[0];
    const MountInfo *found = name ? find_by_path(mounts, name) : NULL;
    if (found)
        return found;
    g_autoptr(GString) text = g_string_new(NULL);
    if (!name)
        g_string_printf(text, "not in an islofs mount, and you have %s",
                        choices->len ? "several" : "none");
    else if (choices->len)
        g_string_printf(text, "you have several mounts of %s", name);
    else
        g_string_printf(
            text, "%s is not in an islofs mount, and is no sandbox that you have mounted", name);
    for (guint i = 0; i < choices->len; i++) {
        const MountInfo *mount = choices->pdata[i];
        g_string_append_printf(text, "%s %s at %s", i ? "," : ":", mount->source, mount->point);
    }
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED, "%s; %s", text->str,
                !choices->len ? "mount one with `islofs SANDBOX MOUNTPOINT`"
                : name        ? "name one by its path"
                              : "enter one, or name it with -m");
    return NULL;
}

char *mounts_resolve(const char *path)
{
    /* Unlike realpath, O_PATH asks nothing of the filesystem that the path ends at. */
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return g_canonicalize_filename(path, NULL);
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    char *resolved = g_file_read_link(link, NULL);
    close(fd);
    return resolved;
}
