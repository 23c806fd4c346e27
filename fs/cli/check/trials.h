/* The assumptions that --check tries, in the order in which they build on each other. */
#pragma once

#include "fs/cli/check/check_state.h"

typedef enum {
    TRIAL_IS_VITAL = 1 << 0, /* if it fails, the later ones cannot run */
    TRIAL_USES_LIST = 1 << 1,
    TRIAL_USES_CP = 1 << 2,
    TRIAL_CLEANS_UP = 1 << 3, /* runs whenever there is a folder in the sandbox */
    TRIAL_USES_STREAM = 1 << 4,
    TRIAL_TAKES_ANY_CARRIER = 1 << 5,
    TRIAL_NEEDS_THE_REST = 1 << 6, /* it is skipped after any failure */
} TrialFlags;

typedef struct {
    const char *name;
    Finding (*run)(CheckState *check);
    TrialFlags flags;
    const char *remedy; /* for a note or a failure */
} Trial;

/* Ends with a trial that has no name. */
extern const Trial TRIALS[];
