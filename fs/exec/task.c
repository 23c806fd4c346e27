#include "fs/exec/task.h"

#include "fs/base/clock.h"
#include "fs/remote/scripts.h"

#include <string.h>

/* Quoting makes at most four bytes of one, and that still fits beside the scripts. */
#define MOST_CARRIED_BYTES (6 << 10)
/* A lost reply is asked for again for up to two timeouts; the spool outlasts that well. */
#define LINGER_TIMEOUTS 4
#define SUPERVISOR_SETTINGS 4

GBytes *task_request_upload(const Task *task)
{
    GString *words = g_string_new(NULL);
    for (const char *const *word = task->request; *word; word++)
        g_string_append_len(words, *word, (gssize)strlen(*word) + 1);
    g_autoptr(GBytes) request = g_string_free_to_bytes(words);
    bool is_long = g_bytes_get_size(request) > MOST_CARRIED_BYTES;
    return task->has_variables || is_long ? g_steal_pointer(&request) : NULL;
}

static void add_start(Command *command, const Task *task, bool carries_request, gint64 timeout)
{
    char limit[G_ASCII_DTOSTR_BUF_SIZE];
    guint words = carries_request ? g_strv_length((char **)task->request) : 0;
    command_addf(command, "%u", SUPERVISOR_SETTINGS + words);
    command_add(command, g_ascii_dtostr(limit, sizeof limit, task->time_limit));
    command_addf(command, "%" G_GINT64_FORMAT, LINGER_TIMEOUTS * timeout / SECOND + 1);
    command_addf(command, "%d", task->has_input);
    command_add(command, task->merges_streams ? "1" : "2");
    if (carries_request)
        command_add_all(command, task->request);
}

static void add_poll(Command *command, const Task *task, const Poll *poll, bool scans)
{
    command_add(command, task->spool);
    command_addf(command, "%" G_GUINT64_FORMAT, poll->chunk);
    command_addf(command, "%" G_GUINT64_FORMAT, poll->offset);
    command_addf(command, "%" G_GUINT64_FORMAT, poll->most);
    command_addf(command, "%" G_GINT64_FORMAT, poll->wait / (10 * MILLISECOND));
    command_add(command, poll->blob);
    if (scans)
        command_add_all(command, task->scan);
}

/* Any poll may be the last, so each brings the scan. Without it the mount refreshes by itself. */
Command *task_start_command(const Task *task, const Poll *poll, bool carries_request,
                            gint64 timeout)
{
    for (bool scans = true;; scans = false) {
        g_autoptr(Command) command =
            command_new("exec_start", remote_blob, remote_records, remote_mounts, remote_scan,
                        remote_exec, remote_exec_start, NULL);
        add_start(command, task, carries_request, timeout);
        add_poll(command, task, poll, scans);
        if (!scans || command_fits(command))
            return g_steal_pointer(&command);
    }
}

Command *task_poll_command(const Task *task, const Poll *poll)
{
    for (bool scans = true;; scans = false) {
        g_autoptr(Command) command = command_new("exec_poll", remote_blob, remote_records,
                                                 remote_mounts, remote_scan, remote_exec, NULL);
        add_poll(command, task, poll, scans);
        if (!scans || command_fits(command))
            return g_steal_pointer(&command);
    }
}
