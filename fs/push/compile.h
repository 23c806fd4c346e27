/* Turns changes into the steps that an executor runs.
 *
 * Each step is guarded by the version that its change expects. When a guard fails, decide.c records
 * in the change and its bases what the sandbox has instead. Compiling the change again then gives
 * the steps that deal with it: a conflict copy, a write in place, or the missing folders. */
#pragma once

#include "cache/backlog/backlog.h"
#include "fs/push/step.h"

/* The largest file that an executor is asked to hash. */
#define COMPILE_LARGEST_DIGESTED (64 << 20)

/* `earlier` holds the changes of the batches that run first, in order. */
StepList compile_changes(const Backlog *backlog, const GPtrArray *earlier,
                         const GPtrArray *changes);
