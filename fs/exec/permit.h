/* Shares a few places for calls among all the islofs-exec processes of one mount.
 *
 * The service limits concurrent calls, and a poll mostly waits. Without permits, many quiet
 * commands would leave no room for the mount's own calls. */
#pragma once

#include "fs/control/mounts.h"

#include <gio/gio.h>
#include <stdbool.h>

/* NULL if all are taken. A permit ends with its last reference, or with its process. Only one that
 * `is_long` may be spent waiting in the sandbox for long. */
GSocket *permit_take(const MountInfo *mount, bool *is_long);
