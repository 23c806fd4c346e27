/* The steps of a batch, as the daemon writes them and both executors read them.
 * docs/internals/protocol.md describes each step, and fs/remote/apply/steps.sh uses the same
 * letters. */
#pragma once

/* The first record of a ledger. Raise it when a record changes its meaning. */
#define LEDGER_FORMAT "4"
/* The names of the first members of a payload. The others are named for their steps' indexes. */
#define MEMBER_STEPS "steps"
#define MEMBER_HELPER "helper"
/* The last field of the list of steps, by which the shell knows that it has them all. */
#define STEPS_END "end"
/* The guard that a free name passes. */
#define GUARD_ABSENT "-"
/* No description matches this one. */
#define GUARD_NEVER "never"

/* A step has a string of these letters as its flags. */
enum {
    STEP_APPENDS = 'a',       /* writes at the end of the file */
    STEP_BY_NAME = 'b',       /* a lock must be on the file that has the path now */
    STEP_CREATES = 'c',       /* the file to lock, if it is missing */
    STEP_DIGESTS = 'd',       /* reports a digest also when its guard holds, and it cannot run */
    STEP_NEEDS_FOLDER = 'e',  /* it adds or removes names, so their folders must be writable */
    STEP_FORCED = 'f',        /* may write to a file of the user's although the mode forbids it */
    STEP_ADOPTS = 'g',        /* the source gets the group and ACL of a new file at the path */
    STEP_INHERITS = 'i',      /* the new file gets the group, mode and xattrs of the old one */
    STEP_KEEPS = 'k',         /* what it displaces or overwrites is kept under the copy's name */
    STEP_FLOCK = 'l',         /* the lock is flock's, rather than fcntl's */
    STEP_SETS_MODE = 'm',     /* to the step's mode */
    STEP_SPENDS_SOURCE = 'n', /* the source is in a hidden folder, which is removed afterwards */
    STEP_PROBES = 'p',        /* its digest is of the step's ranges, rather than the whole file */
    STEP_DURABLE = 's',       /* the file and its name are flushed to disk afterwards */
    STEP_SETS_MTIME = 't',    /* to the step's mtime */
    STEP_EXCLUSIVE = 'u',     /* the lock is a write lock */
    STEP_NEEDS_WRITE = 'w',   /* the file at the path must be writable */
    STEP_TOLERANT = 'x',      /* mkdir accepts a folder that exists, rmdir one that is not empty */
};
