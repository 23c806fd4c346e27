#include "tests/sim/kernel.h"

#include "fs/mount/handlers/operations.h"
#include "fs/mount/handlers/symlinks.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#define IO_BYTES (64 << 10)

struct fuse_req {
    World *world;
    bool is_answered;
    int result;
    struct fuse_entry_param entry;
    struct fuse_file_info file;
    GString *text; /* for a read */
};

/* These take the place of libfuse's. */

void *fuse_req_userdata(fuse_req_t req)
{
    return &req->world->mount;
}

const struct fuse_ctx *fuse_req_ctx(fuse_req_t req)
{
    static struct fuse_ctx context;
    context = (struct fuse_ctx){.uid = geteuid(), .pid = req->world->process};
    return &context;
}

void fuse_req_interrupt_func(fuse_req_t req, fuse_interrupt_func_t func, void *data)
{
}

int fuse_lowlevel_notify_inval_inode(struct fuse_session *se, fuse_ino_t ino, off_t off, off_t len)
{
    return 0;
}

int fuse_lowlevel_notify_store(struct fuse_session *se, fuse_ino_t ino, off_t offset,
                               struct fuse_bufvec *bufv, enum fuse_buf_copy_flags flags)
{
    return -ENOSYS;
}

int fuse_reply_err(fuse_req_t req, int err)
{
    g_assert_false(req->is_answered);
    req->is_answered = true;
    req->result = -err;
    return 0;
}

int fuse_reply_entry(fuse_req_t req, const struct fuse_entry_param *e)
{
    req->entry = *e;
    return fuse_reply_err(req, 0);
}

int fuse_reply_attr(fuse_req_t req, const struct stat *attr, double attr_timeout)
{
    return fuse_reply_entry(req, &(struct fuse_entry_param){.attr = *attr});
}

int fuse_reply_open(fuse_req_t req, const struct fuse_file_info *fi)
{
    req->file = *fi;
    return fuse_reply_err(req, 0);
}

int fuse_reply_create(fuse_req_t req, const struct fuse_entry_param *e,
                      const struct fuse_file_info *fi)
{
    req->file = *fi;
    return fuse_reply_entry(req, e);
}

int fuse_reply_buf(fuse_req_t req, const char *buf, size_t size)
{
    g_string_append_len(req->text, buf, (gssize)size);
    return fuse_reply_err(req, 0);
}

int fuse_reply_lock(fuse_req_t req, const struct flock *lock)
{
    return fuse_reply_err(req, 0);
}

int fuse_reply_write(fuse_req_t req, size_t count)
{
    return fuse_reply_err(req, 0);
}

int fuse_reply_readlink(fuse_req_t req, const char *link)
{
    return fuse_reply_buf(req, link, strlen(link));
}

/* An entry is its name and a slash. */
size_t fuse_add_direntry(fuse_req_t req, char *buf, size_t bufsize, const char *name,
                         const struct stat *stbuf, off_t off)
{
    return (size_t)g_snprintf(buf, bufsize, "%s/", name);
}

static const struct fuse_lowlevel_ops *handlers(void)
{
    static struct fuse_lowlevel_ops operations;
    if (!operations.lookup) {
        attributes_register(&operations);
        directories_register(&operations);
        files_register(&operations);
        locking_register(&operations);
        names_register(&operations);
        symlinks_register(&operations);
    }
    return &operations;
}

static int await(fuse_req_t req)
{
    while (!req->is_answered)
        world_step(req->world);
    return req->result;
}

/* A name, the folder that it is in, and its file if it has one. */
typedef struct {
    fuse_ino_t parent, id;
    const char *name;
    mode_t mode;
} Place;

static int look_up(World *world, const char *path, Place *place)
{
    *place = (Place){.id = FUSE_ROOT_ID, .mode = S_IFDIR};
    if (g_str_equal(path, "."))
        return 0;
    for (const char *name = path; name; name = strchr(name, '/') ? strchr(name, '/') + 1 : NULL) {
        if (!place->id)
            return -ENOENT;
        g_autofree char *part = g_strndup(name, strcspn(name, "/"));
        struct fuse_req req = {world};
        handlers()->lookup(&req, place->id, part);
        int result = await(&req);
        if (result && result != -ENOENT)
            return result;
        *place = (Place){place->id, req.entry.ino, name, req.entry.attr.st_mode};
    }
    return 0;
}

