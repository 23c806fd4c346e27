/* Fills files, and gives them attributes. Each function returns an errno. */
#pragma once

#include "fs/helper/run.h"

/* Writes `bytes` to the step's ranges, and makes the file at least the step's size. */
int bytes_write_ranges(int fd, const Step *step, const char *bytes);

/* Copies a regular file that is open for reading, with its mode and mtime. */
int bytes_copy(int from, int to);

/* Gives `to` the group, mode and extended attributes of `from`. ACLs are among those. */
int bytes_copy_attributes(int from, int to);

int bytes_set_mtime(int fd, struct timespec mtime);
