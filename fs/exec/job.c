#include "fs/exec/job.h"

#include "fs/base/clock.h"
#include "fs/exec/delivery.h"
#include "fs/exec/permit.h"
#include "fs/exec/retry.h"
#include "fs/exec/signals.h"
#include "fs/exec/streams.h"

#include <glib-unix.h>

/* Under the link's idle spell, so that a signal needs no look at the list first. */
#define LONG_WAIT (8 * SECOND)
/* On a short permit: how long a poll waits in the sandbox, and how long a quiet one then rests. */
#define SHORT_WAIT SECOND
#define PERMIT_INTERVAL (25 * MILLISECOND)
/* The holders of the permits may have been stopped. */
#define LONGEST_PERMIT_WAIT (15 * SECOND)

typedef struct {
    Carrier *carrier;
    const MountInfo *mount;
    const Task *task;
    Signals *signals;
    Delivery *request, *input;
    GCancellable *stop;

    GSocket *permit;
    bool permit_is_long;
    gint64 permit_wanted_at, polled_at;
    guint timer, reader_watch;

    guint64 chunk, offset;
    Retry retry;
    Reply *reply; /* the last */
    bool started, forgetting, wrote_stdout;
    gint64 writing_since;

    int signal;
    GError *error;
} Job;

static gboolean poll_with_permit(gpointer data);

static bool is_over(const Job *job)
{
    return g_cancellable_is_cancelled(job->stop);
}

static void finish(Job *job)
{
    g_cancellable_cancel(job->stop);
    g_clear_handle_id(&job->timer, g_source_remove);
    g_clear_handle_id(&job->reader_watch, g_source_remove);
    if (job->request)
        delivery_stop(job->request);
    if (job->input)
        delivery_stop(job->input);
    signals_stop(job->signals);
}

static void on_forgotten(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    ((Job *)data)->forgetting = false;
}

/* For a failure that leaves the link working: the command must not run on unwatched. */
static void abandon(const GError *error, gpointer data)
{
    Job *job = data;
    if (is_over(job))
        return;
    job->error = g_error_copy(error);
    finish(job);
    Call *call = call_new("exec_forget", CALL_WAITED_ON);
    call_add(call, job->task->spool);
    job->forgetting = true;
    carrier_call(job->carrier, call, on_forgotten, job);
}

static void poll_after(Job *job, gint64 delay)
{
    g_clear_object(&job->permit);
    job->permit_wanted_at = clock_now() + delay;
    job->timer = clock_after(delay, poll_with_permit, job);
}

static void retry_or_fail(Job *job, const GError *error)
{
    if (retry_allows(&job->retry, job->carrier, error)) {
        poll_after(job, 0);
    } else if (error->code == LINK_ERROR_REFUSED) {
        abandon(error, job);
    } else {
        job->error = g_error_copy(error);
        if (error->code == LINK_ERROR_FAILED)
            g_prefix_error(&job->error,
                           "lost touch with sandbox %s, where the command %s: ", job->task->sandbox,
                           job->started ? "was started" : "may have started");
        finish(job);
    }
}

static void retry_because(Job *job, const char *cause)
{
    g_autoptr(GError) error = g_error_new_literal(LINK_ERROR, LINK_ERROR_FAILED, cause);
    retry_or_fail(job, error);
}

static gboolean on_reader_gone(int fd, GIOCondition condition, gpointer data)
{
    Job *job = data;
    job->reader_watch = 0;
    signals_close_stream(job->signals, fd);
    return G_SOURCE_REMOVE;
}

static void on_written(GObject *source, GAsyncResult *result, gpointer data)
{
    ClosedStreams closed = 0;
    g_autoptr(GError) error = NULL;
    if (!streams_write_finish(result, &closed, &error)) {
        if (!g_error_matches(error, G_IO_ERROR, G_IO_ERROR_CANCELLED))
            abandon(error, data);
        return;
    }
    Job *job = data;
    job->writing_since = 0;
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (closed & (1U << stream))
            signals_close_stream(job->signals, stream);
    }
    poll_after(job, 0);
}

