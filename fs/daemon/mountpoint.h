/* The local directory that a sandbox is mounted on. */
#pragma once

#include "fs/mount/settings.h"

/* Checks that it can be mounted on, and clears a dead mount from it. */
bool mountpoint_prepare(const Options *options, GError **error);

/* A lazy unmount works also while the mount is in use. Fails with G_IO_ERROR_BUSY. */
bool mountpoint_unmount(const char *path, bool lazily, GError **error);

void mountpoint_set_not_mounted(const char *path, GError **error);
