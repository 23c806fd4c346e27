/* Stands in for the kernel and libfuse: makes a local program's system calls as requests to the
 * real handlers. Each runs the world until it is answered, and returns zero or a negative errno.
 * Paths are relative to the mount. Nothing is cached here, so every call looks its whole path up.
 */
#pragma once

#include "tests/sim/world.h"

#include <fuse_lowlevel.h>

typedef struct {
    fuse_ino_t id;
    struct fuse_file_info info;
} KernelFile;

int kernel_stat(World *world, const char *path, struct stat *status);
int kernel_readlink(World *world, const char *path, GString *target);
/* The names in a small directory, without "." and "..". */
int kernel_list(World *world, const char *path, GStrv *names);

int kernel_open(World *world, const char *path, int flags, KernelFile *file);
/* Appends all of the file to `text`. */
int kernel_read(World *world, KernelFile *file, GString *text);
int kernel_write(World *world, KernelFile *file, const char *text, off_t offset);
int kernel_fsync(World *world, KernelFile *file);
int kernel_fsync_directory(World *world, const char *path);
/* Takes or gives up a write lock on the whole file, without waiting for another holder. */
int kernel_lock(World *world, KernelFile *file, bool is_flock, bool locks);
/* As when a copy of the descriptor is closed. */
int kernel_flush(World *world, KernelFile *file);
int kernel_close(World *world, KernelFile *file);

/* These open the file, and close it again. The second adds O_WRONLY, unless `flags` has O_RDWR. */
int kernel_read_file(World *world, const char *path, GString *text);
int kernel_write_file(World *world, const char *path, int flags, const char *text, off_t offset);

int kernel_mkdir(World *world, const char *path);
int kernel_symlink(World *world, const char *target, const char *path);
int kernel_link(World *world, const char *from, const char *to);
int kernel_rename(World *world, const char *from, const char *to);
int kernel_unlink(World *world, const char *path);
int kernel_rmdir(World *world, const char *path);
int kernel_chmod(World *world, const char *path, mode_t mode);
int kernel_truncate(World *world, const char *path, off_t size);
