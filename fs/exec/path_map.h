/* Finds the mount to use, and maps local paths under it to the sandbox's. */
#pragma once

#include "fs/control/mounts.h"

#include <stdbool.h>

typedef struct PathMap PathMap;

/* `named` and `wanted` are the values of -m and -C, or NULL. */
PathMap *path_map_find(const char *named, const char *wanted, GError **error);
void path_map_free(PathMap *map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PathMap, path_map_free)

const MountInfo *path_map_mount(const PathMap *map);

/* Whether the working directory is in the mount, and whether an absolute path is. */
bool path_map_is_inside(const PathMap *map);
bool path_map_holds(const PathMap *map, const char *path);
/* `argument`, with the mount point replaced by `root` if it is a path there, or --NAME=PATH. */
char *path_map_translate(const PathMap *map, const char *root, const char *argument);

/* The spelling of the mount point that `text` holds, if that is not its path in the sandbox too. */
const char *path_map_find_local(const PathMap *map, const char *root, const char *text);

/* Where the command runs in the sandbox. `wanted` is the value of -C, or NULL. */
char *path_map_directory(const PathMap *map, const char *root, const char *wanted);
