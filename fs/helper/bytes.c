#include "fs/helper/bytes.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"
/* The kernel's limit on a list of names, and on one value. */
#define XATTR_BYTES (64 << 10)

int bytes_write_ranges(int fd, const Step *step, const char *bytes)
{
    const char *ranges = step->ranges;
    for (off_t offset, length; payload_next_range(&ranges, &offset, &length);) {
        for (ssize_t written; length > 0; bytes += written, offset += written, length -= written) {
            written = pwrite(fd, bytes, (size_t)length, offset);
            if (written < 0)
                return errno;
        }
    }
    return lseek(fd, 0, SEEK_END) < step->size && ftruncate(fd, step->size) != 0 ? errno : 0;
}

int bytes_set_mtime(int fd, struct timespec mtime)
{
    return futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, mtime}) ? errno : 0;
}

int bytes_copy(int from, int to)
{
    off_t offset = 0;
    ssize_t copied = 0;
    while ((copied = sendfile(to, from, &offset, 1 << 30)) > 0)
        continue;
    struct stat status;
    if (copied < 0 || fstat(from, &status) != 0 || fchmod(to, status.st_mode & 0777) != 0)
        return errno;
    return bytes_set_mtime(to, status.st_mtim);
}

static int copy_xattrs(int from, int to)
{
    static char names[XATTR_BYTES];
    static char value[XATTR_BYTES];
    ssize_t size = flistxattr(from, names, sizeof names);
    if (size < 0)
        return errno == ENOTSUP ? 0 : errno;
    /* The new file may have inherited an ACL that the old one does not have. */
    fremovexattr(to, ACCESS_ACL);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        ssize_t length = fgetxattr(from, name, value, sizeof value);
        if (length < 0 || fsetxattr(to, name, value, (size_t)length, 0) != 0)
            return errno;
    }
    return 0;
}

int bytes_copy_attributes(int from, int to)
{
    struct stat status;
    /* Setting a user's attribute takes the right to write. */
    if (fstat(from, &status) != 0 || fchown(to, status.st_uid, status.st_gid) != 0 ||
        fchmod(to, 0600) != 0)
        return errno;
    int error = copy_xattrs(from, to);
    return !error && fchmod(to, status.st_mode & 07777) != 0 ? errno : error;
}
