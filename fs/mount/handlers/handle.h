/* One open file description of a regular file. */
#pragma once

#include "fs/mount/handlers/read_pass.h"

typedef struct {
    Node *node;
    bool writes;
    bool is_changing; /* so that each download would void those ahead of it */
    bool was_shown;   /* its program has read some version of the file */
    bool has_pages;   /* the kernel may serve it the whole file, with no read that we see */
    pid_t opener;
    guint32 edits;       /* of the version that this descriptor last saw */
    guint64 next_offset; /* where its last read ended */
    guint64 bytes_read;
    ReadPass pass;
    Range refused; /* of its last lock request, if that was a write lock and was refused */
} Handle;

void handle_free(gpointer handle);
/* The file is about to change. The read passes of `handles` are told of what the kernel may have
 * served. */
void handle_assume_unseen_reads(GHashTable *handles, const Node *file);
/* `thread` has taken a lock through `locked`. It cannot rely on what it read before, on a local
 * disk either. So a newer version of that file, or of another that it has open, is no surprise to
 * it. */
void handle_forget_reads(GHashTable *handles, const Handle *locked, pid_t thread);
