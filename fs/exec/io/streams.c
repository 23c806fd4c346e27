#include "fs/exec/io/streams.h"

#include "fs/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

/* A read ends when its writer pauses this long, or has trickled for that long. */
#define PIECE_GAP_MS 20
#define PIECE_TIME (200 * MILLISECOND)

typedef struct {
    gsize most;
    bool is_last;
} Reading;

static int await_events(int fd, short events, int milliseconds)
{
    struct pollfd watch = {.fd = fd, .events = events};
    return poll(&watch, 1, milliseconds) > 0 ? watch.revents : 0;
}

void streams_reserve(void)
{
    int fd = 0;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

bool streams_have_input(void)
{
    struct stat input;
    struct stat null;
    if (isatty(STDIN_FILENO) || (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return false;
    if (fstat(STDIN_FILENO, &input) != 0)
        return true;
    if (S_ISCHR(input.st_mode))
        return stat("/dev/null", &null) != 0 || null.st_rdev != input.st_rdev;
    return !S_ISFIFO(input.st_mode) || await_events(STDIN_FILENO, POLLIN, 0) != POLLHUP;
}

bool streams_are_merged(void)
{
    struct stat out;
    struct stat err;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
           out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

static void read_piece(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    Reading *reading = data;
    await_events(STDIN_FILENO, POLLIN, -1);
    gint64 deadline = clock_now() + PIECE_TIME;
    g_autofree char *piece = g_malloc(reading->most);
    gsize size = 0;
    while (!reading->is_last && size < reading->most) {
        if (!await_events(STDIN_FILENO, POLLIN, size ? PIECE_GAP_MS : -1) && size)
            break;
        ssize_t got = read(STDIN_FILENO, piece + size, reading->most - size);
        if (got < 0 && errno != EINTR && errno != EAGAIN) {
            g_task_return_new_error(task, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot read stdin: %s",
                                    g_strerror(errno));
            return;
        }
        reading->is_last = got == 0;
        size += (gsize)MAX(got, 0);
        if (size && clock_now() > deadline)
            break;
    }
    g_task_return_pointer(task, g_bytes_new_take(g_steal_pointer(&piece), size),
                          (GDestroyNotify)g_bytes_unref);
}

/* Keys that are typed after the command's end are left for the shell. */
static void read_keys(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    char keys[PIPE_BUF];
    ssize_t got = 0;
    do {
        await_events(STDIN_FILENO, POLLIN, -1);
        if (g_task_return_error_if_cancelled(task))
            return;
        got = read(STDIN_FILENO, keys, sizeof keys);
    } while (got < 0 && (errno == EINTR || errno == EAGAIN));
    /* A terminal that was hung up gives EIO. */
    ((Reading *)data)->is_last = got <= 0;
    g_task_return_pointer(task, g_bytes_new(keys, (gsize)MAX(got, 0)),
                          (GDestroyNotify)g_bytes_unref);
}

void streams_read(bool is_typed, gsize most, GCancellable *cancellable, GAsyncReadyCallback done,
                  gpointer data)
{
    g_autoptr(GTask) task = g_task_new(NULL, cancellable, done, data);
    g_task_set_task_data(task, g_memdup2(&(Reading){most}, sizeof(Reading)), g_free);
    g_task_run_in_thread(task, is_typed ? read_keys : read_piece);
}

GBytes *streams_read_finish(GAsyncResult *result, bool *is_last, GError **error)
{
    *is_last = ((Reading *)g_task_get_task_data(G_TASK(result)))->is_last;
    return g_task_propagate_pointer(G_TASK(result), error);
}

/* A terminal that was hung up gives EIO. */
static bool is_reader_gone(int fd, int cause)
{
    return cause == EPIPE || cause == ECONNRESET ||
           (cause == EIO && (await_events(fd, 0, 0) & POLLHUP));
}

static bool write_all(int fd, const char *bytes, gsize size, ClosedStreams *closed, GError **error)
{
    while (size) {
        ssize_t written = write(fd, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (gsize)written;
        } else if (errno == EAGAIN) {
            await_events(fd, POLLOUT, -1);
        } else if (is_reader_gone(fd, errno)) {
            *closed |= 1U << fd;
            return true;
        } else if (errno != EINTR) {
            g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot write to %s: %s",
                        fd == STDOUT_FILENO ? "stdout" : "stderr", g_strerror(errno));
            return false;
        }
    }
    return true;
}

bool streams_write_now(const Reply *reply, ClosedStreams *closed, GError **error)
{
    const char *bytes = g_bytes_get_data(reply->output, NULL);
    return !bytes ||
           (write_all(STDOUT_FILENO, bytes, reply->out_size, closed, error) &&
            write_all(STDERR_FILENO, bytes + reply->out_size, reply->err_size, closed, error));
}

static void write_reply(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    g_autoptr(Reply) reply = data;
    ClosedStreams closed = 0;
    GError *error = NULL;
    if (streams_write_now(reply, &closed, &error))
        g_task_return_int(task, closed);
    else
        g_task_return_error(task, error);
}

void streams_write(Reply *reply, GCancellable *cancellable, GAsyncReadyCallback done, gpointer data)
{
    g_autoptr(GTask) task = g_task_new(NULL, cancellable, done, data);
    g_task_set_task_data(task, reply, NULL);
    g_task_run_in_thread(task, write_reply);
}

bool streams_write_finish(GAsyncResult *result, ClosedStreams *closed, GError **error)
{
    gssize lost = g_task_propagate_int(G_TASK(result), error);
    *closed = lost > 0 ? (ClosedStreams)lost : 0;
    return lost >= 0;
}
