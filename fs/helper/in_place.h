/* The steps that alter a file where it is. Each returns an errno. */
#pragma once

#include "fs/helper/run.h"

int in_place_write(Run *run);
int in_place_set_attributes(Run *run);

/* Opens a file of this mode for writing, as open() does. A local descriptor keeps its right to
 * write when the mode takes that away, so a forced step passes the mode. */
int in_place_open(const Step *step, const char *path, int flags, mode_t mode);
