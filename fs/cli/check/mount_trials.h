/* The trials of --check that use a real mount, of the check's own folder in the sandbox. */
#pragma once

#include "fs/cli/check/check_state.h"

/* In this order. Each needs the one before. */
Finding rehearse_mount(CheckState *check);
Finding rehearse_save(CheckState *check);
Finding rehearse_executor(CheckState *check);
Finding rehearse_exec(CheckState *check);
Finding rehearse_read(CheckState *check);

/* Unmounts, if there is a mount. What could not be saved is dropped. */
bool mount_trials_end(CheckState *check, GError **error);
