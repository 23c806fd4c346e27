/* The handlers for flock and fcntl locks. fs/locks does the work. */
#include "cache/tree/pages.h"
#include "cache/write/open_state.h"
#include "fs/base/clock.h"
#include "fs/base/lineage.h"
#include "fs/mount/handlers/handle.h"
#include "fs/mount/handlers/operations.h"

#include <errno.h>
#include <sys/file.h>

static const Range WHOLE_FILE = {0, G_MAXUINT64};

static pid_t thread_of(const Request *request)
{
    return fuse_req_ctx(request->req)->pid;
}

static bool is_same_range(Range one, Range other)
{
    return one.start == other.start && one.end == other.end;
}

/* Fills in what the request's descriptor and its caller add to the system call's arguments. */
static LockRequest *describe(Request *request)
{
    LockRequest *wanted = request->lock;
    const Handle *handle = request_handle(&request->file);
    request->waits_on_push = true;
    if (wanted->lock.handle)
        return wanted;
    wanted->lock.handle = handle;
    wanted->lock.sid = lineage_session(thread_of(request));
    wanted->lock.opener = handle->opener;
    if (wanted->is_flock) {
        wanted->lock.process = lineage_process(thread_of(request));
        wanted->lock.opener = lineage_process(handle->opener);
    }
    wanted->is_writable = handle->writes;
    wanted->follows_name = !handle->was_shown && handle->node->open->handles == 1;
    /* LMDB asks for a write lock on one byte to learn whether it is the first user. If not, it
     * takes a read lock on that byte, and joins the others in the memory that they have mapped. */
    wanted->shares_memory = is_same_range(handle->refused, wanted->lock.range) &&
                            !is_same_range(handle->refused, WHOLE_FILE);
    return wanted;
}

/* A wait for another program's lock may last for ever, as long as the connection works. */
static void excuse_wait(Request *request)
{
    if (request->lock->blocked == BLOCKED_HERE)
        request->began_at = clock_now();
    else if (request->lock->blocked == BLOCKED_IN_SANDBOX)
        request->began_at =
            MAX(request->began_at, carrier_health(request->mount->carrier).answered_at);
}

/* The end of a long write does not move a file's times, and neither do most writes to a mapping. */
static void drop_doubtful_bytes(Node *file, const LockRequest *granted)
{
    bool was_mapped = granted->shares_memory && !file->base;
    if (!was_mapped && !(file->content && content_is_due(file->content, granted->taken_at)))
        return;
    pages_outdate_with_cache(file);
}

/* A program may have mapped the file. Before it gets a lock the kernel must drop outdated pages,
 * and before it gives one up the kernel must write those that are dirty. Returns whether to wait,
 * which is also for any names that are being expired. */
static bool awaits_pages(Request *request, bool drops_pages)
{
    KernelCache *kernel = request->mount->kernel;
    if (kernel && !request->locked_at) {
        if (drops_pages && kernel_cache_drop_pages(kernel, request->node))
            pages_note_current(request->node);
        kernel_cache_advance(kernel);
        request->locked_at = clock_now() + MILLISECOND;
    }
    return kernel && !kernel_cache_is_told(kernel, request->locked_at);
}

static int handle_lock(Request *request)
{
    Mount *mount = request->mount;
    Handle *handle = request_handle(&request->file);
    LockRequest *wanted = describe(request);
    int result = locks_prepare(mount->locks, request->node, wanted);
    excuse_wait(request);
    if (result)
        request->locked_at = 0;
    if (!result && !request->locked_at && !locks_is_held_by(wanted) &&
        !session_is_offline(mount->session))
        drop_doubtful_bytes(request->node, wanted);
    if (!result && (mount_kernel_is_behind(mount, wanted->taken_at) ||
                    awaits_pages(request, !pages_are_current(handle->node))))
        result = MUST_WAIT;
    if (result != MUST_WAIT)
        handle->refused =
            result == -EAGAIN && wanted->is_refused_there ? wanted->lock.range : (Range){0};
    if (result)
        return result;
    if (locks_grant(mount->locks, wanted)) {
        handle_forget_reads(mount->handles, handle, thread_of(request));
        shown_forget_process(mount->cache->shown, thread_of(request));
    }
    return request_reply_ok(request);
}

static int handle_unlock(Request *request)
{
    LockRequest *wanted = request->lock;
    const Handle *handle = request_handle(&request->file);
    if (handle->writes &&
        locks_is_last_write(request->mount->locks, request->node, wanted->is_flock,
                            &wanted->lock) &&
        awaits_pages(request, true)) {
        wanted->blocked = BLOCKED_HERE;
        request->interrupted = false;
        return MUST_WAIT;
    }
    int result =
        locks_unlock(request->mount->locks, request->node, wanted->is_flock, &wanted->lock);
    return result ? result : request_reply_ok(request);
}

static int handle_test(Request *request)
{
    LocalLock found;
    int result = locks_test(request->mount->locks, request->node, describe(request), &found);
    if (result)
        return result;
    static const short TYPES[] = {
        [LOCK_MODE_NONE] = F_UNLCK, [LOCK_MODE_SHARED] = F_RDLCK, [LOCK_MODE_EXCLUSIVE] = F_WRLCK};
    Range range = found.range;
    fuse_reply_lock(
        request->req,
        &(struct flock){.l_type = TYPES[found.mode],
                        .l_start = (off_t)range.start,
                        .l_len = range.end == G_MAXUINT64 ? 0 : (off_t)(range.end - range.start),
                        .l_pid = found.process});
    return 0;
}

static void run(fuse_req_t req, Handler handler, fuse_ino_t id, const struct fuse_file_info *file,
                LockRequest wanted)
{
    wanted.lock.owner = file->lock_owner;
    request_run(&(Request){req, wanted.lock.mode ? handler : handle_unlock, id, .file = *file,
                           .lock = g_memdup2(&wanted, sizeof wanted)});
}

static LocalLock read_flock(const struct flock *lock)
{
    guint64 start = (guint64)lock->l_start;
    return (LocalLock){
        .range = {start, lock->l_len ? start + (guint64)lock->l_len : G_MAXUINT64},
        .mode = lock->l_type == F_WRLCK   ? LOCK_MODE_EXCLUSIVE
                : lock->l_type == F_RDLCK ? LOCK_MODE_SHARED
                                          : LOCK_MODE_NONE,
        .process = lock->l_pid,
    };
}

static void on_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file, struct flock *lock)
{
    LocalLock wanted = read_flock(lock);
    /* F_OFD_GETLK with F_UNLCK asks for the caller's own locks, which FUSE cannot answer. */
    if (wanted.mode)
        run(req, handle_test, id, file, (LockRequest){wanted});
    else
        fuse_reply_err(req, EINVAL);
}

static void on_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file, struct flock *lock,
                     int waits)
{
    run(req, handle_lock, id, file, (LockRequest){read_flock(lock), .waits = waits});
}

static void on_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file, int operation)
{
    LockMode mode = operation & LOCK_EX   ? LOCK_MODE_EXCLUSIVE
                    : operation & LOCK_SH ? LOCK_MODE_SHARED
                                          : LOCK_MODE_NONE;
    run(req, handle_lock, id, file,
        (LockRequest){{.range = WHOLE_FILE, .mode = mode}, true, !(operation & LOCK_NB)});
}

void locking_register(struct fuse_lowlevel_ops *operations)
{
    operations->getlk = on_getlk;
    operations->setlk = on_setlk;
    operations->flock = on_flock;
}
