#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define COPY_STEP (1 << 20)

int disk_read(const char *path, void *buffer, gsize size, guint64 offset)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t got = pread(fd, buffer, size, (off_t)offset);
    int result = got < 0 ? -errno : (gsize)got < size ? -EIO : 0;
    close(fd);
    return result;
}

int disk_write(const char *path, const void *buffer, gsize size, guint64 offset)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int result = 0;
    for (gsize done = 0; done < size && !result;) {
        ssize_t put = pwrite(fd, (const char *)buffer + done, size - done, (off_t)(offset + done));
        if (put < 0)
            result = -errno;
        else
            done += (gsize)put;
    }
    close(fd);
    return result;
}

int disk_copy(const char *from, guint64 from_offset, const char *to, guint64 to_offset,
              guint64 size)
{
    g_autofree char *buffer = g_malloc(MIN(size, COPY_STEP));
    int result = 0;
    for (guint64 done = 0; done < size && !result; done += COPY_STEP) {
        gsize step = MIN(size - done, COPY_STEP);
        result = disk_read(from, buffer, step, from_offset + done);
        if (!result)
            result = disk_write(to, buffer, step, to_offset + done);
    }
    return result;
}

int disk_copy_sparse(const char *from, guint64 from_offset, const char *to, guint64 to_offset)
{
    int fd = open(from, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = 0;
    for (off_t start, end = (off_t)from_offset; !result;) {
        start = lseek(fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        end = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
        result =
            end < 0 ? -errno
                    : disk_copy(from, (guint64)start, to,
                                to_offset + ((guint64)start - from_offset), (guint64)(end - start));
    }
    close(fd);
    return result;
}

char *disk_digest(int fd, guint64 size)
{
    g_autofree guchar *bytes = g_malloc(MIN(size, COPY_STEP));
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (guint64 done = 0; done < size; done += COPY_STEP) {
        gssize step = (gssize)MIN(size - done, COPY_STEP);
        if (pread(fd, bytes, (gsize)step, (off_t)done) != step)
            return NULL;
        g_checksum_update(sum, bytes, step);
    }
    return g_strdup(g_checksum_get_string(sum));
}

int disk_flush(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = fsync(fd) == 0 ? 0 : -errno;
    close(fd);
    return result;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *position)
{
    remove(path);
    return 0;
}

void disk_remove_tree(const char *path)
{
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