/* The next poll waits for the write, so a slow reader holds the command back. */
static void write_output(Job *job)
{
    Reply *reply = g_steal_pointer(&job->reply);
    job->retry.failures = 0;
    job->offset = reply->step == REPLY_PART ? job->offset + reply->out_size + reply->err_size : 0;
    job->chunk += reply->step == REPLY_WHOLE;
    /* Not before: a command that prints nothing runs to its end, with or without a reader. */
    if (reply->out_size && !job->wrote_stdout) {
        job->wrote_stdout = true;
        job->reader_watch = g_unix_fd_add(STDOUT_FILENO, G_IO_ERR, on_reader_gone, job);
    }
    g_clear_object(&job->permit);
    job->writing_since = clock_now();
    streams_write(reply, job->stop, on_written, job);
}

static void on_polled(GBytes *bytes, GBytes *payload, const GError *error, gpointer data)
{
    Job *job = data;
    if (is_over(job))
        return;
    if (error) {
        retry_or_fail(job, error);
        return;
    }
    g_autoptr(Reply) reply = reply_parse(bytes, payload);
    if (!reply || reply->step == REPLY_EARLY) {
        retry_because(job, reply ? "it does not start there" : "its reply makes no sense");
        return;
    }
    job->started = true;
    if (reply->step == REPLY_IDLE) {
        job->retry.failures = 0;
        poll_after(job, job->permit_is_long ? 0 : SHORT_WAIT);
        return;
    }
    /* It has lain unread through a suspend. */
    if (clock_now() - job->polled_at > job->carrier->timeout)
        g_clear_pointer(&reply->scan, g_bytes_unref);
    job->reply = g_steal_pointer(&reply);
    if (job->reply->step == REPLY_EXIT) {
        finish(job);
    } else {
        write_output(job);
    }
}

static gboolean poll_with_permit(gpointer data)
{
    Job *job = data;
    job->timer = 0;
    job->permit = permit_take(job->mount, &job->permit_is_long);
    if (!job->permit && clock_now() - job->permit_wanted_at < LONGEST_PERMIT_WAIT) {
        job->timer = clock_after(PERMIT_INTERVAL, poll_with_permit, job);
        return G_SOURCE_REMOVE;
    }
    gint64 timeout = job->carrier->timeout;
    Poll poll = {
        .chunk = job->chunk,
        .offset = job->offset,
        .most = MIN(carrier_health(job->carrier).payload_size, REPLY_MOST_OUTPUT),
        .wait = MIN(job->permit_is_long ? LONG_WAIT : SHORT_WAIT, timeout / 3),

    };
    Call *call = job->started ? task_poll_call(job->task, &poll)
                              : task_start_call(job->task, &poll, !job->request, timeout);
    job->polled_at = clock_now();
    retry_begin(&job->retry);
    carrier_call(job->carrier, call, on_polled, job);
    return G_SOURCE_REMOVE;
}

/* A command that got the signal and carries on is waited for; a stuck link or reader is not. */
static void on_signal_overdue(int number, bool delivered, gpointer data)
{
    Job *job = data;
    if (!delivered) {
        job->signal = number;
        job->error = g_error_new(LINK_ERROR, LINK_ERROR_CANCELLED,
                                 "sandbox %s does not answer, so the command may still be running",
                                 job->task->sandbox);
        finish(job);
    } else if (job->writing_since && clock_now() - job->writing_since > SECOND) {
        g_autoptr(GError) error =
            g_error_new(LINK_ERROR, LINK_ERROR_CANCELLED, "the rest of the output was not read");
        job->signal = number;
        abandon(error, job);
    }
}

Reply *job_run(Carrier *carrier, const MountInfo *mount, const Task *task, int *signal,
               GError **error)
{
    Job job = {.carrier = carrier, .mount = mount, .task = task, .stop = g_cancellable_new()};
    job.signals = signals_new(carrier, task->spool, on_signal_overdue, &job);
    g_autoptr(GBytes) request = task_request_upload(task);
    if (request)
        job.request = delivery_of_request(carrier, task->spool, request, abandon, &job);
    if (task->has_input)
        job.input = delivery_of_input(carrier, task->spool, abandon, &job);
    poll_after(&job, 0);
    while (!is_over(&job) || job.forgetting)
        g_main_context_iteration(NULL, TRUE);

    carrier_close(carrier);
    g_clear_pointer(&job.request, delivery_free);
    g_clear_pointer(&job.input, delivery_free);
    signals_free(job.signals);
    g_clear_object(&job.permit);
    g_object_unref(job.stop);

    *signal = job.signal;
    if (job.error) {
        g_propagate_error(error, job.error);
        g_clear_pointer(&job.reply, reply_free);
    }
    return job.reply;
}
