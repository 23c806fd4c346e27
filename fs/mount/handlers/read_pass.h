/* Keeps a reader that goes through a file from its start on one version of that file.
 *
 * A pass that meets a rewrite gets ESTALE until it starts again. One that meets an append goes on.
 * A reader that seeks, or has reached the end, sees each new version, as on a local disk. */
#pragma once

#include "cache/tree/tree.h"
#include "fs/pull/query.h"

#define PASS_SAMPLE_BYTES 256
/* How far a reader can be behind the kernel's reads. The read pass learns no more of a smaller
 * file's reader than that it has begun, so the kernel may as well keep such a file's pages. */
#define PASS_UNREAD_BYTES (256 << 10)

typedef struct {
    guint32 edits, generation; /* of the version that it is on */
    struct timespec ctime;
    guint64 size;
    guint64 reach; /* where the reads that were asked for end, or zero outside a pass */
    Range sampled; /* the last bytes that it got, which show most rewrites without a call */
    char sample[PASS_SAMPLE_BYTES];
    GChecksum *sum; /* of all that it got; NULL if some of that is not known */
    guint64 asked,
        confirmed; /* lengths, of which the sandbox is asked, or has said, that it still has them */
    bool in_doubt; /* the version has changed since */
    bool calls_read, is_informed; /* since the version changed */
} ReadPass;

/* Ends the pass. */
void read_pass_clear(ReadPass *pass);

/* Zero if `range` may be read. -ENODATA if `*needed` must be fetched first. */
int read_pass_check(ReadPass *pass, Node *file, Range range, Range *needed);

/* Call when the kernel asks for the size in the course of a read(). ESTALE, once, if that would end
 * the pass early, unless the reader has seen it in a stat. */
int read_pass_check_end(ReadPass *pass, const Node *file, pid_t reader);
/* Call once `range` is at hand. Zero if the file still starts with what the pass has got. */
int read_pass_confirm(ReadPass *pass, Session *session, Query **query, Node *file, Range range);
void read_pass_note_read(ReadPass *pass, const Node *file, Range range, const char *bytes);
/* The same for all of a small file, which the kernel has served from its own pages. */
void read_pass_assume_read(ReadPass *pass, const Node *file);
