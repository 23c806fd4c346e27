/* What programs were last shown of each name, which may be older than what the mount knows.
 *
 * A program reads a file from the cache, the mount then learns of a newer version, and the program
 * replaces the file. That newer version must count as a conflict, although the mount has it. */
#pragma once

#include "cache/tree/tree.h"

typedef struct Shown Shown;

Shown *shown_new(void);
void shown_free(Shown *shown);

/* The lookup of a name may be part of the call that destroys its file, so it does not count as
 * showing a newer version. */
void shown_note_lookup(Shown *shown, const Node *parent, const char *name, pid_t process);
void shown_note_missing(Shown *shown, const Entry *entry, pid_t process);

/* The sandbox has changed what `entry` names. The kernel may have shown the old version to any
 * program until now, with no word to us. */
void shown_note_unseen_look(Shown *shown, const Entry *entry);

/* A program has asked for the file's attributes or bytes. */
void shown_note_file(Shown *shown, const Node *file, pid_t process);

/* Whether the sandbox has changed or made `file` since one of its names was last shown. */
bool shown_has_unseen_writes(const Shown *shown, const Node *file);

/* Call when a change of ours has altered what `entry` names. */
void shown_forget(Shown *shown, const Entry *entry);

/* A process that takes a lock cannot rely on what it saw before, on a local disk either. */
void shown_forget_process(Shown *shown, pid_t process);

/* Call when the user has had the sandbox change files, and so expects them to be newer. */
void shown_forget_all(Shown *shown);

/* Whether the version that a program last saw of the file was opened for reading. */
bool shown_was_read(const Shown *shown, const Node *file);
