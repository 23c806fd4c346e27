/* Temporary names for files on their way into, or out of, the workspace. */
#pragma once

#include "fs/helper/run.h"

/* A free name in the stash, which is made on first use. Empty if there can be none. */
Path stash_name(Run *run);

/* A free name in the folder of the step's path, for when the stash is on another filesystem. */
Path stash_name_beside(const Run *run);

void stash_remove(Run *run);
