#include "fs/carrier/process.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* The service keeps 1 MiB a stream; lossy decoding can triple that. More is an attack. */
#define STREAM_BYTES (4 << 20)
#define WATCH_INTERVAL (50 * MILLISECOND)

typedef struct {
    Process *process;
    GString *text;
    int fd;
    guint source;
} Stream;

struct Process {
    GPid pid;
    Stream out, err;
    ProcessResult result;
    gint64 started, moved_at, time_limit;
    char *directory;
    guint64 directory_limit;
    bool (*grown)(guint64 bytes, gpointer data);
    guint watchdog;
    ProcessDone done;
    gpointer data;
};

/* Each leads a session. */
static GSList *running;

bool process_is_ours(pid_t pid)
{
    return running && pid && g_slist_find(running, GINT_TO_POINTER(getsid(pid)));
}

void process_stop(Process *process, const char *reason)
{
    if (!process->result.stopped)
        process->result.stopped = reason;
    if (process->pid)
        kill(-process->pid, SIGKILL);
}

/* Returns whether more may come. */
static bool stream_drain(Stream *stream)
{
    while (stream->text->len <= STREAM_BYTES) {
        char buffer[64 << 10];
        ssize_t got = read(stream->fd, buffer, sizeof buffer);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        g_string_append_len(stream->text, buffer, got);
    }
    process_stop(stream->process, "the CLI printed without end");
    return false;
}

static gboolean on_readable(int fd, GIOCondition condition, gpointer data)
{
    Stream *stream = data;
    if (stream_drain(stream))
        return G_SOURCE_CONTINUE;
    stream->source = 0;
    return G_SOURCE_REMOVE;
}

static void stream_watch(Stream *stream)
{

    stream->source = g_unix_fd_add(stream->fd, G_IO_IN | G_IO_HUP, on_readable, stream);
}

static void stream_close(Stream *stream)
{
    stream_drain(stream);
    g_clear_handle_id(&stream->source, g_source_remove);
    close(stream->fd);
}

static gboolean finish(gpointer data)
{
    Process *process = data;
    process->result.elapsed = clock_now() - process->started;
    process->done(&process->result, process->data);
    g_string_free(process->out.text, TRUE);
    g_string_free(process->err.text, TRUE);
    g_free(process->directory);
    g_free(process);
    return G_SOURCE_REMOVE;
}

/* The exit ends the call, not the end of the pipes: an updater may have inherited those. */
static void on_exit_status(GPid pid, int status, gpointer data)
{
    Process *process = data;
    process->pid = 0;
    running = g_slist_remove(running, GINT_TO_POINTER(pid));
    process->result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    stream_close(&process->out);
    stream_close(&process->err);
    g_source_remove(process->watchdog);
    finish(process);
}

static guint64 directory_bytes(const char *path)
{
    guint64 total = 0;
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        struct stat status;
        if (lstat(file, &status) == 0)
            total += (guint64)status.st_size;
    }
    return total;
}

static gboolean on_watchdog(gpointer data)
{
    Process *process = data;
    guint64 bytes = process->directory ? directory_bytes(process->directory) : 0;
    if (process->grown && process->grown(bytes, process->data))
        process->moved_at = clock_now();
    if (clock_now() - MAX(process->started, process->moved_at) > process->time_limit)
        process_stop(process, "the call timed out");
    else if (bytes > process->directory_limit)
        process_stop(process, "the download is larger than the sandbox announced");
    return G_SOURCE_CONTINUE;
}

/* Its own session keeps the terminal's Ctrl-C and prompts away, and gives one group to kill. */
static void isolate_child(gpointer data)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_DFL);
}

GPid process_spawn(const char *const *argv, int *in, int *out, int *err, GError **error)
{
    GPid pid = 0;
    if (!g_spawn_async_with_pipes("/", (char **)argv, NULL,
                                  G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH, isolate_child,
                                  NULL, &pid, in, out, err, error))
        return 0;
    running = g_slist_prepend(running, GINT_TO_POINTER(pid));
    if (in)
        g_unix_set_fd_nonblocking(*in, TRUE, NULL);
    g_unix_set_fd_nonblocking(*out, TRUE, NULL);
    g_unix_set_fd_nonblocking(*err, TRUE, NULL);
    return pid;
}

static void on_abandoned_exit(GPid pid, int status, gpointer data)
{
    running = g_slist_remove(running, GINT_TO_POINTER(pid));
}

void process_abandon(GPid pid)
{
    kill(-pid, SIGKILL);
    g_child_watch_add(pid, on_abandoned_exit, NULL);
}

Process *process_start(const char *const *argv, gint64 time_limit, ProcessDone done, gpointer data)
{
    Process *process = g_new(Process, 1);
    *process = (Process){
        .out = {.process = process, .text = g_string_new(NULL)},
        .err = {.process = process, .text = g_string_new(NULL)},
        .started = clock_now(),
        .time_limit = time_limit,
        .done = done,
        .data = data,
    };
    process->result = (ProcessResult){process->out.text, process->err.text, .status = -1};

    g_autoptr(GError) error = NULL;
    process->pid = process_spawn(argv, NULL, &process->out.fd, &process->err.fd, &error);
    if (!process->pid) {
        g_string_assign(process->err.text, error->message);
        g_idle_add(finish, process);
        return process;
    }

    stream_watch(&process->out);
    stream_watch(&process->err);
    process->watchdog = clock_after(WATCH_INTERVAL, on_watchdog, process);
    g_child_watch_add(process->pid, on_exit_status, process);
    return process;
}

void process_limit_directory(Process *process, const char *directory, guint64 bytes)
{
    process->directory = g_strdup(directory);
    process->directory_limit = bytes;
}

void process_follow_directory(Process *process, bool (*grown)(guint64 bytes, gpointer data))
{
    process->grown = grown;
}

char *process_explain(const ProcessResult *result)
{
    if (result->stopped)
        return g_strdup(result->stopped);
    g_autofree char *said = text_summary(result->err->str, result->err->len);
    /* A reply on stdout may hold file bytes, which must stay out of logs. */
    bool stdout_is_message = result->status > 0 && result->out->len < 400 &&
                             !strstr(result->out->str, "<<") && !strstr(result->out->str, ">>");
    if (!*said && stdout_is_message) {
        g_free(said);
        said = text_summary(result->out->str, result->out->len);
    }
    if (*said)
        return g_steal_pointer(&said);
    return result->status ? g_strdup_printf("the CLI ended with status %d", result->status)
                          : g_strdup("the reply was cut or damaged");
}
