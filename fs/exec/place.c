#include "fs/exec/place.h"

#include "fs/islo/text.h"

#include <gio/gio.h>
#include <string.h>
#include <unistd.h>

struct Place {
    GPtrArray *mounts;
    const MountInfo *mount;
    char *below; /* the working directory, below the mount point */
    char *alias; /* the mount point as $PWD spells it; may be NULL */
};

static const MountInfo *find_named(const GPtrArray *mounts, const char *path, GError **error)
{
    g_autofree char *resolved = mounts_resolve(path);
    const MountInfo *mount = resolved ? mounts_holding(mounts, resolved) : NULL;
    if (!mount)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                    "%s is not in an islofs mount; mount one with `islofs SANDBOX MOUNTPOINT`",
                    path);
    return mount;
}

static const MountInfo *find_only(const GPtrArray *mounts, GError **error)
{
    const MountInfo *found = NULL;
    for (guint i = 0; i < mounts->len; i++) {
        const MountInfo *mount = mounts->pdata[i];
        if (mount->owner != getuid())
            continue;
        if (found && !g_str_equal(found->device, mount->device)) {
            g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                        "not in an islofs mount, and you have several, such as %s and %s; "
                        "enter one, or name it with -m",
                        found->point, mount->point);
            return NULL;
        }
        found = found ? found : mount;
    }
    if (!found)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                    "not in an islofs mount, and you have none; mount one with "
                    "`islofs SANDBOX MOUNTPOINT`");
    return found;
}

/* A shell that came through a symlink builds paths such as "$PWD/file" on that spelling. */
static char *find_alias(const Place *place)
{
    const char *spelled = g_getenv("PWD");
    if (!spelled || *spelled != '/' || !g_str_has_suffix(spelled, place->below))
        return NULL;
    g_autofree char *alias = g_strndup(spelled, strlen(spelled) - strlen(place->below));
    if (!*alias || g_str_equal(alias, place->mount->point))
        return NULL;
    g_autofree char *resolved = mounts_resolve(alias);
    return g_strcmp0(resolved, place->mount->point) == 0 ? g_steal_pointer(&alias) : NULL;
}

Place *place_find(const char *named, GError **error)
{
    g_autoptr(Place) place = g_new0(Place, 1);
    place->mounts = mounts_list();
    /* Unlike getcwd, this has an answer for a directory that was removed. */
    g_autofree char *here = g_file_read_link("/proc/self/cwd", NULL);
    place->mount = here ? mounts_holding(place->mounts, here) : NULL;
    if (place->mount) {
        place->below = g_strdup(mounts_path_below(here, place->mount->point));
        place->alias = find_alias(place);
        if (named && find_named(place->mounts, named, NULL) != place->mount) {
            g_autofree char *shown = text_printable(place->mount->point);
            g_printerr("islofs-exec: ignoring -m, since the working directory is in %s\n", shown);
        }
        return g_steal_pointer(&place);
    }
    const char *setting = g_getenv("ISLOFS_MOUNT");
    if (!named && setting && *setting)
        named = setting;
    place->mount =
        named ? find_named(place->mounts, named, error) : find_only(place->mounts, error);
    place->below = g_strdup("");
    return place->mount ? g_steal_pointer(&place) : NULL;
}

void place_free(Place *place)
{
    g_ptr_array_unref(place->mounts);
    g_free(place->below);
    g_free(place->alias);
    g_free(place);
}

const MountInfo *place_mount(const Place *place)
{
    return place->mount;
}

static const char *root_before(const char *root, const char *below)
{
    return *below && g_str_equal(root, "/") ? "" : root;
}

char *place_translate(const Place *place, const char *root, const char *argument)
{
    const char *equals = g_str_has_prefix(argument, "--") ? strchr(argument, '=') : NULL;
    const char *path = equals ? equals + 1 : argument;
    const char *below = mounts_path_below(path, place->mount->point);
    if (!below && place->alias)
        below = mounts_path_below(path, place->alias);
    if (!below)
        return g_strdup(argument);
    g_autofree char *option = g_strndup(argument, (gsize)(path - argument));
    return g_strconcat(option, root_before(root, below), below, NULL);
}

char *place_directory(const Place *place, const char *root, const char *wanted)
{
    if (wanted && *wanted == '/')
        return place_translate(place, root, wanted);
    return g_build_filename(root, place->below, wanted, NULL);
}
