/* The pending changes on disk, so that they survive a crash.
 *
 * An SQLite database has a row for each change, and for each version that changes start from. The
 * bytes of a change lie beside it in a file of their own, its layer, and the row has their
 * checksum. Ordinary writes do not wait for the disk. The one that marks a batch as sent does,
 * since the next mount must know that it may have run. docs/internals/journal.md describes the
 * format, which every later release must be able to open. */
#pragma once

#include "cache/backlog/change.h"

typedef struct Journal Journal;

/* What one transaction writes. Any list may be NULL. */
typedef struct {
    GPtrArray *stored;   /* Changes, with the bases that they name */
    GArray *deleted;     /* change numbers */
    GPtrArray *bases;    /* Bases that the sandbox has moved on */
    const GQueue *locks; /* that may have followed a change */
    GArray *aliases;     /* InodeAlias */
    guint64 batch;       /* that is about to leave; the write then waits for the disk */
    bool frees_space;    /* a step toward an empty journal, which may use the reserve */
} JournalWrite;

/* The inode number to show for a file of the sandbox. */
typedef struct {
    guint64 file, shown;
} InodeAlias;

/* Opens, or creates, the journal in `directory`, and locks it. Fails with G_IO_ERROR_BUSY if it is
 * in use, and with G_IO_ERROR_NOT_SUPPORTED, having changed nothing, if its format is newer. One
 * that is damaged gives G_IO_ERROR_INVALID_DATA. */
Journal *journal_open(const char *directory, GError **error);
void journal_close(Journal *journal);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Journal, journal_close)

const char *journal_directory(const Journal *journal);

/* Facts about the mount. A missing one is NULL, and setting NULL removes it. The key of a fact
 * about a file is TOPIC:PATH. */
char *journal_get(Journal *journal, const char *key);
int journal_set(Journal *journal, const char *key, const char *value);
GStrv journal_list_keys(Journal *journal, const char *prefix);

guint64 journal_count(Journal *journal);

/* The first `limit` paths that have changes. */
GStrv journal_list_paths(Journal *journal, guint limit);

/* The changes in order, each holding a reference to its bases and to its locks, which are added to
 * `locks`. Checks their bytes. */
GPtrArray *journal_load(Journal *journal, GQueue *locks);
/* Whether the sandbox has seen a batch that the journal knows nothing of, having lost its latest
 * rows. Numbers then go on above it. */
bool journal_missed_batch(Journal *journal, guint64 batch);

/* A number that nothing in the journal has, for a change, a base, a layer or a batch. */
guint64 journal_next_number(Journal *journal);

Layer *journal_new_layer(Journal *journal, guint64 keep);

/* All or nothing; returns a negative errno. */
int journal_write(Journal *journal, const JournalWrite *write);

/* Waits until the local disk has all rows, and the names of the layers. Returns a negative errno.
 */
int journal_flush(Journal *journal);

/* Zero if the file has no alias. */
guint64 journal_find_alias(Journal *journal, guint64 file);
/* For another sandbox: drops the aliases, and the facts about files. */
void journal_forget_files(Journal *journal);
