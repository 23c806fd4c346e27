/* Follows one command in the sandbox from its start to its end.
 *
 * The command runs detached there, and writes to a spool. The job joins the parts that talk to that
 * spool: the poller fetches output, deliveries bring the request and stdin, and signals are passed
 * on. The next poll waits until the last output has been written here, so a slow reader holds the
 * command back. */
#pragma once

#include "fs/control/mounts.h"
#include "fs/exec/reply.h"
#include "fs/exec/task.h"

/* After this long, a terminal is told what the command is waiting for. */
#define JOB_QUIET_TIME (G_GINT64_CONSTANT(2) * G_USEC_PER_SEC)

/* As timeout(1) and a shell report them. */
#define STATUS_TIMED_OUT 124
#define STATUS_SIGNALLED 128

/* Returns the last reply, whose output is left for the caller to write, and closes the connection.
 * On failure, `status` is the one to exit with, if a signal or the time limit ended the wait. */
Reply *job_run(Carrier *carrier, const MountInfo *mount, const Task *task, int *status,
               GError **error);
