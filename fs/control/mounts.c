#include "fs/control/mounts.h"

#include <fcntl.h>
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
