/* The steps that take, test and release locks. docs/internals/protocol.md describes them.
 *
 * fcntl locks are taken as OFD locks. Like flock's, those belong to the descriptor, and so can be
 * handed to a holder. They exclude the ordinary fcntl locks of other programs. */
#pragma once

#include "fs/helper/run.h"

bool locks_is_step(const Step *step);
/* Returns whether the batch may go on. A refused lock is an answer, and stops nothing. Only
 * `relock` can fail, since the changes that follow it need the lock. */
bool locks_run_step(Run *run);
/* Takes the lock as the step `lock` does, but waits for up to `seconds`. Returns an errno. */
int locks_await(Run *run, unsigned seconds);
/* Lets go of the locks that were taken again only for this batch. */
void locks_end(Run *run);
