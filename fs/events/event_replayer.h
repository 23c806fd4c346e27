/* The process that raises inotify events, by making system calls on the mount which its daemon
 * answers without effect. On any other filesystem those calls would destroy files. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* The argument that makes islofs this process. */
#define REPLAYER_ARGUMENT "--raise-events"

typedef enum {
    REPLAY_NOTHING,
    REPLAY_MAKE,
    REPLAY_REMOVE,
    REPLAY_MOVE,
} ReplayAction;

/* It reads these from stdin, and answers each with an int: zero or an errno. */
typedef struct {
    char mountpoint[PATH_MAX];
    dev_t device;
    char proof[NAME_MAX]; /* a directory in the root that only this daemon shows, and only to it */
    ReplayAction action;
    mode_t type;
    bool modifies, closes, touches;        /* after the action */
    char path[PATH_MAX], source[PATH_MAX]; /* as in "./a/b" */
} ReplayJob;

/* Returns its exit status, at the end of stdin. */
int event_replayer_run(void);
