/* Runs again all that waits, in the mount and at its control socket: whenever a call has ended, and
 * now and then for the sake of deadlines. */
#pragma once

#include "fs/daemon/server.h"

typedef struct {
    Mount *mount;
    Server *server; /* NULL until there is one */
    guint ticker;
} Waiters;

/* Has the mount tell `waiters` when something begins to wait. */
void waiters_init(Waiters *waiters, Mount *mount);
void waiters_clear(Waiters *waiters);
void waiters_wake(Waiters *waiters);
