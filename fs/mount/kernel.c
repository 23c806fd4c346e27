#include "fs/mount/kernel.h"

#include "cache/backlog/invariants.h"
#include "fs/base/text.h"
#include "fs/mount/handlers/operations.h"
#include "fs/mount/handlers/symlinks.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Requests taken in one turn of the loop, before calls and timers get theirs. */
#define REQUESTS_PER_TURN 64
/* The invariants of a larger tree are checked less often than after every event. */
#define BYTES_CHECKED_EACH_TIME (32 << 10)
/* FUSE_STATX, which the headers of Linux before 6.6 lack. */
#define OPCODE_STATX 52
#ifdef __SANITIZE_ADDRESS__
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

static void on_init(void *data, struct fuse_conn_info *connection)
{
    /* A read that the kernel makes asynchronously is never interrupted. Left to itself, the kernel
     * clears setuid bits on a write. */
    connection->want &= ~(FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_WRITEBACK_CACHE |
                          FUSE_CAP_SPLICE_READ | FUSE_CAP_HANDLE_KILLPRIV);
    /* Attributes cost nothing here, and a lookup for each name would. */
    connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
    mount_begin_caching(data, connection->proto_minor);
}

/* libfuse and fusermount3 print their reasons, which belong in our one line. */
typedef struct {
    int saved, capture;
} Capture;

static Capture capture_stderr(void)
{
    Capture capture = {fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0),
                       memfd_create("stderr", MFD_CLOEXEC)};
    dup2(capture.capture, STDERR_FILENO);
    return capture;
}

static char *release_stderr(Capture capture)
{
    char said[1024];
    ssize_t length = pread(capture.capture, said, sizeof said, 0);
    dup2(capture.saved, STDERR_FILENO);
    close(capture.saved);
    close(capture.capture);
    return text_summary(said, (gsize)MAX(length, 0));
}

bool kernel_prepare(Mount *mount, GError **error)
{
    const Options *options = mount->options;
    struct fuse_lowlevel_ops operations = {.init = on_init};
    attributes_register(&operations);
    directories_register(&operations);
    files_register(&operations);
    symlinks_register(&operations);
    locking_register(&operations);
    names_register(&operations);

    g_autofree char *source = g_strdup_printf("fsname=%s:%s", options->sandbox, options->directory);
    g_autofree char *escaped = NULL;
    fuse_opt_add_opt_escaped(&escaped, source);
    g_autofree char *list =
        g_strdup_printf("-o%s%s,subtype=islofs,nosuid,nodev", escaped, options->fuse->str);
    char name[] = "islofs";
    char *argv[] = {name, list, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, argv);
    /* With io_uring, libfuse 3.18 would call the handlers from threads of its own. */
    g_setenv("FUSE_URING_ENABLE", "0", TRUE);
    Capture capture = capture_stderr();
    mount->fuse = fuse_session_new(&arguments, &operations, sizeof operations, mount);
    g_autofree char *said = release_stderr(capture);
    fuse_opt_free_args(&arguments);
    if (!mount->fuse)
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED, "%s; see islofs --help",
                    g_str_has_prefix(said, "fuse: ") ? said + strlen("fuse: ") : said);
    return mount->fuse != NULL;
}

bool kernel_mount(Mount *mount, GError **error)
{
    Capture capture = capture_stderr();
    int result = fuse_session_mount(mount->fuse, mount->options->mountpoint);
    g_autofree char *said = release_stderr(capture);
    if (result)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot mount at %s: %s",
                    mount->options->mountpoint, said);
    return result == 0;
}

typedef struct {
    struct fuse_session *fuse;
    Mount *mount;
    struct fuse_buf buffer;
} Reading;

/* libfuse 3.18 never answers this request if it was built without statx, and `stat` hangs. After
 * one ENOSYS the kernel asks for plain attributes instead. */
static bool refuse_statx(int fd, const struct fuse_in_header *request)
{
    struct fuse_out_header reply = {sizeof reply, -ENOSYS, request->unique};
    return request->opcode == OPCODE_STATX && write(fd, &reply, sizeof reply) > 0;
}

static gboolean on_readable(int fd, GIOCondition condition, gpointer data)
{
    Reading *reading = data;
    for (int i = 0; i < REQUESTS_PER_TURN; i++) {
        int size = fuse_session_receive_buf(reading->fuse, &reading->buffer);
        if (size <= 0) {
            if (size != -EAGAIN && size != -EINTR)
                fuse_session_exit(reading->fuse);
            break;
        }
        if (refuse_statx(fd, reading->buffer.mem))
            continue;
        const Mount *mount = reading->mount;
        if (!mount->intercept || !mount->intercept(reading->buffer.mem, mount->intercept_data))
            fuse_session_process_buf(reading->fuse, &reading->buffer);
    }
    return G_SOURCE_CONTINUE;
}

void kernel_serve(Mount *mount, const bool *stop)
{
    Reading reading = {mount->fuse, mount};
    int fd = fuse_session_fd(mount->fuse);
    g_unix_set_fd_nonblocking(fd, TRUE, NULL);
    guint source = g_unix_fd_add(fd, G_IO_IN | G_IO_ERR, on_readable, &reading);
    /* Otherwise GLib takes the descriptor off its list and puts it back around each turn. */
    g_source_set_can_recurse(g_main_context_find_source_by_id(NULL, source), TRUE);
    bool checks = IS_SANITIZED || g_getenv("ISLOFS_CHECK_INVARIANTS");
    for (guint64 events = 0; !*stop && !fuse_session_exited(mount->fuse); events++) {
        g_main_context_iteration(NULL, TRUE);
        if (checks && events % (1 + tree_used(mount->cache->tree) / BYTES_CHECKED_EACH_TIME) == 0)
            invariants_check(mount->cache);
    }
    g_source_remove(source);
    free(reading.buffer.mem);
}

void kernel_end(Mount *mount)
{
    request_fail_parked(mount, -ENOTCONN);
    g_queue_clear_full(&mount->retries, g_free);
    mount_set_busy(mount, false);
    mount_end_caching(mount);
    fuse_session_unmount(mount->fuse);
    g_autoptr(GList) handles = g_hash_table_get_keys(mount->handles);
    for (GList *item = handles; item; item = item->next)
        request_remove_handle(mount, item->data);
}
