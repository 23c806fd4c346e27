/* What a trial of --check works with, and what it finds. */
#pragma once

#include "fs/cli/check/probe.h"

typedef enum {
    FINDING_OK,
    FINDING_NOTE, /* not as assumed, but islofs copes */
    FINDING_FAILED,
    FINDING_SKIPPED,
} Finding;

typedef struct {
    Probe *probe;
    Connection *connection; /* makes and removes our folder in the sandbox, as for a mount */
    const char *folder;     /* a private local directory, which each trial leaves empty */
    GString *detail;        /* what the running trial saw */
    char *mountpoint;       /* in `folder`, while there is a mount */
    bool no_helper;
} CheckState;
