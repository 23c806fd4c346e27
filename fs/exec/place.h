/* Finds the mount to use, and maps local paths under it to the sandbox's. */
#pragma once

#include "fs/control/mounts.h"

typedef struct Place Place;

/* `named` is the value of -m, or NULL. */
Place *place_find(const char *named, GError **error);
void place_free(Place *place);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Place, place_free)

const MountInfo *place_mount(const Place *place);

/* `argument`, with the mount point replaced by `root` if it is a path there, or --NAME=PATH. */
char *place_translate(const Place *place, const char *root, const char *argument);

/* Where the command runs in the sandbox. `wanted` is the value of -C, or NULL. */
char *place_directory(const Place *place, const char *root, const char *wanted);
