#include "fs/helper/look.h"

#include "fs/helper/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* The same fields as `attributes` in fs/remote/records.sh. */
static void describe(Look *look, const char *path)
{
    static const char TYPES[] = "?pc?d?b?f?l?s???";
    const struct stat *status = &look->status;
    uid_t user = geteuid();
    char rights[4] = "";
    /* In a user namespace we seem to be root, and are not. */
    const char *overriding = getenv("is_overriding");
    if (!user && !(overriding && *overriding)) {
        rights[0] = 's';
    } else if (status->st_uid == user) {
        rights[0] = 'o';
    } else {
        snprintf(rights, sizeof rights, "%s%s%s", access(path, R_OK) ? "" : "r",
                 access(path, W_OK) ? "" : "w", access(path, X_OK) ? "" : "x");
    }
    look->exists = true;
    snprintf(look->text, sizeof look->text,
             "%c %o %llu %llu %llu %lld %lld.%09ld0 %lld.%09ld0 %s: ",
             TYPES[(status->st_mode & S_IFMT) >> 12], status->st_mode & 07777,
             (unsigned long long)status->st_nlink, (unsigned long long)status->st_dev,
             (unsigned long long)status->st_ino, (long long)status->st_size,
             (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
             (long long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec, rights);
}

Look look_at(const char *path)
{
    Look look = {.fd = -1, .text = GUARD_ABSENT};
    if (!*path)
        return look;
    if (lstat(path, &look.status) != 0) {
        look.error = errno;
        if (look.error == ENOENT && access(path_folder(path).text, F_OK) == 0)
            look.error = 0;
        return look;
    }
    if (S_ISREG(look.status.st_mode))
        look.fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (look.fd >= 0)
        fstat(look.fd, &look.status);
    describe(&look, path);
    return look;
}

Look look_at_open(int fd, const char *path)
{
    Look look = {.fd = fd};
    if (fd < 0 || fstat(fd, &look.status) != 0)
        return look_at(path);
    describe(&look, path);
    return look;
}

void look_close(Look *look)
{
    if (look->fd >= 0)
        close(look->fd);
    look->fd = -1;
}

/* The patterns of guards have only * and [!c]. fnmatch would double the size of this program. */
static bool matches(const char *pattern, const char *text)
{
    for (; *pattern && *pattern != '*'; pattern++, text++) {
        bool excludes = strnlen(pattern, 4) == 4 && pattern[0] == '[';
        if (!*text || (excludes ? *text == pattern[2] : *text != *pattern))
            return false;
        pattern += excludes ? strlen("!c]") : 0;
    }
    if (!*pattern)
        return !*text;
    /* A star before a space stands for one field. */
    if (pattern[1] == ' ')
        return matches(pattern + 1, strchrnul(text, ' '));
    return matches(pattern + 1, text) || (*text && matches(pattern, text + 1));
}

bool look_passes(const Look *look, const char *guard)
{
    return !*guard || matches(guard, look->text);
}

bool look_is_unwritten(const Look *look, const struct stat *later)
{
    const struct stat *before = &look->status;
    return before->st_ino == later->st_ino && before->st_size == later->st_size &&
           before->st_mtim.tv_sec == later->st_mtim.tv_sec &&
           before->st_mtim.tv_nsec == later->st_mtim.tv_nsec;
}

/* Reading /proc/locks would wait for a grace period of the kernel, which takes milliseconds. */
static bool is_locked(const Look *look)
{
    struct flock lock = {.l_type = F_WRLCK};
    if (look->fd < 0)
        return false;
    if (fcntl(look->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
        return true;
    if (flock(look->fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK;
    flock(look->fd, LOCK_UN);
    return false;
}

/* The kernel refuses a read lease while any process has the file open, or mapped, for writing. */
static bool has_writer(const Look *look)
{
    if (look->fd < 0 || fcntl(look->fd, F_SETLEASE, F_RDLCK) != 0)
        return look->fd >= 0 && errno == EAGAIN;
    fcntl(look->fd, F_SETLEASE, F_UNLCK);
    return false;
}

int look_for_obstacle(const Step *step, const Look *found, const Look *source)
{
    if (source->error == EACCES || found->error)
        return source->error == EACCES ? EACCES : found->error;
    if (!found->exists || !S_ISREG(found->status.st_mode))
        return 0;
    bool is_forced = step_has(step, STEP_FORCED) && found->status.st_uid == geteuid();
    if (step_has(step, STEP_NEEDS_WRITE) && !is_forced && access(step->path, W_OK) != 0)
        return errno;
    return step_has(step, STEP_INHERITS) && (has_writer(found) || is_locked(found)) ? ETXTBSY : 0;
}

int look_for_closed_folder(const Step *step)
{
    if (!step_has(step, STEP_NEEDS_FOLDER))
        return 0;
    if (access(path_folder(step->path).text, W_OK) != 0)
        return errno;
    bool moves = strcmp(step->operation, "rename") == 0;
    return moves && access(path_folder(step->source).text, W_OK) != 0 && errno != ENOENT ? errno
                                                                                         : 0;
}

void look_note_digest(const Ledger *ledger, char tag, const Look *look, const char *ranges)
{
    Path command =
        path_format("sum=$(md5sum) && printf '%c %%s\\0' \"$sum\" >&%d", tag, ledger->fd);
    /* NOLINTNEXTLINE(cert-env33-c): the command holds no text from outside. */
    FILE *md5sum = look->fd >= 0 ? popen(command.text, "w") : NULL;
    if (!md5sum)
        return;
    char buffer[1 << 16];
    for (off_t offset, length; payload_next_range(&ranges, &offset, &length);) {
        for (ssize_t got; length > 0; offset += got, length -= got) {
            size_t wanted = length < (off_t)sizeof buffer ? (size_t)length : sizeof buffer;
            got = pread(look->fd, buffer, wanted, offset);
            if (got <= 0)
                break;
            fwrite(buffer, 1, (size_t)got, md5sum);
        }
    }
    pclose(md5sum);
}
