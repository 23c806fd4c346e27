/* A holder is a detached process that keeps one descriptor open, and with it the lock on that.
 *
 * The file WORK/held.TOKEN starts with its pid. It ends when that file is removed, or has not grown
 * for a given time. fs/remote/holder.sh makes and renews holders in the same way. Only the helper's
 * also listen on a socket, on which they lend their descriptor. */
#pragma once

#include <stdbool.h>

/* Returns an errno. The caller keeps `fd`. */
int holder_start(const char *work, long long token, int fd, int seconds);
/* Returns whether the holder is alive, and if so renews it. `fd` gets a copy of its descriptor, or
 * -1 if it lends none. The lock lasts for as long as that copy is open, even without the holder. */
bool holder_borrow(const char *work, long long token, int *fd);
/* Returns once it has closed its descriptor. */
void holder_stop(const char *work, long long token);
