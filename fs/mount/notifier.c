#include "fs/mount/notifier.h"

#include "fs/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

/* The process has its clone of /dev/fuse here. */
#define CLONE_FD 3
#define MOST_THREADS 32
/* FUSE_EXPIRE_ONLY, which older headers lack. */
#define EXPIRE_ONLY 1
/* The kernel refuses to read a request into less than its largest write. */
#define REQUEST_BYTES (2 << 20)

/* The process reads this before each job's messages, and answers with the time. */
typedef struct {
    gint64 sent_at; /* no two jobs have the same */
    guint64 size;
    char messages[];
} Job;

struct Notifier {
    int jobs, answers;
    guint source;
    GArray *pending; /* their times, in order */
    gint64 sent_at;
    NotifierDone done;
    gpointer data;
};

static void add_header(GString *job, int code, gsize size)
{
    struct fuse_out_header header = {(guint32)(sizeof header + size), code};
    g_string_append_len(job, (const char *)&header, sizeof header);
}

void notifier_add_name(GString *job, guint64 parent, const char *name)
{
    struct {
        guint64 parent;
        guint32 length, flags;
    } body = {parent, (guint32)strlen(name), EXPIRE_ONLY};
    add_header(job, FUSE_NOTIFY_INVAL_ENTRY, sizeof body + body.length + 1);
    g_string_append_len(job, (const char *)&body, sizeof body);
    g_string_append_len(job, name, body.length + 1);
}

void notifier_add_node(GString *job, guint64 id, bool with_pages)
{
    struct fuse_notify_inval_inode_out body = {id, with_pages ? 0 : -1};
    add_header(job, FUSE_NOTIFY_INVAL_INODE, sizeof body);
    g_string_append_len(job, (const char *)&body, sizeof body);
}

/* The process reads without pause, so this does not wait on the kernel. If the write fails, the end
 * of the answers tells. */
void notifier_send(Notifier *notifier, const GString *job)
{
    notifier->sent_at = MAX(clock_now(), notifier->sent_at + 1);
    g_array_append_val(notifier->pending, notifier->sent_at);
    g_autoptr(GString) text =
        g_string_new_len((const char *)&(Job){notifier->sent_at, job->len}, sizeof(Job));
    g_string_append_len(text, job->str, (gssize)job->len);
    for (gsize sent = 0; sent < text->len;) {
        ssize_t size = write(notifier->jobs, text->str + sent, text->len - sent);
        if (size < 0 && errno != EINTR)
            return;
        sent += (gsize)MAX(size, 0);
    }
}

bool notifier_is_done(const Notifier *notifier, gint64 time)
{
    return !notifier->pending->len || g_array_index(notifier->pending, gint64, 0) > time;
}

static gboolean on_answers(int fd, GIOCondition condition, gpointer data)
{
    Notifier *notifier = data;
    gint64 times[512];
    ssize_t size = read(fd, times, sizeof times);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *times; i++) {
        guint index = 0;
        while (index < notifier->pending->len &&
               g_array_index(notifier->pending, gint64, index) != times[i])
            index++;
        if (index < notifier->pending->len)
            g_array_remove_index(notifier->pending, index);
    }
    notifier->done(size == 0, notifier->data);
    return G_SOURCE_CONTINUE;
}

static void reap(GPid pid, int status, gpointer data)
{
}

Notifier *notifier_new(int fuse, NotifierDone done, gpointer data)
{
    Notifier notifier = {.done = done, .data = data};
    GPid pid = 0;
    int clone = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    bool has_started =
        ioctl(clone, FUSE_DEV_IOC_CLONE, &fuse) == 0 &&
        g_spawn_async_with_pipes_and_fds(
            "/", (const char *[]){"/proc/self/exe", NOTIFIER_ARGUMENT, NULL}, NULL,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES, NULL, NULL, -1, -1, -1, &clone,
            (const int[]){CLONE_FD}, 1, &pid, &notifier.jobs, &notifier.answers, NULL, NULL);
    if (clone >= 0)
        close(clone);
    if (!has_started)
        return NULL;
    g_child_watch_add(pid, reap, NULL);
    notifier.pending = g_array_new(FALSE, FALSE, sizeof(gint64));
    Notifier *started = g_memdup2(&notifier, sizeof notifier);
    started->source = g_unix_fd_add(started->answers, G_IO_IN | G_IO_HUP, on_answers, started);
    return started;
}

void notifier_free(Notifier *notifier)
{
    g_source_remove(notifier->source);
    close(notifier->jobs);
    close(notifier->answers);
    g_array_unref(notifier->pending);
    g_free(notifier);
}

/* A message fails if the kernel does not have its name or node, and then nothing is owed. */
static void run_job(gpointer item, gpointer unfinished)
{
    g_autofree Job *job = item;
    struct fuse_out_header header;
    for (guint64 at = 0; at < job->size; at += header.len) {
        memcpy(&header, job->messages + at, sizeof header);
        G_GNUC_UNUSED ssize_t size = write(CLONE_FD, job->messages + at, header.len);
    }
    G_GNUC_UNUSED ssize_t size = write(STDOUT_FILENO, &job->sent_at, sizeof job->sent_at);
    g_atomic_int_add((int *)unfinished, -1);
}

/* With the daemon gone, a new request could take a lock that a job waits for, and hold it for ever.
 */
static void refuse_requests(const int *unfinished)
{
    g_autofree struct fuse_in_header *request = g_malloc(REQUEST_BYTES);
    while (g_atomic_int_get(unfinished)) {
        poll(&(struct pollfd){CLONE_FD, POLLIN}, 1, 10);
        if (read(CLONE_FD, request, REQUEST_BYTES) <= 0)
            continue;
        struct fuse_out_header reply = {sizeof reply, -ENOTCONN, request->unique};
        G_GNUC_UNUSED ssize_t size = write(CLONE_FD, &reply, sizeof reply);
    }
}

int notifier_run(void)
{
    static int unfinished;
    setsid();
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "islofs-notify");
    GThreadPool *threads = g_thread_pool_new(run_job, &unfinished, MOST_THREADS, FALSE, NULL);
    for (Job header; fread(&header, sizeof header, 1, stdin) == 1;) {
        Job *job = g_malloc(sizeof header + header.size);
        *job = header;
        if (fread(job->messages, 1, header.size, stdin) != header.size)
            job->size = 0;
        g_atomic_int_inc(&unfinished);
        g_thread_pool_push(threads, job, NULL);
    }
    refuse_requests(&unfinished);
    _exit(EXIT_SUCCESS);
}
