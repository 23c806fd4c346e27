/* The local kernel follows a symlink, so one made in the sandbox is trusted only if it stays inside
 * the mount. Absolute targets within the mounted directory are translated both ways. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *mountpoint;
    const char *directory, *root; /* in the sandbox: as given, and with symlinks resolved */
    bool unsafe;
} SymlinkRules;

/* What to show for `target`, of a symlink with `depth` directories between it and the root.
 * NULL if it may lead out. */
char *symlink_shown(const SymlinkRules *rules, const char *target, guint depth);

/* What the sandbox gets for a symlink made here. */
char *symlink_stored(const SymlinkRules *rules, const char *target);
