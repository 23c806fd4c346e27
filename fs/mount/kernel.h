/* The FUSE session: its options, the mount itself, and reading the kernel's requests. */
#pragma once

#include "fs/mount/mount.h"

/* Checks the options for libfuse. Nothing is mounted yet. */
bool kernel_prepare(Mount *mount, GError **error);

bool kernel_mount(Mount *mount, GError **error);

/* Answers requests until the filesystem is unmounted or `stop` is set. */
void kernel_serve(Mount *mount, const bool *stop);

/* Fails what still waits, and unmounts if that has not happened. */
void kernel_end(Mount *mount);
