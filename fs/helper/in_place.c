#include "fs/helper/in_place.h"

#include "fs/helper/bytes.h"
#include "fs/helper/names.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* By its descriptor, so that a file which has just taken the name is left alone. */
static Path found_file(const Run *run)
{
    return run->found.fd >= 0 ? path_of_descriptor(run->found.fd)
                              : path_format("%s", run->step.path);
}

int in_place_open(const Step *step, const char *path, int flags, mode_t mode)
{
    int fd = open(path, flags);
    if (fd < 0 && errno == EACCES && step_has(step, STEP_FORCED) &&
        chmod(path, (mode & 07777) | S_IWUSR) == 0) {
        fd = open(path, flags);
        chmod(path, mode & 07777);
    }
    return fd;
}

/* A write in place cannot be taken back, so it does not begin without room to end. */
static bool has_room(const Run *run, int fd)
{
    const Step *step = &run->step;
    off_t freed = step_has(step, STEP_APPENDS) || step->keep ? 0 : run->found.status.st_size;
    struct statvfs space;
    return step->length <= freed || fstatvfs(fd, &space) != 0 || !space.f_blocks ||
           (unsigned long long)(step->length - freed) <=
               (geteuid() ? space.f_bavail : space.f_bfree) * space.f_frsize;
}

/* The last look before a write in place. An append may follow the sandbox's own. */
static bool is_still_there(const Run *run)
{
    struct stat now;
    const struct stat *found = &run->found.status;
    return lstat(run->step.path, &now) == 0 &&
           (step_has(&run->step, STEP_APPENDS) ? now.st_ino == found->st_ino
                                               : look_is_unwritten(&run->found, &now));
}

static int append(int fd, const Step *step, const char *bytes, off_t *arrived)
{
    for (ssize_t written; *arrived < step->length; *arrived += written) {
        written = write(fd, bytes + *arrived, (size_t)(step->length - *arrived));
        if (written < 0)
            return errno;
    }
    return 0;
}

static int overwrite(int fd, const Step *step, const char *bytes)
{
    bool cuts = step->keep < step->size || step->keep < lseek(fd, 0, SEEK_END);
    if (cuts && ftruncate(fd, step->keep) != 0)
        return errno;
    return bytes_write_ranges(fd, step, bytes);
}

static int write_bytes(Run *run, const char *bytes)
{
    const Step *step = &run->step;
    int flags = O_WRONLY | O_NONBLOCK | (step_has(step, STEP_APPENDS) ? O_APPEND : 0);
    int fd = in_place_open(step, found_file(run).text, flags, run->found.status.st_mode);
    run->result_fd = fd;
    if (fd < 0)
        return errno;
    /* That open has had overlayfs copy the file up, which may give it another inode. */
    struct stat opened;
    if (fstat(run->found.fd, &opened) == 0)
        run->found.status.st_ino = opened.st_ino;
    if (!has_room(run, fd))
        return ENOSPC;
    if (!is_still_there(run))
        return EAGAIN;
    int error = step_has(step, STEP_KEEPS) ? names_keep_bytes(run) : 0;
    if (error)
        return error;
    off_t arrived = 0;
    error = step_has(step, STEP_APPENDS) ? append(fd, step, bytes, &arrived)
                                         : overwrite(fd, step, bytes);
    /* Only the owner may set a time, and a write by anyone else is none the worse without it. */
    if (!error && step_has(step, STEP_SETS_MTIME))
        bytes_set_mtime(fd, step->mtime);
    if (!error && step_has(step, STEP_SETS_MODE) && fchmod(fd, step->mode & 07777) != 0)
        error = errno;
    if (error)
        ledger_note(&run->ledger, "A %lld", (long long)arrived);
    return error;
}

int in_place_write(Run *run)
{
    const Step *step = &run->step;
    if (!*step->source) {
        const char *bytes = payload_read_bytes(&run->payload, step);
        return bytes ? write_bytes(run, bytes) : EAGAIN;
    }
    if (run->source.status.st_size != step->length)
        return EAGAIN;
    char *bytes = mmap(NULL, (size_t)step->length + 1, PROT_READ, MAP_PRIVATE, run->source.fd, 0);
    if (bytes == MAP_FAILED)
        return errno;
    int error = write_bytes(run, bytes);
    munmap(bytes, (size_t)step->length + 1);
    return error;
}

int in_place_set_attributes(Run *run)
{
    const Step *step = &run->step;
    Path file = found_file(run);
    run->result_fd = dup(run->found.fd);
    if (step_has(step, STEP_SETS_MTIME)) {
        int flags = run->found.fd >= 0 ? 0 : AT_SYMLINK_NOFOLLOW;
        struct timespec times[] = {step->mtime, step->mtime};
        /* Of another user's file, the mount allows only a touch to the present. */
        if (utimensat(AT_FDCWD, file.text, times, flags) != 0 &&
            (errno != EPERM || utimensat(AT_FDCWD, file.text, NULL, flags) != 0))
            return errno;
    }
    bool changes_mode = step_has(step, STEP_SETS_MODE) &&
                        (run->found.status.st_mode & 07777) != (step->mode & 07777);
    return changes_mode && chmod(file.text, step->mode & 07777) != 0 ? errno : 0;
}
