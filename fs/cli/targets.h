/* Turns what a user has typed for a mount into its mount point. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The resolved path. With `may_name_sandbox`, a word that is not itself a mount point may also be
 * the sandbox of a mount, or of a journal that one has left. */
char *targets_resolve(const char *word, bool may_name_sandbox, GError **error);
/* The mount points of all the user's mounts. */
GStrv targets_all(void);
