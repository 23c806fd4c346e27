/* The life of a mount: reach the sandbox, send what an earlier mount left, serve, send the rest. */
#pragma once

#include "fs/mount/settings.h"

/* Without -f this returns twice: in the caller once the mount is usable or has failed, and in the
 * daemon when it ends. The result is the exit status. */
int daemon_run(const Options *options);
