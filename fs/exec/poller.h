/* Starts the command, and fetches its output chunk by chunk.
 *
 * Over the stream several polls are under way, so that one is always waiting in the sandbox. */
#pragma once

#include "fs/control/mounts.h"
#include "fs/exec/reply.h"
#include "fs/exec/retry.h"
#include "fs/exec/task.h"

typedef struct Poller Poller;

typedef struct {
    /* Takes over the next reply that has output or the status. No other comes until poller_next. */
    void (*replied)(Reply *reply, gpointer data);
    void (*failed)(const GError *error, gpointer data);
    gpointer data;
} PollerEvents;

Poller *poller_new(Carrier *carrier, const MountInfo *mount, const Task *task, Patience *patience,
                   const PollerEvents *events);

/* The last reply has been written. */
void poller_next(Poller *poller);

bool poller_is_failing(const Poller *poller);

/* Starts nothing more. Close the carrier between this and poller_free. */
void poller_stop(Poller *poller);
void poller_free(Poller *poller);
