/* The daemon's side of `islofs --run`: takes runs in, and ends a mount that was made for them once
 * the last has ended and everything is sent. */
#pragma once

#include "fs/mount/mount.h"

#include <cJSON.h>

/* Call once it is mounted, in case its run has been killed meanwhile. */
void hosting_start(Mount *mount);
/* The answer to run-begin. Sets `*run` unless the mount lacks one of the lines of `options`. */
cJSON *hosting_begin(Mount *mount, const char *options, Run **run);
/* Ends the run, and returns the answer to run-end. `is_sent` says that a barrier has just passed.
 */
cJSON *hosting_end(Mount *mount, Run *run, bool is_sent);
