/* The trials of --check that use a real mount, of the check's own folder in the sandbox. */
#pragma once

#include "fs/cli/check/bench.h"

/* In this order. Each needs the one before. */
Finding rehearse_mount(Bench *bench);
Finding rehearse_save(Bench *bench);
Finding rehearse_executor(Bench *bench);
Finding rehearse_exec(Bench *bench);
Finding rehearse_read(Bench *bench);

/* Unmounts, if there is a mount. What could not be saved is dropped. */
bool rehearsal_end(Bench *bench, GError **error);
