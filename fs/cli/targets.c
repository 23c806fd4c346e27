#include "fs/cli/targets.h"

#include "cache/journal/journals.h"
#include "fs/control/mounts.h"

#include <string.h>

/* Symlinks are resolved in as much of it as exists. */
static char *resolve(const char *word)
{
    g_autofree char *path = mounts_resolve(word);
    g_autofree char *above = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *parent = g_str_equal(above, "/") ? g_strdup(above) : resolve(above);
    return g_canonicalize_filename(name, parent);
}

static char *find_leftover(const char *sandbox)
{
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        if (g_strcmp0(leftover->sandbox, sandbox) == 0)
            return g_strdup(leftover->mountpoint);
    }
    return NULL;
}

char *targets_resolve(const char *word, bool may_name_sandbox, GError **error)
{
    if (!*word) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
                    "the mount point is empty; name a directory");
        return NULL;
    }
    g_autofree char *path = resolve(word);
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *holding = mounts_holding(mounts, path);
    if (!may_name_sandbox || (holding && g_str_equal(holding->point, path)))
        return g_steal_pointer(&path);
    g_autoptr(GPtrArray) named = mounts_of_user(mounts, word);
    if (named->len) {
        const MountInfo *mount = mounts_find(mounts, word, error);
        return mount ? g_strdup(mount->point) : NULL;
    }
    char *left =
        strchr(word, '/') || g_file_test(path, G_FILE_TEST_EXISTS) ? NULL : find_leftover(word);
    return left ? left : g_steal_pointer(&path);
}

GStrv targets_all(void)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    g_autoptr(GPtrArray) own = mounts_of_user(mounts, NULL);
    GStrv points = g_new0(char *, own->len + 1);
    for (guint i = 0; i < own->len; i++)
        points[i] = g_strdup(((const MountInfo *)own->pdata[i])->point);
    return points;
}
