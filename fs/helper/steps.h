/* Runs the steps of a batch in order, until one cannot run.
 *
 * There is no policy here. When a guard or a system call fails, the ledger gets what is at the
 * paths of that step and of the ones after it, and the daemon decides what to send next. */
#pragma once

#include "fs/helper/run.h"

/* Returns whether every step ran. */
bool steps_run(Run *run);
