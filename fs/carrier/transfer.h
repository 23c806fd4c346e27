/* Moves blobs to and from the work directory, in parts, by `islo cp` or inside commands. */
#pragma once

#include "fs/carrier/link.h"

/* Sends `bytes` as the files NAME.000000, NAME.000001 and so on, for `await_blob` in blob.sh.
 * Use a new name for each try. `progress`, if set, is told the time whenever a part arrives. */
void transfer_up(Link *link, GBytes *bytes, const char *name, LinkFlags flags, gint64 *progress,
                 LinkDone done, gpointer data);

/* Fetches the file `name`, checks it against `size` and `md5`, and has it removed afterwards. */
void transfer_down(Link *link, const char *name, guint64 size, const char *md5, LinkFlags flags,
                   gint64 *progress, LinkDone done, gpointer data);
