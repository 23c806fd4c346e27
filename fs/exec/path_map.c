#include "fs/exec/path_map.h"

#include <gio/gio.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define REMOVED_MARK " (deleted)"

struct PathMap {
    GPtrArray *mounts;
    const MountInfo *mount;
    bool is_inside; /* the working directory is in the mount */
    char *below;    /* the working directory, below the mount point */
    char *entered;  /* the same for -C, unless that is relative and stays inside */
    char *alias;    /* a path that leads into the mount through a symlink, or NULL */
    char *aliased;  /* where it leads, below the mount point */
};

static bool take_alias(PathMap *map, const char *spelled, const char *below)
{
    g_autofree char *alias = g_canonicalize_filename(spelled, "/");
    g_autofree char *meant = g_strconcat(map->mount->point, below, NULL);
    g_autofree char *resolved = mounts_resolve(alias);
    if (g_strcmp0(resolved, meant) != 0)
        return false;
    map->alias = g_steal_pointer(&alias);
    map->aliased = g_strdup(below);
    return true;
}

/* A shell that came through a symlink builds paths such as "$PWD/file" on that spelling. */
static void find_alias(PathMap *map)
{
    const char *spelled = g_getenv("PWD");
    if (!spelled || *spelled != '/' || mounts_path_below(spelled, map->mount->point))
        return;
    bool has_root = g_str_has_suffix(spelled, map->below);
    g_autofree char *root =
        has_root ? g_strndup(spelled, strlen(spelled) - strlen(map->below)) : NULL;
    if (!root || !take_alias(map, root, ""))
        take_alias(map, spelled, map->below);
}

/* Unlike getcwd, this has an answer for a directory that was removed, and may be back. */
static char *working_directory(void)
{
    char *path = g_file_read_link("/proc/self/cwd", NULL);
    g_autofree char *attached = getcwd(NULL, 0);
    if (path && !attached && g_str_has_suffix(path, REMOVED_MARK))
        path[strlen(path) - strlen(REMOVED_MARK)] = '\0';
    return path;
}

/* The mount that the local path `wanted` leads into, and in `below` the rest of that path. */
static const MountInfo *find_wanted(const GPtrArray *mounts, const char *here, const char *wanted,
                                    char **below)
{
    g_autofree char *spelled = g_canonicalize_filename(wanted, here ? here : "/");
    g_autofree char *path =
        mounts_holding(mounts, spelled) ? g_strdup(spelled) : mounts_resolve(spelled);
    const MountInfo *mount = path ? mounts_holding(mounts, path) : NULL;
    *below = mount ? g_strdup(mounts_path_below(path, mount->point)) : NULL;
    return mount;
}

PathMap *path_map_find(const char *named, const char *wanted, GError **error)
{
    g_autoptr(PathMap) map = g_new0(PathMap, 1);
    map->mounts = mounts_list();
    g_autofree char *here = working_directory();
    g_autofree char *below = NULL;
    const MountInfo *around = here ? mounts_holding(map->mounts, here) : NULL;
    const MountInfo *target = wanted ? find_wanted(map->mounts, here, wanted, &below) : NULL;
    const char *setting = g_getenv("ISLOFS_MOUNT");
    if (!named && !target && !around && setting && *setting)
        named = setting;
    map->mount = target ? target : around;
    if (named || !map->mount)
        map->mount = mounts_find(map->mounts, named, error);
    if (!map->mount)
        return NULL;
    if (target && mounts_are_same(map->mount, target) && (target != around || *wanted == '/'))
        map->entered = g_steal_pointer(&below);
    map->is_inside = around && mounts_are_same(map->mount, around);
    map->below = g_strdup(map->is_inside ? mounts_path_below(here, around->point) : "");
    if (map->is_inside) {
        map->mount = around;
        find_alias(map);
    } else if (named) {
        take_alias(map, named, "");
    }
    return g_steal_pointer(&map);
}

void path_map_free(PathMap *map)
{
    g_ptr_array_unref(map->mounts);
    g_free(map->below);
    g_free(map->entered);
    g_free(map->alias);
    g_free(map->aliased);
    g_free(map);
}

const MountInfo *path_map_mount(const PathMap *map)
{
    return map->mount;
}

bool path_map_is_inside(const PathMap *map)
{
    return map->is_inside;
}

bool path_map_holds(const PathMap *map, const char *path)
{
    return mounts_path_below(path, map->mount->point) ||
           (map->alias && mounts_path_below(path, map->alias));
}

static const char *root_before(const char *root, const char *below)
{
    return *below && g_str_equal(root, "/") ? "" : root;
}

char *path_map_translate(const PathMap *map, const char *root, const char *argument)
{
    const char *equals = g_str_has_prefix(argument, "--") ? strchr(argument, '=') : NULL;
    const char *path = equals ? equals + 1 : argument;
    const char *direct = mounts_path_below(path, map->mount->point);
    const char *indirect = map->alias ? mounts_path_below(path, map->alias) : NULL;
    g_autofree char *below = direct     ? g_strdup(direct)
                             : indirect ? g_strconcat(map->aliased, indirect, NULL)
                                        : NULL;
    if (!below)
        return g_strdup(argument);
    g_autofree char *option = g_strndup(argument, (gsize)(path - argument));
    return g_strconcat(option, root_before(root, below), below, NULL);
}

const char *path_map_find_local(const PathMap *map, const char *root, const char *text)
{
    const char *spellings[] = {map->mount->point, map->alias};
    for (gsize i = 0; i < G_N_ELEMENTS(spellings) && spellings[i]; i++) {
        g_autofree char *there = path_map_translate(map, root, spellings[i]);
        if (strstr(text, spellings[i]) && !g_str_equal(there, spellings[i]))
            return spellings[i];
    }
    return NULL;
}

char *path_map_directory(const PathMap *map, const char *root, const char *wanted)
{
    if (map->entered)
        return g_build_filename(root, map->entered, NULL);
    if (wanted && *wanted == '/')
        return path_map_translate(map, root, wanted);
    return g_build_filename(root, map->below, wanted, NULL);
}
