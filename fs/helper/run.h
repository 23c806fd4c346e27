/* What the steps of one batch share, and what each knows as it runs. */
#pragma once

#include "fs/helper/look.h"
#include "fs/helper/paths.h"

typedef enum {
    STASH_UNTRIED,
    STASH_READY,
    STASH_UNAVAILABLE,
} StashState;

typedef struct Borrowed Borrowed;

typedef struct {
    Ledger ledger;
    Payload payload;
    Path own_name; /* ".islofs-TOKEN-BATCH", for our temporary files in the workspace */
    /* A folder in which a file can have a name for a moment, unseen by git and by watchers. */
    StashState stash_state;
    Path stash;
    bool is_stash_in_root;

    Borrowed *locks; /* for locks.c */
    Step step;
    Look found, source;
    int result_fd; /* the file that the step has made or altered, or -1 */
} Run;
