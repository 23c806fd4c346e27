/* Describes bytes as pieces of a file that the sandbox has, and the rest. delta.sh rebuilds them.
 *
 * A delta is a line "MD5 STEP...", and then the bytes that the file lacks. A step is +LENGTH of
 * those, or OFFSET+LENGTH of the file. */
#pragma once

#include <glib.h>

/* Our copy of that file. It need not be right, since the result is checked. */
typedef struct {
    int fd;
    guint64 size;
    guint64 hint; /* where the last delta left off, and the next is likely to go on */
} DeltaSource;

/* NULL unless it comes to less than half of `target`. May run in another thread. */
GByteArray *delta_make(DeltaSource *source, const guint8 *target, gsize size);
