#include "fs/exec/task.h"

#include "fs/base/clock.h"

#include <string.h>

/* Quoting makes at most four bytes of one, and that still fits beside the scripts. */
#define MOST_CARRIED_BYTES (6 << 10)
#define SUPERVISOR_SETTINGS 5

GBytes *task_request_upload(const Task *task)
{
    GString *words = g_string_new(NULL);
    for (const char *const *word = task->request; *word; word++)
        g_string_append_len(words, *word, (gssize)strlen(*word) + 1);
    g_autoptr(GBytes) request = g_string_free_to_bytes(words);
    bool is_long = g_bytes_get_size(request) > MOST_CARRIED_BYTES;
    return task->has_variables || is_long ? g_steal_pointer(&request) : NULL;
}

static void add_start(Call *call, const Task *task)
{
    g_autoptr(GBytes) upload = task_request_upload(task);
    bool carries_request = !upload;
    char limit[G_ASCII_DTOSTR_BUF_SIZE];
    guint words = carries_request ? g_strv_length((char **)task->request) : 0;
    call_add_number(call, SUPERVISOR_SETTINGS + words);
    call_add(call, task->time_limit > 0
                       ? g_ascii_formatd(limit, sizeof limit, "%.3f", task->time_limit)
                       : "0");
    call_add(call, task->terminal ? task->terminal : "0");
    call_add_number(call, task->has_input);
    call_add(call, task->merges_streams ? "1" : "2");
    call_add(call, task->identity);
    if (carries_request)
        call_add_all(call, task->request);
}

static void add_poll(Call *call, const Task *task, const Poll *poll)
{
    call_add(call, task->spool);
    call_add_number(call, poll->chunk);
    call_add_number(call, poll->offset);
    call_add_number(call, poll->most);
    call_add_number(call, poll->wait / MILLISECOND);
    call_add_number(call, poll->gather / MILLISECOND);
    call_add_number(call, poll->needed);
    /* Any poll may be the last, so each brings the scan. Without it the mount refreshes by itself.
     */
    call_add_optional(call, task->scan);
    call->most_back = poll->most;
}

Call *task_start_call(const Task *task, const Poll *poll)
{
    Call *call = call_new("exec_start", CALL_PATIENT);
    add_start(call, task);
    add_poll(call, task, poll);
    return call;
}

Call *task_poll_call(const Task *task, const Poll *poll)
{
    Call *call = call_new("exec_poll", CALL_PATIENT);
    add_poll(call, task, poll);
    return call;
}
