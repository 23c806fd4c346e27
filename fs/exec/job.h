/* Follows one command in the sandbox from its start to its end. */
#pragma once

#include "fs/control/mounts.h"
#include "fs/exec/reply.h"
#include "fs/exec/task.h"

/* Returns the last reply, whose output is left for the caller to write, and closes the link.
 * On failure, `signal` is the signal that ended the wait, or 0. */
Reply *job_run(Carrier *carrier, const MountInfo *mount, const Task *task, int *signal,
               GError **error);
