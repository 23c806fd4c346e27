/* Linked into the helper with --wrap=write, so that the simulation can stop it at each record of
 * its ledger. sandbox.c does the same to the shell executor. */
#include "tests/sim/pause.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
ssize_t __real_write(int fd, const void *bytes, size_t size);
ssize_t __wrap_write(int fd, const void *bytes, size_t size);

static void pause_at(char point)
{
    char answer = PAUSE_GO_ON;
    if (__real_write(PAUSE_OUT, &point, 1) == 1 && read(PAUSE_IN, &answer, 1) == 1 &&
        answer == PAUSE_DIE)
        raise(SIGKILL);
}

ssize_t __wrap_write(int fd, const void *bytes, size_t size)
{
    const char *record = bytes;
    int tag = size > 2 && record[1] == ' ' && !record[size - 1] ? record[0] : 0;
    if (tag == 'R')
        pause_at(PAUSE_ACTED);
    ssize_t written = __real_write(fd, bytes, size);
    if (tag == 'B')
        pause_at(PAUSE_GUARDED);
    else if (tag == 'R' || tag == 'H')
        pause_at(PAUSE_BETWEEN);
    return written;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
