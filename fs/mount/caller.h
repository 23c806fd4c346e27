/* What /proc says of the process behind a request. Nothing here touches the mount. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether it has a signal pending that is meant to end it. */
bool caller_is_ending(pid_t pid);

/* Whether it has a descriptor for writing on the file at this absolute path. */
bool caller_is_writing(pid_t pid, const char *path);

/* Whether its link of that name in /proc, such as "root" or "ns/mnt", is the same as ours. */
bool caller_shares(pid_t pid, const char *name);
