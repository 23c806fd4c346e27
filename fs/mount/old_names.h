/* The kernel remembers a name for a moment after the mount has found its file elsewhere. A change
 * that comes by that name must not reach the file, so ESTALE has the kernel look the path up again.
 */
#pragma once

#include "fs/mount/mount.h"

/* Whether a request may have reached `node`, which may be NULL, by such a name. `repeated_at` is
 * when the kernel began to look its path up again, or zero. */
bool old_names_mislead(const Node *node, gint64 began_at, gint64 repeated_at);

/* Call when a lookup has waited, since the change that it is part of then comes that much later. */
void old_names_note_delay(const Node *directory, gint64 began_at, gint64 repeated_at);
