/* Commands for messages to suggest. Each runs as printed. */
#pragma once

#include "fs/mount/mount.h"

char *advice_sync(const char *mountpoint);
char *advice_salvage(const char *mountpoint);

/* Why a barrier failed with `error`, and what to do. `refused` may be NULL. */
char *advice_explain_failure(const Mount *mount, int error, const Change *refused);
/* The command that shows how a conflict copy differs from the user's version. */
char *advice_compare(const char *mountpoint, const Conflict *conflict);

/* What the user can do about a connection in that state, or NULL. */
char *advice_for_connection(const char *mountpoint, ConnectionState state);
