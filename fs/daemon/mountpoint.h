/* The local directory that a sandbox is mounted on. */
#pragma once

#include "fs/mount/settings.h"

/* Checks that it can be mounted on, and clears a dead mount from it. */
bool mountpoint_prepare(const Options *options, GError **error);

/* Where Ubuntu, from 25.04, keeps the rules for fusermount3. */
#define MOUNTPOINT_APPARMOR_PROFILE "/etc/apparmor.d/fusermount3"

/* Adds the likely cause to a failure to mount, if there is such a `profile`. */
void mountpoint_explain_refusal(GError *error, const char *profile);

/* A lazy unmount works also while the mount is in use. Fails with G_IO_ERROR_BUSY. */
bool mountpoint_unmount(const char *path, bool lazily, GError **error);

void mountpoint_set_not_mounted(const char *path, GError **error);
