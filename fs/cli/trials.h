/* The assumptions that --check tries, in the order in which they build on each other. */
#pragma once

#include "fs/cli/probe.h"

typedef enum {
    FINDING_OK,
    FINDING_NOTE, /* not as assumed, but islofs copes */
    FINDING_FAILED,
    FINDING_SKIPPED,
} Finding;

typedef struct {
    Probe *probe;
    Link *link;         /* makes and removes our folder in the sandbox, as for a mount */
    const char *folder; /* a private local directory, which each trial leaves empty */
    GString *detail;    /* what the running trial saw */
} Bench;

typedef enum {
    TRIAL_IS_VITAL = 1 << 0, /* if it fails, the later ones cannot run */
    TRIAL_USES_LIST = 1 << 1,
    TRIAL_USES_CP = 1 << 2,
    TRIAL_CLEANS_UP = 1 << 3, /* runs whenever there is a folder in the sandbox */
    TRIAL_USES_STREAM = 1 << 4,
    TRIAL_TAKES_ANY_CARRIER = 1 << 5,
} TrialFlags;

typedef struct {
    const char *name;
    Finding (*run)(Bench *bench);
    TrialFlags flags;
    const char *remedy; /* for a note or a failure */
} Trial;

/* Ends with a trial that has no name. */
extern const Trial TRIALS[];
