/* What to run in the sandbox, and the calls that start it and ask for its output. */
#pragma once

#include "fs/carrier/carrier.h"

typedef struct {
    const char *sandbox;
    const char *spool; /* its name in the work directory */
    /* DIRECTORY NAME=VALUE... -- COMMAND..., as `become` in exec_start.sh reads it */
    const char *const *request;
    const char *const *scan;
    const char *identity; /* as identity_find gives it */
    double time_limit;
    const char *terminal; /* its size, or NULL if the command gets none */
    bool has_variables, has_input, merges_streams, expects_stream;
} Task;

/* What a poll asks for. */
typedef struct {
    guint64 chunk, offset, most;
    gint64 wait, gather;
    guint64 needed; /* the first chunk that has not been written */
} Poll;

/* The request as an upload, or NULL if the start call can carry it. */
GBytes *task_request_upload(const Task *task);

/* A poll that first starts the command, unless it has been started. */
Call *task_start_call(const Task *task, const Poll *poll);
Call *task_poll_call(const Task *task, const Poll *poll);
