#include "fs/helper/names.h"

#include "fs/helper/bytes.h"
#include "fs/helper/stash.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* musl has neither renameat2 nor its flags. */
#define NO_REPLACE 1
#define EXCHANGE 2

/* A file on its way to a name. One made with O_TMPFILE has only its descriptor. */
typedef struct {
    int fd;
    Path name;
} NewFile;

static int errno_of(long result)
{
    return result < 0 ? errno : 0;
}

static int rename_with(const char *from, const char *to, int flags)
{
    return errno_of(syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags));
}

static int rename_to_free(const char *from, const char *to)
{
    struct stat status;
    int error = rename_with(from, to, NO_REPLACE);
    /* Some filesystems, such as NFS, take no flags. */
    if (error == EINVAL)
        error = lstat(to, &status) == 0 ? EEXIST : errno_of(rename(from, to));
    return error;
}

static Path free_copy_name(const Step *step)
{
    struct stat status;
    Path name = path_format("%s", step->copy);
    for (int number = 2; lstat(name.text, &status) == 0; number++)
        name = path_format("%s-%d", step->copy, number);
    return name;
}

/* Made in the folder of the step's path, so that it inherits that folder's group and ACL. */
static int create_file(const Run *run, mode_t mode, NewFile *file)
{
    file->name.text[0] = '\0';
    file->fd = open(path_folder(run->step.path).text, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (file->fd < 0 && errno == EOPNOTSUPP) {
        file->name = stash_name_beside(run);
        file->fd = open(file->name.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    }
    return errno_of(file->fd);
}

static void drop_file(const NewFile *file)
{
    if (file->name.text[0])
        unlink(file->name.text);
    if (file->fd >= 0)
        close(file->fd);
}

static int link_file(const NewFile *file, const char *name)
{
    return errno_of(
        linkat(AT_FDCWD, path_of_descriptor(file->fd).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW));
}

static int name_file(const NewFile *file, const char *name)
{
    return file->name.text[0] ? rename_to_free(file->name.text, name) : link_file(file, name);
}

static int copy_to(const Run *run, int from, const char *name)
{
    if (from < 0)
        return EACCES;
    NewFile file;
    int error = create_file(run, 0600, &file);
    if (!error)
        error = bytes_copy(from, file.fd);
    if (!error)
        error = name_file(&file, name);
    drop_file(&file);
    return error;
}

int names_keep_bytes(Run *run)
{
    Path copy = free_copy_name(&run->step);
    int error = copy_to(run, run->found.fd, copy.text);
    if (!error)
        ledger_note(&run->ledger, "K %s", copy.text);
    return error;
}

static int keep_by_rename(Run *run, const char *from)
{
    Path copy = free_copy_name(&run->step);
    int error = rename_to_free(from, copy.text);
    if (!error)
        ledger_note(&run->ledger, "K %s", copy.text);
    return error;
}

/* An exchange misses no write, however busy the file is. Ours takes the copy's name first, so that
 * the sandbox's version is never under a temporary one. */
static int replace_and_keep(Run *run, const char *from)
{
    Path copy = free_copy_name(&run->step);
    int error = rename_to_free(from, copy.text);
    if (error)
        return error;
    error = rename_with(copy.text, run->step.path, EXCHANGE);
    if (!error) {
        ledger_note(&run->ledger, "K %s", copy.text);
        return 0;
    }
    rename_to_free(copy.text, from);
    if (error == EINVAL)
        error = keep_by_rename(run, run->step.path);
    return error ? error : rename_to_free(from, run->step.path);
}

/* The file has just lost its name, and a program may have written to it in that moment. */
static void keep_if_written(Run *run)
{
    struct stat now;
    if (fstat(run->found.fd, &now) == 0 && !look_is_unwritten(&run->found, &now))
        names_keep_bytes(run);
}

/* Watchers in the sandbox would take an exchange for a removal, so a plain save is a rename. */
static int replace(Run *run, const char *from)
{
    const Look *found = &run->found;
    struct stat now;
    if (lstat(run->step.path, &now) != 0 ||
        !(S_ISDIR(now.st_mode) || look_is_unwritten(found, &now)))
        return EAGAIN;
    if (rename(from, run->step.path) != 0)
        return errno;
    keep_if_written(run);
    return 0;
}

static int move_into_place(Run *run, const char *from)
{
    if (!run->found.exists)
        return rename_to_free(from, run->step.path);
    return step_has(&run->step, STEP_KEEPS) ? replace_and_keep(run, from) : replace(run, from);
}

typedef int (*Maker)(const Run *run, const char *name, const void *data);

/* Has `make` create a file under a temporary name, and moves that to the step's path. */
static int place(Run *run, Maker make, const void *data)
{
    Path name = stash_name(run);
    int error = make(run, name.text, data);
    if (!error)
        error = move_into_place(run, name.text);
    if (error && (error == EXDEV || access(path_folder(name.text).text, F_OK) || !name.text[0])) {
        unlink(name.text);
        name = stash_name_beside(run);
        error = make(run, name.text, data);
        if (!error)
            error = move_into_place(run, name.text);
    }
    if (error)
        unlink(name.text);
    return error;
}

static int make_link_to_new(const Run *run, const char *name, const void *file)
{
    return link_file(file, name);
}

static int make_link_to_source(const Run *run, const char *name, const void *data)
{
    return errno_of(link(run->step.source, name));
}

static int make_special(const Run *run, const char *name, const void *data)
{
    const Step *step = &run->step;
    if (S_ISLNK(step->mode) ? symlink(step->source, name) : mkfifo(name, step->mode & 07777))
        return errno;
    utimensat(AT_FDCWD, name, (struct timespec[]){step->mtime, step->mtime}, AT_SYMLINK_NOFOLLOW);
    return 0;
}

/* ENOTSUP tells the daemon that only a write in place can keep the old file's attributes. */
static int inherit(const Run *run, int fd)
{
    if (bytes_copy_attributes(run->found.fd, fd) != 0)
        return ENOTSUP;
    const Step *step = &run->step;
    return step_has(step, STEP_SETS_MODE) ? errno_of(fchmod(fd, step->mode & 07777)) : 0;
}

static int place_new_file(Run *run, NewFile *file)
{
    /* While we have it open for writing, nobody could execute it. */
    run->result_fd = open(path_of_descriptor(file->fd).text, O_PATH | O_CLOEXEC);
    close(file->fd);
    file->fd = dup(run->result_fd);
    return file->name.text[0]  ? move_into_place(run, file->name.text)
           : run->found.exists ? place(run, make_link_to_new, file)
                               : link_file(file, run->step.path);
}

static int put_regular(Run *run)
{
    const Step *step = &run->step;
    const char *bytes = payload_read_bytes(&run->payload, step);
    if (!bytes)
        return EAGAIN;
    NewFile file;
    int error = create_file(run, step->mode & 0777, &file);
    if (!error)
        error = bytes_write_ranges(file.fd, step, bytes);
    if (!error)
        error = step_has(step, STEP_INHERITS) && run->found.exists
                    ? inherit(run, file.fd)
                    : errno_of(fchmod(file.fd, step->mode & 07777));
    if (!error)
        error = bytes_set_mtime(file.fd, step->mtime);
    if (!error)
        error = place_new_file(run, &file);
    /* Many watchers wait for a new file to be closed after writing, and a link is no such event. */
    int again = error || run->found.exists ? -1 : open(step->path, O_WRONLY | O_NONBLOCK);
    if (again >= 0)
        close(again);
    drop_file(&file);
    return error;
}

int names_put(Run *run)
{
    if (S_ISREG(run->step.mode))
        return put_regular(run);
    if (!run->found.exists)
        return make_special(run, run->step.path, NULL);
    return place(run, make_special, NULL);
}

int names_copy(Run *run)
{
    return copy_to(run, run->source.fd, run->step.path);
}

static bool are_one_file(const Run *run)
{
    return run->found.exists && run->found.status.st_ino == run->source.status.st_ino &&
           run->found.status.st_dev == run->source.status.st_dev;
}

int names_link(Run *run)
{
    run->result_fd = dup(run->source.fd);
    if (!run->found.exists)
        return make_link_to_source(run, run->step.path, NULL);
    return are_one_file(run) ? 0 : place(run, make_link_to_source, NULL);
}

/* A large file arrives in a hidden folder, and would otherwise have the group and ACL of that. If
 * the user may not give it the group that its folder hands on, only a copy made there gets that. */
static int adopt(Run *run)
{
    mode_t mode = run->source.status.st_mode & 07777;
    NewFile model;
    bool needs_copy = create_file(run, mode & 0777, &model) == 0 &&
                      bytes_copy_attributes(model.fd, run->source.fd) != 0 &&
                      bytes_copy(run->source.fd, model.fd) == 0;
    fchmod(needs_copy ? model.fd : run->source.fd, mode);
    if (needs_copy)
        close(run->result_fd);
    int error = needs_copy ? place_new_file(run, &model) : move_into_place(run, run->step.source);
    drop_file(&model);
    return error;
}

int names_rename(Run *run)
{
    const Step *step = &run->step;
    run->result_fd = dup(run->source.fd);
    /* rename(2) would leave both names. */
    if (are_one_file(run))
        return errno_of(unlink(step->source));
    int error = 0;
    if (step_has(step, STEP_INHERITS) && run->found.exists)
        error = inherit(run, run->source.fd);
    else if (step_has(step, STEP_ADOPTS))
        return adopt(run);
    return error ? error : move_into_place(run, step->source);
}

int names_remove(Run *run)
{
    const char *path = run->step.path;
    if (!run->found.exists)
        return 0;
    if (step_has(&run->step, STEP_KEEPS))
        return keep_by_rename(run, path);
    /* On a disk too full for the stash, a removal must still work. */
    Path aside = stash_name(run);
    if (rename(path, aside.text) != 0) {
        int error = errno_of(unlink(path));
        if (!error)
            keep_if_written(run);
        return error;
    }
    struct stat now;
    if (lstat(aside.text, &now) != 0 || look_is_unwritten(&run->found, &now))
        unlink(aside.text);
    else if (keep_by_rename(run, aside.text) != 0)
        return rename_to_free(aside.text, path) ? EIO : EAGAIN;
    return 0;
}
