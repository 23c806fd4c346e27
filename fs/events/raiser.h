/* The process that raises inotify events, by making system calls on the mount which its daemon
 * answers without effect. On any other filesystem those calls would destroy files. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* The argument that makes islofs this process. */
#define RAISER_ARGUMENT "--raise-events"

typedef enum {
    RAISE_NOTHING,
    RAISE_MAKE,
    RAISE_REMOVE,
    RAISE_MOVE,
} RaiseAction;

/* It reads these from stdin, and answers each with an int: zero or an errno. */
typedef struct {
    char mountpoint[PATH_MAX];
    dev_t device;
    char proof[NAME_MAX]; /* a directory in the root that only this daemon shows, and only to it */
    RaiseAction action;
    mode_t type;
    bool modifies, closes, touches;        /* after the action */
    char path[PATH_MAX], source[PATH_MAX]; /* as in "./a/b" */
} RaiseJob;

/* Returns its exit status, at the end of stdin. */
int raiser_run(void);