typedef struct {
    const char *path, *other_path, *target;
    int flags;
    mode_t mode;
    off_t size;
    GString *text;
    Place place, other;
    struct fuse_req req;
} SystemCall;

/* Starts the request, or returns the error that the kernel would give by itself. */
typedef int (*Start)(SystemCall *call);

/* After ESTALE the kernel looks the paths up again, and tries once more. */
static int by_path(World *world, Start start, SystemCall *call)
{
    int result = -ESTALE;
    for (int tries = 0; tries < 2 && result == -ESTALE; tries++) {
        call->req = (struct fuse_req){world, .text = call->text};
        result = look_up(world, call->path, &call->place);
        if (!result && call->other_path)
            result = look_up(world, call->other_path, &call->other);
        if (!result)
            result = start(call);
        if (!result)
            result = await(&call->req);
    }
    return result;
}

static int start_stat(SystemCall *call)
{
    if (call->place.id)
        handlers()->getattr(&call->req, call->place.id, NULL);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_stat(World *world, const char *path, struct stat *status)
{
    SystemCall call = {path};
    int result = by_path(world, start_stat, &call);
    *status = call.req.entry.attr;
    return result;
}

static int start_readlink(SystemCall *call)
{
    if (call->place.id)
        handlers()->readlink(&call->req, call->place.id);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_readlink(World *world, const char *path, GString *target)
{
    return by_path(world, start_readlink, &(SystemCall){path, .text = target});
}

static int start_opendir(SystemCall *call)
{
    if (call->place.id)
        handlers()->opendir(&call->req, call->place.id, &(struct fuse_file_info){0});
    return call->place.id ? 0 : -ENOENT;
}

int kernel_list(World *world, const char *path, GStrv *names)
{
    SystemCall call = {path};
    int result = by_path(world, start_opendir, &call);
    if (result)
        return result;
    g_autoptr(GString) text = g_string_new(NULL);
    struct fuse_req req = {world, .text = text};
    handlers()->readdir(&req, call.place.id, IO_BYTES, 0, &call.req.file);
    result = await(&req);
    handlers()->releasedir(&(struct fuse_req){world}, call.place.id, &call.req.file);
    if (result)
        return result;
    g_string_erase(text, 0, (gssize)strlen("./../"));
    *names = g_strsplit(g_string_truncate(text, MAX(text->len, 1) - 1)->str, "/", -1);
    return 0;
}

static int start_open(SystemCall *call)
{
    struct fuse_file_info file = {.flags = call->flags};
    if (call->place.id && !S_ISREG(call->place.mode))
        return -EISDIR;
    if (call->place.id)
        handlers()->open(&call->req, call->place.id, &file);
    else if (call->flags & O_CREAT)
        handlers()->create(&call->req, call->place.parent, call->place.name, S_IFREG | 0644, &file);
    return call->place.id || (call->flags & O_CREAT) ? 0 : -ENOENT;
}

int kernel_open(World *world, const char *path, int flags, KernelFile *file)
{
    SystemCall call = {path, .flags = flags};
    int result = by_path(world, start_open, &call);
    *file = (KernelFile){call.place.id ? call.place.id : call.req.entry.ino, call.req.file};
    return result;
}

int kernel_read(World *world, KernelFile *file, GString *text)
{
    for (gsize start = text->len;;) {
        gsize before = text->len;
        struct fuse_req req = {world, .text = text};
        handlers()->read(&req, file->id, IO_BYTES, (off_t)(before - start), &file->info);
        int result = await(&req);
        if (result || text->len < before + IO_BYTES)
            return result;
    }
}

int kernel_write(World *world, KernelFile *file, const char *text, off_t offset)
{
    int result = 0;
    for (gsize done = 0, size = strlen(text); done < size && !result; done += IO_BYTES) {
        struct fuse_req req = {world};
        handlers()->write(&req, file->id, text + done, MIN(size - done, IO_BYTES),
                          offset + (off_t)done, &file->info);
        result = await(&req);
    }
    return result;
}

int kernel_fsync(World *world, KernelFile *file)
{
    struct fuse_req req = {world};
    handlers()->fsync(&req, file->id, 0, &file->info);
    return await(&req);
}

static int start_fsyncdir(SystemCall *call)
{
    if (call->place.id)
        handlers()->fsyncdir(&call->req, call->place.id, 0, NULL);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_fsync_directory(World *world, const char *path)
{
    return by_path(world, start_fsyncdir, &(SystemCall){path});
}

int kernel_lock(World *world, KernelFile *file, bool is_flock, bool locks)
{
    struct fuse_req req = {world};
    struct flock lock = {.l_type = locks ? F_WRLCK : F_UNLCK, .l_pid = world->process};
    if (is_flock)
        handlers()->flock(&req, file->id, &file->info, (locks ? LOCK_EX : LOCK_UN) | LOCK_NB);
    else
        handlers()->setlk(&req, file->id, &file->info, &lock, false);
    return await(&req);
}

int kernel_flush(World *world, KernelFile *file)
{
    struct fuse_req req = {world};
    handlers()->flush(&req, file->id, &file->info);
    return await(&req);
}

int kernel_close(World *world, KernelFile *file)
{
    int result = kernel_flush(world, file);
    handlers()->release(&(struct fuse_req){world}, file->id, &file->info);
    return result;
}

int kernel_read_file(World *world, const char *path, GString *text)
{
    KernelFile file;
    int result = kernel_open(world, path, O_RDONLY, &file);
    if (result)
        return result;
    result = kernel_read(world, &file, text);
    kernel_close(world, &file);
    return result;
}

int kernel_write_file(World *world, const char *path, int flags, const char *text, off_t offset)
{
    KernelFile file;
    int result = kernel_open(world, path, flags & O_RDWR ? flags : O_WRONLY | flags, &file);
    if (result)
        return result;
    result = kernel_write(world, &file, text, offset);
    int closing = kernel_close(world, &file);
    return result ? result : closing;
}

static int start_make(SystemCall *call)
{
    if (call->place.id)
        return -EEXIST;
    if (call->target)
        handlers()->symlink(&call->req, call->target, call->place.parent, call->place.name);
    else
        handlers()->mkdir(&call->req, call->place.parent, call->place.name, 0755);
    return 0;
}

int kernel_mkdir(World *world, const char *path)
{
    return by_path(world, start_make, &(SystemCall){path});
}

int kernel_symlink(World *world, const char *target, const char *path)
{
    return by_path(world, start_make, &(SystemCall){path, .target = target});
}

static int start_link(SystemCall *call)
{
    if (!call->place.id || call->other.id)
        return call->place.id ? -EEXIST : -ENOENT;
    handlers()->link(&call->req, call->place.id, call->other.parent, call->other.name);
    return 0;
}

int kernel_link(World *world, const char *from, const char *to)
{
    return by_path(world, start_link, &(SystemCall){from, to});
}

static int start_rename(SystemCall *call)
{
    if (call->place.id)
        handlers()->rename(&call->req, call->place.parent, call->place.name, call->other.parent,
                           call->other.name, 0);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_rename(World *world, const char *from, const char *to)
{
    return by_path(world, start_rename, &(SystemCall){from, to});
}

static int start_remove(SystemCall *call)
{
    if (call->place.id)
        (S_ISDIR(call->mode) ? handlers()->rmdir : handlers()->unlink)(
            &call->req, call->place.parent, call->place.name);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_unlink(World *world, const char *path)
{
    return by_path(world, start_remove, &(SystemCall){path});
}

int kernel_rmdir(World *world, const char *path)
{
    return by_path(world, start_remove, &(SystemCall){path, .mode = S_IFDIR});
}

static int start_setattr(SystemCall *call)
{
    if (call->place.id)
        handlers()->setattr(&call->req, call->place.id,
                            &(struct stat){.st_mode = call->mode, .st_size = call->size},
                            call->flags, NULL);
    return call->place.id ? 0 : -ENOENT;
}

int kernel_chmod(World *world, const char *path, mode_t mode)
{
    SystemCall call = {path, .flags = FUSE_SET_ATTR_MODE, .mode = mode};
    return by_path(world, start_setattr, &call);
}

int kernel_truncate(World *world, const char *path, off_t size)
{
    SystemCall call = {path, .flags = FUSE_SET_ATTR_SIZE, .size = size};
    return by_path(world, start_setattr, &call);
}
