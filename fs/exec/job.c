#include "fs/exec/job.h"

#include "fs/base/clock.h"
#include "fs/exec/delivery.h"
#include "fs/exec/io/streams.h"
#include "fs/exec/io/terminal.h"
#include "fs/exec/poller.h"
#include "fs/exec/signals.h"

#include <glib-unix.h>

/* Past the time limit, an outage is waited out this long: enough for a network to return after a
 * suspend, with the status of a command that ended in time. */
#define GRACE_SECONDS 10

typedef struct {
    Carrier *carrier;
    const Task *task;
    Patience patience;
    Poller *poller;
    Signals *signals;
    Delivery *request, *input;
    GCancellable *stop;
    guint ticker, reader_watch;

    gint64 began_at, writing_since;
    guint overdue_seconds; /* counted, since time asleep must not be */
    bool forgetting, wrote_stdout, has_explained;

    Reply *last;
    int status;
    GError *error;
} Job;

static bool is_over(const Job *job)
{
    return g_cancellable_is_cancelled(job->stop);
}

static void finish(Job *job)
{
    g_cancellable_cancel(job->stop);
    poller_stop(job->poller);
    g_clear_handle_id(&job->ticker, g_source_remove);
    g_clear_handle_id(&job->reader_watch, g_source_remove);
    if (job->request)
        delivery_stop(job->request);
    if (job->input)
        delivery_stop(job->input);
    signals_stop(job->signals);
    terminal_restore_on_signals();
}

static void on_forgotten(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    ((Job *)data)->forgetting = false;
}

/* For a failure that leaves the connection working: the command must not run on unwatched. */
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

static void on_polls_failed(const GError *error, gpointer data)
{
    Job *job = data;
    if (error->code == CONNECTION_ERROR_REFUSED) {
        abandon(error, job);
        return;
    }
    job->error = g_error_copy(error);
    /* An earlier try may have got through before the login expired. */
    bool was_tried = error->code == CONNECTION_ERROR_DENIED && poller_is_failing(job->poller) &&
                     !carrier_health(job->carrier).halted;
    if (error->code == CONNECTION_ERROR_FAILED || was_tried)
        g_prefix_error(&job->error,
                       "lost touch with sandbox %s, where the command %s: ", job->task->sandbox,
                       job->patience.has_started ? "was started" : "may have started");
    finish(job);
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
    poller_next(job->poller);
}

/* Further polls wait for the write, so a slow reader holds the command back. */
static void on_replied(Reply *reply, gpointer data)
{
    Job *job = data;
    job->overdue_seconds = 0;
    if (reply->step == REPLY_EXIT) {
        job->last = reply;
        finish(job);
        return;
    }
    /* Not before: a command that prints nothing runs to its end, with or without a reader. */
    if (reply->out_size && !job->wrote_stdout) {
        job->wrote_stdout = true;
        job->reader_watch = g_unix_fd_add(STDOUT_FILENO, G_IO_ERR, on_reader_gone, job);
    }
    job->writing_since = clock_now();
    streams_write(reply, job->stop, on_written, job);
}

static void give_up(Job *job, int status)
{
    job->status = status;
    job->error = g_error_new(CONNECTION_ERROR, CONNECTION_ERROR_CANCELLED,
                             "sandbox %s does not answer, so the command may still be running",
                             job->task->sandbox);
    finish(job);
}

/* A quiet command is known to run only when its first poll ends, so silence alone must last longer.
 */
static void explain_delay(Job *job, bool is_cut_off)
{
    ConnectionHealth health = carrier_health(job->carrier);
    const char *cause = health.state == CONNECTION_UP ? NULL : health.last_error;
    gint64 quiet = cause || is_cut_off ? JOB_QUIET_TIME : 3 * JOB_QUIET_TIME;
    if (job->patience.has_started || job->has_explained || clock_now() - job->began_at < quiet ||
        !isatty(STDERR_FILENO))
        return;
    job->has_explained = true;
    terminal_say("waiting for sandbox %s to start the command: %s", job->task->sandbox,
                 cause ? cause : "it has not answered yet");
}

static gboolean on_second(gpointer data)
{
    Job *job = data;
    bool is_cut_off =
        poller_is_failing(job->poller) || (job->request && delivery_is_stuck(job->request));
    explain_delay(job, is_cut_off);
    if (job->task->terminal)
        terminal_allow_interrupt(is_cut_off || delivery_is_stuck(job->input));
    double limit = job->task->time_limit;
    if (is_cut_off && limit > 0 && (double)(clock_now() - job->began_at) > limit * SECOND &&
        ++job->overdue_seconds > GRACE_SECONDS)
        give_up(job, STATUS_TIMED_OUT);
    return G_SOURCE_CONTINUE;
}

/* A command that got the signal and carries on is waited for; a stuck connection or reader is
 * not. */
static void on_signal_overdue(int number, bool delivered, gpointer data)
{
    Job *job = data;
    if (!delivered) {
        give_up(job, STATUS_SIGNALLED + number);
    } else if (job->writing_since && clock_now() - job->writing_since > SECOND) {
        g_autoptr(GError) error = g_error_new(CONNECTION_ERROR, CONNECTION_ERROR_CANCELLED,
                                              "the rest of the output was not read");
        job->status = STATUS_SIGNALLED + number;
        abandon(error, job);
    }
}

Reply *job_run(Carrier *carrier, const MountInfo *mount, const Task *task, int *status,
               GError **error)
{
    Job job = {carrier,
               task,
               {task->sandbox, carrier->timeout},
               .stop = g_cancellable_new(),
               .began_at = clock_now()};
    DeliveryRoute route = {carrier, task->spool, &job.patience, abandon, &job};
    job.signals = signals_new(carrier, task->spool, on_signal_overdue, &job);
    if (task->terminal) {
        signals_follow_size(job.signals, task->terminal);
        terminal_make_raw();
    }
    g_autoptr(GBytes) request = task_request_upload(task);
    if (request)
        job.request = delivery_of_request(&route, request);
    if (task->has_input)
        job.input = delivery_of_input(&route, task->terminal != NULL);
    job.poller = poller_new(carrier, mount, task, &job.patience,
                            &(PollerEvents){on_replied, on_polls_failed, &job});
    job.ticker = clock_after(SECOND, on_second, &job);
    while (!is_over(&job) || job.forgetting)
        g_main_context_iteration(NULL, TRUE);

    carrier_close(carrier);
    g_clear_pointer(&job.request, delivery_free);
    g_clear_pointer(&job.input, delivery_free);
    signals_free(job.signals);
    poller_free(job.poller);
    g_object_unref(job.stop);

    if (job.status)
        *status = job.status;
    if (job.error)
        g_propagate_error(error, job.error);
    return job.last;
}
