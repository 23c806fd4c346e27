/* Looks at the files that a step names, and tells whether the step can run. */
#pragma once

#include "fs/helper/ledger.h"
#include "fs/helper/payload.h"

typedef struct {
    int error; /* why the path could not be followed; zero if only its last name is missing */
    bool exists;
    struct stat status;
    int fd;         /* open for reading, if it is a regular file that we may read; otherwise -1 */
    char text[192]; /* its attributes as find prints them, or GUARD_ABSENT */
} Look;

/* An empty path counts as missing. */
Look look_at(const char *path);
/* The file as it is now, even if another has taken its name. Takes over `fd`. */
Look look_at_open(int fd, const char *path);
void look_close(Look *look);

/* An empty guard accepts anything. */
bool look_passes(const Look *look, const char *guard);

/* Whether the two are one file with the same size and mtime. */
bool look_is_unwritten(const Look *look, const struct stat *later);

/* The errno of a foreseeable failure, or zero. */
int look_for_obstacle(const Step *step, const Look *found, const Look *source);
/* The same for the rights to the step's folders, which its system call would check anyway. */
int look_for_closed_folder(const Step *step);

/* Notes the MD5 of the ranges of a regular file, as far as it reaches. */
void look_note_digest(const Ledger *ledger, char tag, const Look *look, const char *ranges);
