/* The kernel remembers a name for a moment after the mount has found its file elsewhere. A change
 * that comes by that name must not reach the file, so ESTALE has the kernel look the path up again.
 */
#pragma once

#include "fs/mount/request.h"

/* Whether the request may have reached its nodes by such a name. */
bool old_names_mislead(const Request *request);

/* Call when a lookup has waited, since the change that it is part of then comes that much later. */
void old_names_note_delay(const Request *lookup);
